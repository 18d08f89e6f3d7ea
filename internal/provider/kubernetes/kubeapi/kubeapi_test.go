package kubeapi_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/testenv"
)

// serve returns a client of a server whose handler is told which request each is, from 1.
func serve(t *testing.T, handle func(n int, w http.ResponseWriter, r *http.Request)) (*kubeapi.Client, *atomic.Int32) {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		handle(int(calls.Add(1)), w, r)
	}))
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "config")
	text := fmt.Sprintf("{contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server.URL)
	if err := os.WriteFile(path, []byte("apiVersion: v1\nkind: Config\n<<: "+text), 0o600); err != nil {
		t.Fatal(err)
	}
	contexts, err := kubeapi.LoadContexts(environ.Vars{"KUBECONFIG": path})
	if err != nil {
		t.Fatal(err)
	}
	client, err := contexts.Connect("c", "ns")
	if err != nil {
		t.Fatal(err)
	}
	return client, &calls
}

func status(code int, reason, message string) string {
	return fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"reason":%q,"message":%q}`, code, reason, message)
}

func pod(name string) string {
	return `{"kind":"Pod","apiVersion":"v1","metadata":{"name":"` + name + `"}}`
}

func list(next, item string) string {
	return `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"1","continue":"` + next + `"},"items":[` + item + `]}`
}

func TestOnlyPassingFailuresAreRetried(t *testing.T) {
	const denial = `pods "p" is forbidden: User "ann" cannot get resource "pods" in API group "" in the namespace "ns"`
	for name, c := range map[string]struct {
		code         int
		header, body string
		calls        int32
		says         string
	}{
		"unavailable":    {code: 503, calls: 3},
		"throttled":      {code: 429, calls: 3},
		"quota conflict": {code: 409, body: status(409, "Conflict", `Operation cannot be fulfilled on resourcequotas "q"`), calls: 3},
		"cloudflare":     {code: 403, header: "CF-RAY", calls: 3},
		"cut connection": {calls: 3},
		"unauthorized": {code: 401, body: status(401, "Unauthorized", "no"), calls: 2,
			says: "rejected the credentials of context c (401); log in again"},
		"denied": {code: 403, body: status(403, "Forbidden", denial), calls: 2,
			says: "ann lacks the right to get pods in namespace ns"},
		"404 from a proxy": {code: 404, body: "no such route", calls: 2, says: "reading pods/p"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, calls := serve(t, func(n int, w http.ResponseWriter, _ *http.Request) {
				switch {
				case n != 2:
					fmt.Fprint(w, pod("p"))
				case c.code == 0:
					panic(http.ErrAbortHandler)
				default:
					if c.header != "" {
						w.Header().Set(c.header, "1")
					}
					w.WriteHeader(c.code)
					fmt.Fprint(w, c.body)
				}
			})
			if _, err := client.Pods().Get(t.Context(), "p"); err != nil {
				t.Fatal(err)
			}
			got, err := client.Pods().Get(t.Context(), "p")
			if c.says == "" && got == nil || c.says != "" && !strings.Contains(fmt.Sprint(err), c.says) || calls.Load() != c.calls {
				t.Errorf("after %d calls: %v, %v", calls.Load(), got, err)
			}
		})
	}
}

func TestAMirrorPagesAndListsAgainWhenItsVersionExpires(t *testing.T) {
	var expired atomic.Bool
	client, _ := serve(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Has("watch") && !expired.Swap(true):
			fmt.Fprintf(w, `{"type":"ERROR","object":%s}`, status(410, "Expired", "too old"))
		case query.Has("watch"):
			fmt.Fprintf(w, `{"type":"ADDED","object":%s}{"type":"DELETED","object":%s}`, pod("new"), pod("first"))
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		case !query.Has("continue"):
			fmt.Fprint(w, list("more", pod("first")))
		case expired.Load():
			fmt.Fprint(w, list("", pod("missed")))
		default:
			fmt.Fprint(w, list("", pod("gone")))
		}
	})
	cache, err := client.Pods().WatchCache(t.Context(), kubeapi.Filter{}, &wake.Signal{})
	if err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, time.Minute, func() error {
		if pods, err := cache.Snapshot(); len(pods) != 2 || pods[0].Name != "missed" || pods[1].Name != "new" {
			return fmt.Errorf("the cache holds %v, %w", pods, err)
		}
		return nil
	})
}

func TestAShellSaysThatItsCredentialsHaveExpired(t *testing.T) {
	client, _ := serve(t, func(_ int, w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(w, status(401, "Unauthorized", "Unauthorized"))
	})
	err := client.Shell("p", "c")(t.Context(), "true", strings.NewReader(""), io.Discard, io.Discard)
	if err == nil || !strings.Contains(err.Error(), "rejected the credentials of context c (401); log in again") {
		t.Errorf("got %v", err)
	}
}
