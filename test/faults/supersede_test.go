package faults_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// holdLaunches sets an admin policy that keeps each launch waiting, before it has a record or a lease, until release is called.
func (v victim) holdLaunches() (awaitHeld, release func()) {
	held, released := make(chan struct{}, 16), make(chan struct{})
	policy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var question string
		body, _ := io.ReadAll(r.Body)
		_ = json.Unmarshal(body, &question)
		if !strings.Contains(question, `"dryrun":true`) && !strings.Contains(question, "pool_apply") {
			held <- struct{}{}
			<-released
		}
		_, _ = w.Write(body)
	}))
	release = sync.OnceFunc(func() { close(released) })
	v.t.Cleanup(func() { release(); policy.CloseClientConnections() })
	v.Write("~/.aloft/config.yaml", "allowed_clouds: [local]\nadmin_policy: "+policy.URL)
	return func() {
		v.t.Helper()
		select {
		case <-held:
		case <-time.After(time.Minute):
			v.t.Fatal("no launch came to the policy")
		}
	}, release
}

func (v victim) expectRequestCancelled(operation string) {
	v.t.Helper()
	testenv.Eventually(v.t, time.Minute, func() error {
		if open := v.expect([]string{"api", "status"}, 0); strings.Contains(open, operation) {
			return fmt.Errorf("it has not ended:\n%s", open)
		}
		return nil
	})
	for line := range strings.Lines(v.expect([]string{"api", "status", "-a"}, 0)) {
		if strings.Contains(line, operation) && strings.Contains(line, "CANCELLED") {
			return
		}
	}
	v.t.Errorf("the request was not cancelled:\n%s", v.run("api", "status", "-a").Output())
}

func (v victim) expectNoCluster() {
	v.t.Helper()
	if status := v.expect([]string{"status"}, 0); strings.Contains(status, "early") {
		v.t.Errorf("a cluster was left:\n%s", status)
	}
}

func TestRemovalWinsOverALaunchThatWasTakenOver(t *testing.T) {
	for _, removal := range []string{"down -y --all", "stop -y early"} {
		t.Run(removal, func(t *testing.T) {
			v := newVictim(t)
			awaitHeld, release := v.holdLaunches()
			server := v.StartAPIServer("--single-user")
			v.expect(launch("early", "--async", "true"), 0)
			awaitHeld()
			if err := syscall.Kill(server.PID, syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			testenv.Eventually(t, time.Minute, func() error {
				if syscall.Kill(server.PID, 0) == nil {
					return fmt.Errorf("the process %d lives", server.PID)
				}
				return nil
			})
			v.StartAPIServer("--single-user")
			awaitHeld()

			v.expect(strings.Fields(removal), 0)
			release()
			v.expectRequestCancelled("launch")
			v.expectNoCluster()
			v.expect(launch("early", "true"), 0) // a later launch is left alone
			v.finish()
		})
	}
}

func TestDownWinsOverALaunchInAnotherTerminal(t *testing.T) {
	v := newVictim(t)
	awaitHeld, release := v.holdLaunches()
	launched := v.inBackground(launch("early", "true")...)
	awaitHeld()
	v.expect([]string{"down", "-y", "ear*"}, 0)
	release()
	if result := launched(); result.Code == 0 || !strings.Contains(result.Stderr, "being taken down") {
		t.Errorf("the launch ended with %+v", result)
	}
	v.expectNoCluster()
	v.finish()
}

func TestCancellingWinsOverAJobThatIsBeingSubmitted(t *testing.T) {
	for _, removal := range []string{"jobs cancel -y -n early", "jobs pool down -y workers"} {
		t.Run(removal, func(t *testing.T) {
			v := newVictim(t)
			awaitHeld, release := v.holdLaunches()
			v.StartAPIServer("--single-user")
			pool := v.Write("pool.yaml", "pool: {min_workers: 0, max_workers: 1}")
			v.expect([]string{"jobs", "pool", "apply", "-y", "-p", "workers", pool}, 0)
			v.expect([]string{"jobs", "launch", "-y", "--async", "-p", "workers", "-n", "early", "true"}, 0)
			awaitHeld()
			v.expect(strings.Fields(removal), 0)
			release()
			v.expectRequestCancelled("jobs")
			if queue := v.expect([]string{"jobs", "queue", "--all"}, 0); strings.Contains(queue, "early") {
				t.Errorf("the job was submitted:\n%s", queue)
			}
			v.expect([]string{"jobs", "pool", "down", "-y", "--all"}, 0)
			v.finish()
		})
	}
}
