package lifecycle

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/peers"
	"github.com/aloft-run/aloft/internal/agent/proc"
	"github.com/aloft-run/aloft/internal/agent/queue"
	"github.com/aloft-run/aloft/internal/agent/shell"
	"github.com/aloft-run/aloft/internal/wire"
)

// startManager runs a node whose recipe works once the file that it returns exists.
func startManager(t *testing.T, index int, waitFor wire.WaitFor) (life *Manager, allowed string) {
	return startManagerIn(t, nodedir.Dir(t.TempDir()), index, wire.Autodown{Idle: 10 * time.Minute, WaitFor: waitFor}, nil)
}

func startManagerIn(
	t *testing.T, dir nodedir.Dir, index int, timer wire.Autodown, gpusIdleFor func(context.Context) time.Duration,
) (life *Manager, allowed string) {
	allowed = dir.Path("allowed")
	jobs, err := queue.Open(t.Context(), dir.Path("jobs"), string(dir), wire.ClusterConfig{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	recipe := wire.Recipe{Command: []string{"sh", "-c", `cat "$0" && cat > "$0.ended"`, allowed}}
	life = Open(Node{
		Dir: dir, Home: string(dir), Identity: nodedir.Identity{Boot: wire.Boot{Index: index, Teardown: recipe}},
		Procs: proc.NewTable(dir.Path("procs"), shell.Login{}, nil), Queue: jobs, Workers: peers.NewPool(wire.NodeKeys{}),
		GPUsIdleFor: gpusIdleFor,
		Flush: func(context.Context) error {
			if text, err := os.ReadFile(dir.Path("unsent")); err == nil {
				return errors.New(string(text))
			}
			return nil
		},
	})
	go life.Run(t.Context())
	if _, err := life.setPolicy(t.Context(), wire.Policy{Autodown: &timer}); err != nil {
		t.Fatal(err)
	}
	return life, allowed
}

func (m *Manager) after(t *testing.T, d time.Duration, wantEnding bool) (health wire.Health) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	m.Describe(&health)
	if (health.TearingDown != nil) != wantEnding {
		t.Fatalf("the ending is %+v", health.TearingDown)
	}
	return health
}

func TestIdleTimerStartsWhenTheTerminalCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		life, _ := startManager(t, 0, wire.WaitForJobsAndSSH)
		closed := life.OpenTerminal("")
		life.after(t, time.Hour, false)
		closed()
		life.after(t, 9*time.Minute, false)
		life.after(t, time.Minute, true)
	})
}

func TestOnlyAFailedJobsMachinesStayLonger(t *testing.T) {
	for status, stays := range map[wire.JobStatus]time.Duration{wire.Failed: time.Hour, wire.Succeeded: 10 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			dir := nodedir.Dir(t.TempDir())
			job := `{"id": 1, "status": "` + string(status) + `", "released": true, "spec": {"attempt": {"series": "s"}}}`
			if err := errors.Join(os.Mkdir(dir.Path("jobs"), 0o700), os.WriteFile(dir.Path("jobs", "1.json"), []byte(job), 0o600)); err != nil {
				t.Fatal(err)
			}
			timer := wire.Autodown{Idle: 10 * time.Minute, IdleAfterFailure: time.Hour, WaitFor: wire.WaitForJobs}
			life, _ := startManagerIn(t, dir, 0, timer, nil)
			life.after(t, stays-time.Minute, false)
			life.after(t, time.Minute, true)
		})
	}
}

func TestMachinesGoBeforeTheirJobsBudgetDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := nodedir.Dir(t.TempDir())
		job := `{"id": 1, "status": "FAILED", "released": true, "funded_until": "` + time.Now().Add(5*time.Minute).Format(time.RFC3339) + `"}`
		if err := errors.Join(os.Mkdir(dir.Path("jobs"), 0o700), os.WriteFile(dir.Path("jobs", "1.json"), []byte(job), 0o600)); err != nil {
			t.Fatal(err)
		}
		life, _ := startManagerIn(t, dir, 0, wire.Autodown{Idle: time.Hour, WaitFor: wire.WaitForJobs}, nil)
		life.after(t, 5*time.Minute-wire.BudgetTeardown-time.Second, false)
		life.after(t, time.Second, true)
	})
}

func TestWaitForJobsIgnoresTerminals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		life, _ := startManager(t, 0, wire.WaitForJobs)
		life.OpenTerminal("")
		synced := life.MarkBusy()
		life.after(t, time.Hour, false)
		synced()
		life.after(t, 10*time.Minute, true)
	})
}

func TestAHoldStopsEveryKindOfTimerUntilItsCallerLeaves(t *testing.T) {
	for _, waitFor := range []wire.WaitFor{wire.WaitForJobsAndSSH, wire.WaitForJobs, wire.WaitForNone} {
		synctest.Test(t, func(t *testing.T) {
			life, _ := startManager(t, 0, waitFor)
			calling, leave := context.WithCancel(t.Context())
			go func() { _, _ = life.hold(calling, wire.None{}, &bytes.Buffer{}) }()
			life.after(t, 48*time.Hour, false)
			leave()
			life.after(t, 9*time.Minute, false)
			life.after(t, time.Minute, true)
		})
	}
}

