package catalog

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/task"
)

func pricedAt(price int) string {
	return fmt.Sprintf("InstanceType,vCPUs,MemoryGiB,Price,Region\nbox,8,32,%d,east\n", price)
}

// mirror serves one list, and is the only source that its user knows.
type mirror struct {
	source
	t *testing.T

	mu               sync.Mutex
	serve            http.HandlerFunc
	requests, bodies int
}

func newMirror(t *testing.T) *mirror {
	m := &mirror{t: t}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.requests++
		m.serve(w, r)
	}))
	t.Cleanup(server.Close)
	m.source = source{
		environ.Vars{"HOME": t.TempDir(), mirrorVar: strings.Replace(server.URL, "//", "//me:hunter2@", 1) + "/lists/"}, Rules{Cloud: "cloud"},
	}
	m.publish("v8", pricedAt(1))
	return m
}

func (m *mirror) publish(version, list string) {
	m.serve = func(w http.ResponseWriter, r *http.Request) {
		etag := fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(list)))
		switch {
		case r.URL.Path != "/lists/"+version+"/cloud/vms.csv":
			http.NotFound(w, r)
		case r.Header.Get("If-None-Match") == etag:
			w.WriteHeader(http.StatusNotModified)
		default:
			m.bodies++
			w.Header().Set("ETag", etag)
			_, _ = io.WriteString(w, list)
		}
	}
}

func (m *mirror) wait(d time.Duration) {
	r := m.cacheInfo()
	r.Tried, r.Fetched = r.Tried.Add(-d), r.Fetched.Add(-d)
	if err := atomicfile.WriteJSON(m.path("receipt.json"), r); err != nil {
		m.t.Fatal(err)
	}
}

// expect runs one command's look-up.
func (m *mirror) expect(price float64, note string) {
	m.t.Helper()
	got, err := New(m.vars).Match(m.t.Context(), m.rules, task.Resources{})
	notes := strings.Join(got.Notes, " ")
	if err != nil || got.Machines[0].Price != price || !strings.Contains(notes, note) || note == "" && notes != "" ||
		strings.Contains(notes, "hunter2") {
		m.t.Errorf("got %+v, %v; want the price %v and the note %q", got, err, price, note)
	}
}

func (m *mirror) expectTraffic(requests, bodies int) {
	m.t.Helper()
	if m.requests != requests || m.bodies != bodies {
		m.t.Errorf("%d requests got %d bodies; want %d and %d", m.requests, m.bodies, requests, bodies)
	}
}

func TestAListIsDownloadedOnceAndRefreshedWhenOld(t *testing.T) {
	m := newMirror(t)
	var commands sync.WaitGroup
	for range 8 {
		commands.Go(func() { m.expect(1, "") })
	}
	commands.Wait()
	m.expectTraffic(1, 1)

	m.wait(8 * time.Hour)
	m.expect(1, "")
	m.expectTraffic(2, 1)

	m.publish("v8", pricedAt(2))
	m.wait(6 * time.Hour)
	m.expect(1, "")
	m.wait(2 * time.Hour)
	m.expect(2, "")
}

func TestABadDownloadNeverReplacesAGoodCopy(t *testing.T) {
	for note, serve := range map[string]http.HandlerFunc{
		"429 Too Many Requests": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) },
		"no sound price list":   func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>Log in to this network") },
		"no such list":          http.NotFound,
		"unexpected EOF": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "9999")
			_, _ = io.WriteString(w, pricedAt(2))
		},
	} {
		m := newMirror(t)
		m.expect(1, "")
		m.serve = serve
		m.wait(8 * time.Hour)
		m.expect(1, note)
		asked := m.requests
		m.expect(1, "The prices of cloud are those of ")
		m.expectTraffic(asked, 1)

		m.publish("v8", pricedAt(3))
		m.wait(2 * time.Hour)
		m.expect(3, "")
	}
}

func TestAnOlderFolderServesWhereTheNewestLacksTheList(t *testing.T) {
	m := newMirror(t)
	m.publish("v5", pricedAt(5))
	m.expect(5, "")
}

func TestADamagedCopyIsDownloadedAgain(t *testing.T) {
	m := newMirror(t)
	m.expect(1, "")
	if err := os.WriteFile(m.path(cacheName), []byte("Instan"), 0o600); err != nil {
		t.Fatal(err)
	}
	m.expect(1, "")
	m.expectTraffic(2, 2)
}

func TestAnotherMirrorIsAskedAtOnce(t *testing.T) {
	m, other := newMirror(t), newMirror(t)
	m.expect(1, "")
	other.publish("v8", pricedAt(2))
	m.vars[mirrorVar] = other.vars[mirrorVar]
	m.expect(2, "")
	if kept, _ := os.ReadFile(m.path("receipt.json")); strings.Contains(string(kept), "hunter2") {
		t.Errorf("the cache has the mirror's password: %s", kept)
	}
}

func TestWithNoCopyAndNoNetwork(t *testing.T) {
	m := newMirror(t)
	m.serve = func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	_, err := New(m.vars).Regions(t.Context(), m.rules)
	if !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), dirVar) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}

	theirs := filepath.Join(m.vars.Home(), ".sky/catalogs/v8/cloud")
	if err := errors.Join(os.MkdirAll(theirs, 0o700), os.WriteFile(filepath.Join(theirs, fileName), []byte(pricedAt(7)), 0o600)); err != nil {
		t.Fatal(err)
	}
	m.expect(7, "newer ones could not be had")
}

func TestAnEndlessListIsRefused(t *testing.T) {
	if _, err := io.Copy(io.Discard, limited(endless{})); err == nil || !strings.Contains(err.Error(), "limit of 64 MB") {
		t.Error(err)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }
