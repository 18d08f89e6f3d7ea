package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/server/protocol"
)

// received is a request as the server saw it.
type received struct {
	path, id string
	body     []byte
}

// scriptedServer gives each request the next of its answers.
type scriptedServer struct {
	*httptest.Server
	client *Client

	mu       sync.Mutex
	received []received
}

func serve(t *testing.T, answers ...http.HandlerFunc) *scriptedServer {
	s := &scriptedServer{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.mu.Lock()
		turn := len(s.received)
		s.received = append(s.received, received{r.URL.Path, r.Header.Get(protocol.RequestIDHeader), body})
		s.mu.Unlock()
		if turn >= len(answers) || r.Header.Get("Authorization") != "Bearer token" {
			t.Errorf("request %d, for %s, is one too many or lacks the token", turn+1, r.URL.Path)
			http.NotFound(w, r)
			return
		}
		answers[turn](w, r)
	}))
	t.Cleanup(s.Close)
	var err error
	if s.client, err = New(Login{Endpoint: s.URL, Token: "token"}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.client.Close)
	return s
}

func (s *scriptedServer) requests() []received {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.received)
}

func send(frames ...protocol.Frame) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, frame := range frames {
			_ = json.NewEncoder(w).Encode(frame)
		}
		_ = http.NewResponseController(w).Flush()
	}
}

// cutAfter sends some frames, and then drops the connection.
func cutAfter(frames ...protocol.Frame) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		send(frames...)(w, r)
		panic(http.ErrAbortHandler)
	}
}

func page(status int, text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, text)
	}
}

func refuse(status int, code errcode.Code) http.HandlerFunc {
	return page(status, fmt.Sprintf(`{"error": {"code": %q, "message": "the server's reason"}}`, code))
}

func result(text string) protocol.Frame {
	return protocol.Frame{Outcome: api.Outcome{Result: []byte(text)}}
}
func output(text string) protocol.Frame { return protocol.Frame{Output: []byte(text)} }
func note(text string) protocol.Frame {
	return protocol.Frame{Event: &event.Event{Kind: event.Note, Text: text}}
}

func TestAReadIsRepeatedUntilItIsAnswered(t *testing.T) {
	s := serve(t, cutAfter(), page(http.StatusBadGateway, "<html>"), refuse(http.StatusTooManyRequests, errcode.Busy),
		send(protocol.Frame{}, result(`{"dev": "1"}`)))
	if hosts, err := api.NewClient(s.client).Hosts(t.Context(), api.Call{}, api.None{}, nil); err != nil || hosts["dev"] != "1" {
		t.Errorf("got %v, %v", hosts, err)
	}
}

func TestAWriteIsRepeatedOnlyIfTheServerAsks(t *testing.T) {
	s := serve(t, refuse(http.StatusServiceUnavailable, errcode.Unavailable), cutAfter())
	_, err := api.NewClient(s.client).UseWorkspace(t.Context(), api.Call{}, api.UseWorkspaceRequest{}, nil)
	if err == nil || !strings.Contains(err.Error(), "could not be reached") || len(s.requests()) != 2 {
		t.Errorf("got %v after %d requests", err, len(s.requests()))
	}
}

func TestALongRequestIsFollowedAgainUnderItsID(t *testing.T) {
	s := serve(t, cutAfter(note("a")), cutAfter(note("a"), note("b")), send(note("a"), note("b"), note("c"), result(`{}`)))
	var shown string
	_, err := api.NewClient(s.client).Down(t.Context(), api.Call{}, api.DownRequest{}, func(e event.Event) { shown += e.Text })
	if err != nil || shown != "abc" {
		t.Errorf("showed %q (%v)", shown, err)
	}
	if all := s.requests(); all[0].id == "" || all[1].id != all[0].id || all[2].id != all[0].id {
		t.Errorf("the requests are %q", all)
	}
}

func TestACutStreamResumesAtItsByte(t *testing.T) {
	const pinned = `{"cluster":"pinned"}`
	s := serve(t, cutAfter(protocol.Frame{Pin: []byte(pinned)}, output("one ")), cutAfter(output("two ")), send(output("three"), result(`{}`)))
	var log strings.Builder
	_, err := api.NewClient(s.client).Logs(t.Context(), api.Call{}, api.LogsRequest{}, &log, nil)
	if err != nil || log.String() != "one two three" {
		t.Fatalf("got %q (%v)", log.String(), err)
	}
	for i, skip := range []int64{4, 8} {
		var body protocol.Body
		if err := json.Unmarshal(s.requests()[i+1].body, &body); err != nil || body.Skip != skip || string(body.Request) != pinned {
			t.Errorf("after cut %d, the client skips %d of %s (%v)", i+1, body.Skip, body.Request, err)
		}
	}
}

