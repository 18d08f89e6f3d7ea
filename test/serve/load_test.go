// Package serve_test uses services as their users do, on the lab and on this machine.
package serve_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"
)

// answer is the outcome of one request.
type answer struct {
	sent, came time.Time
	method     string
	// text is the replica's version and ID, unless failed.
	text   string
	failed bool
}

func ask(client *http.Client, method, url string) answer {
	a := answer{sent: time.Now(), method: method}
	var body io.Reader
	if method == http.MethodPost {
		body = strings.NewReader("a prompt")
	}
	req, _ := http.NewRequestWithContext(context.Background(), method, url, body)

	res, err := client.Do(req)
	var text []byte
	if err == nil {
		defer res.Body.Close()
		text, err = io.ReadAll(res.Body)
		if res.StatusCode != http.StatusOK {
			err = fmt.Errorf("%d %s", res.StatusCode, text)
		}
	}
	if a.came, a.text, a.failed = time.Now(), string(text), err != nil; a.failed {
		a.text = err.Error()
	}
	return a
}

// underLoad sends GETs and POSTs, quick and slow, for as long as work takes, and returns their answers in the order they came.
func underLoad(endpoint string, work func()) (answers []answer) {
	ctx, stop := context.WithCancel(context.Background())
	var mu sync.Mutex
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for i, pause := range []string{"40ms", "40ms", "150ms", "150ms", "1500ms", "1500ms"} {
		clients.Go(func() {
			client := &http.Client{Transport: &http.Transport{}, Timeout: 3 * time.Minute}
			defer client.CloseIdleConnections()
			for ctx.Err() == nil {
				a := ask(client, []string{http.MethodGet, http.MethodPost}[i%2], endpoint+"/?pause="+pause)
				mu.Lock()
				answers = append(answers, a)
				mu.Unlock()
			}
		})
	}
	work()
	stop()
	clients.Wait()
	return answers
}

// wantNoFailure returns the versions that answered, each once, in order.
func wantNoFailure(t *testing.T, during string, answers []answer) (versions string) {
	t.Helper()
	for _, a := range answers {
		version, _, _ := strings.Cut(a.text, " ")
		if a.failed {
			t.Fatalf("during %s, a %s failed: %s", during, a.method, a.text)
		} else if !strings.Contains(versions, version) {
			versions += version
		}
	}
	return versions
}

func wantIn(t *testing.T, output string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(output, part) {
			t.Fatalf("want %q in:\n%s", part, output)
		}
	}
}

// serviceTask is a task with the given service section, whose replicas answer with a version.
// Its port is the test's own, so that tests which kill nodes do not hand their ports to one another.
func serviceTask(t *testing.T, version, service string) string {
	port := 20000 + crc32.ChecksumIEEE([]byte(t.Name()))%10000
	return fmt.Sprintf("service: %s\nresources: {ports: %d}\nworkdir: app\nenvs: {VERSION: %s}\nrun: ./replica $ALOFT_SERVE_PORT\n",
		service, port, version)
}