func TestANodeStaysUntilItsWritesHaveArrived(t *testing.T) {
	for index := range 2 {
		synctest.Test(t, func(t *testing.T) {
			life, _ := startManager(t, index, wire.WaitForJobs)
			unsent := life.node.Dir.Path("unsent")
			if err := os.WriteFile(unsent, []byte("the store is away"), 0o600); err != nil {
				t.Fatal(err)
			}
			if health := life.after(t, time.Hour, false); health.TeardownError != "the store is away" {
				t.Errorf("the delay is shown as %q", health.TeardownError)
			}
			_ = os.Remove(unsent)
			life.after(t, retryEvery, true)
		})
	}
}

func TestFailedTeardownIsShownAndRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		life, allowed := startManager(t, 0, wire.WaitForNone)
		if health := life.after(t, 10*time.Minute, true); !strings.Contains(health.TeardownError, "No such file") {
			t.Fatalf("the failure is shown as %q", health.TeardownError)
		}
		if err := os.WriteFile(allowed, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		life.after(t, retryEvery, true)
		var ending wire.Ending
		if text, _ := os.ReadFile(allowed + ".ended"); json.Unmarshal(text, &ending) != nil || ending.Reason != "autodown after 10 idle minutes" {
			t.Errorf("the recipe was given %q", text)
		}
	})
}

func TestWorkerTakesOverOnlyFromALostHead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		life, _ := startManager(t, 1, wire.WaitForJobsAndSSH)
		for range 5 { // gaps that are long, but never long enough
			life.after(t, peers.LostAfter+9*time.Minute, false)
			_, _ = life.heartbeat(t.Context(), wire.None{})
		}
		life.after(t, peers.LostAfter+10*time.Minute, true)
	})
}

func TestRecipeReadsItsTokenAtEachAttempt(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer fresh" {
			http.Error(w, "expired", http.StatusUnauthorized)
			return
		}
		http.NotFound(w, r)
	}))
	defer server.Close()
	token := filepath.Join(t.TempDir(), "token")
	recipe := wire.Recipe{Calls: []wire.HTTPCall{{Method: http.MethodDelete, URL: server.URL, TokenFile: token}}}
	for _, value := range []string{"stale", "fresh"} {
		if err := os.WriteFile(token, []byte(value+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := follow(t.Context(), recipe, wire.Ending{}); (err == nil) != (value == "fresh") {
			t.Errorf("with a %s token: %v", value, err)
		}
	}
}

func TestAPolicyWithNoIdleTimeIsAnsweredFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		life, _ := startManager(t, 0, wire.WaitForJobs)
		if _, err := life.setPolicy(t.Context(), wire.Policy{Autodown: &wire.Autodown{WaitFor: wire.WaitForJobs}}); err != nil {
			t.Fatal(err)
		}
		life.after(t, time.Second, false)
		life.after(t, replyGrace, true)
	})
}

func TestAnAuxiliaryTaskEndsOnlyWhenPrimariesAndControllerAreGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		life, _ := startManager(t, 0, wire.WaitForJobs)
		life.MarkBusy() // stands for the task
		var present atomic.Bool
		life.node.Answers = func(context.Context, string) bool { return present.Load() }
		watchesAfter := func(d time.Duration, want bool) {
			t.Helper()
			life.after(t, d, false)
			life.mu.Lock()
			defer life.mu.Unlock()
			if got := len(life.state.Primaries) > 0; got != want {
				t.Fatalf("it watches its primaries: %v", got)
			}
		}
		_, _ = life.setPrimaries(t.Context(), []string{"behind a firewall"})
		watchesAfter(0, false)

		present.Store(true)
		_, _ = life.setPrimaries(t.Context(), []string{"primary"})
		watchesAfter(48*time.Hour, true)
		calling, leave := context.WithCancel(t.Context())
		go func() { _, _ = life.hold(calling, wire.None{}, &bytes.Buffer{}) }()
		present.Store(false)
		watchesAfter(48*time.Hour, true)
		leave()
		watchesAfter(50*time.Minute, true)
		watchesAfter(15*time.Minute, false)
	})
}

func TestANodeThatIsNeverArmedEndsByItsFirstTimer(t *testing.T) {
	for _, armed := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			dir := nodedir.Dir(t.TempDir())
			jobs, _ := queue.Open(t.Context(), dir.Path("jobs"), string(dir), wire.ClusterConfig{}, nil)
			boot := wire.Boot{Teardown: wire.Recipe{Command: []string{"false"}}, FirstTimer: &wire.Autodown{Idle: time.Minute}}
			var exited atomic.Bool
			life := Open(Node{
				Dir: dir, Identity: nodedir.Identity{Boot: boot}, Queue: jobs, Workers: peers.NewPool(wire.NodeKeys{}),
				Flush: func(context.Context) error { return nil }, Exit: func() { exited.Store(true) },
			})
			go life.Run(t.Context())
			if armed {
				_, _ = life.setPolicy(t.Context(), wire.Policy{})
			}
			life.after(t, time.Minute-time.Second, false)
			if ending := life.after(t, time.Second, !armed).TearingDown; !armed && ending.Reason != "autodown after 1 idle minute" {
				t.Errorf("the reason is %q", ending.Reason)
			}
			if exited.Load() == armed {
				t.Errorf("armed: %v; it exited when its recipe failed: %v", armed, exited.Load())
			}
		})
	}
}