func TestAnInterruptCancelsALongRequestAndWaitsForIt(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	hang := func(w http.ResponseWriter, r *http.Request) {
		send(note("working"))(w, r)
		<-r.Context().Done()
	}
	s := serve(t, hang, send(result(`{}`)), refuse(http.StatusConflict, errcode.Cancelled))
	_, err := api.NewClient(s.client).Down(ctx, api.Call{}, api.DownRequest{}, func(event.Event) { interrupt() })
	all := s.requests()
	if !errors.Is(err, context.Canceled) || len(all) != 3 {
		t.Fatalf("got %v after %q", err, all)
	}
	if !strings.HasSuffix(all[1].path, "requests/cancel") || !strings.Contains(string(all[1].body), all[0].id) || all[2].id != all[0].id {
		t.Errorf("the requests are %q", all)
	}
}

func TestErrorsSayWhatWentWrong(t *testing.T) {
	failed := protocol.Frame{Outcome: api.Outcome{Error: &errcode.Error{Code: errcode.NotFound, Message: "no such cluster"}}}
	for name, c := range map[string]struct {
		answer http.HandlerFunc
		code   errcode.Code
		says   string
	}{
		"a refusal":          {refuse(http.StatusForbidden, errcode.Forbidden), errcode.Forbidden, "the server's reason"},
		"a failure midway":   {send(note("a"), failed), errcode.NotFound, "no such cluster"},
		"a proxy's own page": {page(http.StatusOK, "<html>"), errcode.Failed, "any proxy before it"},
		"a redirect":         {page(http.StatusTemporaryRedirect, ""), errcode.Failed, "307"},
		"a wrong result":     {send(result(`7`)), errcode.Failed, "reading the server's answer"},
	} {
		_, err := api.NewClient(serve(t, c.answer).client).Hosts(t.Context(), api.Call{}, api.None{}, nil)
		if !errcode.Is(err, c.code) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("with %s: %v", name, err)
		}
	}
}

func TestAServerThatCannotBeUsedIsNamed(t *testing.T) {
	stopped, untrusted := httptest.NewServer(nil), httptest.NewTLSServer(nil)
	defer untrusted.Close()
	stopped.Close()
	for says, login := range map[string]Login{
		"`aloft api start` starts it again": {Endpoint: stopped.URL, Token: "token", Started: true},
		"--ca-cert":                         {Endpoint: untrusted.URL, Token: "token"},
		"not signed in":                     {Endpoint: untrusted.URL},
		"must be a URL":                     {Endpoint: "127.0.0.1:1"},
		"sign in with a token":              {Endpoint: "http://ann:hunter2@127.0.0.1:1"},
	} {
		c, err := New(login)
		if err == nil {
			_, err = api.NewClient(c).Hosts(t.Context(), api.Call{}, api.None{}, nil)
		}
		if err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %s", err, says)
		}
	}
}

func TestAnUploadIsSentAgainOnlyIfItWasLost(t *testing.T) {
	const contents = "the file's contents"
	path, base := filepath.Join(t.TempDir(), "file"), send(result(`{"max_bytes": 1000}`))
	if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
		t.Fatal(err)
	}
	upload := func(s *scriptedServer) (string, error) {
		return s.client.uploader(t.Context(), api.Invocation{})("mount:file", filesync.Local(path))
	}
	s := serve(t, base, page(http.StatusBadGateway, ""), send(result(`"snapshot"`)))
	if id, err := upload(s); id != "snapshot" || err != nil {
		t.Fatalf("got %q, %v", id, err)
	}
	if archive, err := zstd.DecodeTo(nil, s.requests()[2].body); !strings.Contains(string(archive), contents) {
		t.Errorf("the second attempt lacks the file (%v)", err)
	}
	if _, err := upload(serve(t, base, refuse(http.StatusRequestEntityTooLarge, errcode.TooLarge))); !errcode.Is(err, errcode.TooLarge) {
		t.Errorf("a refused upload: %v", err)
	}
}
