package dashboard_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/aloft-run/aloft/internal/server/dashboard"
)

// stage serves the real pages, and answers each operation as the test has last said. It shows what is slow to bring about for real.
type stage struct {
	*httptest.Server
	mu      sync.Mutex
	answers map[string]string
	calls   map[string]int
}

func newStage(t *testing.T) *stage {
	s, pages := &stage{answers: map[string]string{}, calls: map[string]int{}}, dashboard.Handler()
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		operation, isCall := strings.CutPrefix(r.URL.Path, "/api/v1/")
		if !isCall {
			pages.ServeHTTP(w, r)
			return
		}
		var body struct{ Skip int }
		_ = json.NewDecoder(r.Body).Decode(&body) // the pages send only JSON
		s.mu.Lock()
		defer s.mu.Unlock()
		s.calls[operation]++
		switch answer, isSet := s.answers[operation]; {
		case answer == "down":
			http.Error(w, "no server", http.StatusBadGateway)
		case answer == "forbidden":
			http.Error(w, `{"error": {"code": "forbidden", "message": "it is not yours"}}`, http.StatusForbidden)
		case strings.HasSuffix(operation, "/logs"): // the stream is cut, as it has no result
			output := []byte(answer[min(body.Skip, len(answer)):])
			fmt.Fprintf(w, `{"pin": {}}`+"\n"+`{"output": %q}`+"\n", base64.StdEncoding.EncodeToString(output))
		case isSet:
			fmt.Fprintf(w, `{"result": %s}`+"\n", strings.Join(strings.Fields(answer), " "))
		default:
			fmt.Fprintln(w, `{"result": null}`)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

// set takes pairs of an operation and its answer.
func (s *stage) set(pairs ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; i < len(pairs); i += 2 {
		s.answers[pairs[i]] = pairs[i+1]
	}
}

func (s *stage) count(operation string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[operation]
}

// refresh does now what the page does every few seconds.
func (b tab) refresh() {
	b.t.Helper()
	must(b, script[bool](`import('/assets/core/screen.js').then(({reload}) => reload()).then(() => true)`))
}

func clusterWith(id, fields string) string {
	return `[{"name": "dev", "id": "` + id + `", "owner": {"id": "ann", "name": "ann"}, "infra": "Lab", "num_nodes": 2, "resources": {},
		"offer": {"accelerator": {"name": "H100", "count": 1}}, "launched": "2026-01-01T00:00:00Z", ` + fields + `}]`
}

func visitStagedPages(b tab, s *stage) {
	const up = `"status": "UP", "ever_up": true`
	const asAdmin, asUser = `{"id": "ann", "name": "ann", "role": "admin"}`, `{"id": "ann", "name": "ann", "role": "user"}`

	b.step("a log outlasts a restart of the server, but not its cluster", func() {
		s.set("me/describe", asAdmin, "clusters/status", clusterWith("first", up), "queue/logs", "old one\n",
			"queue/list", `[{"id": 1, "status": "RUNNING"}]`, "queue/cancel", "[]")
		b.open(s.URL + "/clusters/dev")
		b.sees(".lines", "old one")
		s.set("me/describe", "down", "queue/logs", "down")
		b.refresh()
		b.sees("[role=alert]", "does not answer")
		s.set("me/describe", asAdmin, "queue/logs", "old one\nold two\n")
		b.refresh()
		b.await(`document.querySelector('.lines').textContent === 'old oneold two' && !document.querySelector('[role=alert]')`)

		s.set("clusters/status", clusterWith("second", up), "queue/logs", "the new cluster's log\n")
		b.refresh()
		b.await(`document.querySelector('.lines')?.textContent === %s`, "the new cluster's log")
		b.use("td button", "Cancel")
		b.use("dialog button", "Cancel the job")
		b.sees("#toasts", "Nothing to cancel")
	})

	b.step("refreshing asks the nodes nothing new", func() {
		b.use(".picker button", "4 days") // which is asked for once a minute
		b.refresh()
		b.sees("main", "Nothing to chart")
		before := s.count("clusters/metrics")
		for range 5 {
			b.refresh()
		}
		if more := s.count("clusters/metrics") - before; more > 1 {
			b.t.Errorf("five refreshes asked %d times", more)
		}
	})

	b.step("a cluster's troubles are named", func() {
		s.set("clusters/status", clusterWith("second", `"status": "INIT", "ever_up": true, "nodes": [{"index": 1, "problem": "it is gone"}]`))
		b.open(s.URL + "/clusters/dev?job=99")
		b.sees("main", "no job 99", "Lost")
		s.set("clusters/status", clusterWith("second", `"status": "INIT", "ever_up": true, "reason": "terminating"`))
		b.refresh()
		b.sees(".heading .status", "Shutting down")
		s.set("clusters/status", clusterWith("third", `"status": "INIT"`))
		b.press("gg")
		b.sees("td", "Waiting")
		s.set("clusters/status", "[]", "clusters/history", `[{"time": "2026-01-01T00:00:00Z", "kind": "note", "text": "it began"}]`,
			"clusters/failures", `[{"name": "dev", "owner": {"name": "ann"}, "time": "2026-01-01T00:00:00Z", "reason": "no such image"}]`)
		b.press("gc")
		b.sees("td", "no such image")
		b.use("td a", "dev")
		b.sees(".notice.bad", "No such image")
	})

	b.step("a group opens on the task that failed", func() {
		s.set("jobs/queue", `{"more": true, "jobs": [{"id": 41, "name": "rl", "group": true, "status": "FAILED", "cost": 0, "owner_name": "ann",
			"submitted": "2026-01-01T00:00:00Z", "tasks": [{"name": "judge", "status": "CANCELLED", "rules": {}, "recoveries": 0},
			{"name": "trainer", "status": "FAILED", "details": "code 3", "rules": {}, "recoveries": 0}]}]}`)
		b.open(s.URL + "/jobs?q=%2341")
		b.sees("main", "the latest 500", "2 tasks side by side")
		b.use("td a", "rl")
		b.sees("main", "Task trainer: code 3", "Log of task trainer")
	})

	b.step("going back keeps the scroll position", func() {
		s.set("users/list", "["+strings.Repeat(`{"name": "bob", "role": "user"},`, 99)+`{"name": "last", "role": "user"}]`)
		b.press("gu")
		b.sees("td", "last")
		must(b, script[bool](`scrollTo(0, 900), true`))
		b.press("gv")
		b.sees("h1", "Volumes")
		must(b, script[bool](`history.back(), true`))
		b.await(`scrollY === 900`)
	})

	b.step("a page that may not be seen is emptied, and not asked for again", func() {
		s.set("audit/list", `[{"time": "2026-01-01T00:00:00Z", "action": "users/add", "outcome": "done"}]`)
		b.press("ga")
		b.sees("td", "users/add")
		s.set("me/describe", asUser)
		b.refresh()
		b.sees("main", "for the admins")
		s.set("tokens/list", "forbidden")
		b.press("gt")
		b.sees("main", "It is not yours")
		before := s.count("tokens/list")
		b.refresh()
		if s.count("tokens/list") != before {
			b.t.Error("the refused call was made again")
		}
	})
}
