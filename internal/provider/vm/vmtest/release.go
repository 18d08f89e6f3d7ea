package vmtest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

const awayJob = `
echo attempt $ALOFT_JOB_ATTEMPT runs
until [ -e /var/tmp/end ]; do sleep 0.1; done
exit 3`

// AwayJob is a managed job that is running, and whose controller has been killed.
type AwayJob struct {
	*World
	Fake Fake
	t    *testing.T
}

// LeaveJob starts a managed job that will exit with code 3, and kills its controller.
func (s Subject) LeaveJob(t *testing.T, w *World, fake Fake, flags ...string) AwayJob {
	t.Helper()
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(w.User.Run("jobs", "logs", "--no-follow").Output(), w.User.Run("jobs", "logs", "--controller", "--no-follow").Output())
		}
		w.User.Run("api", "stop")
	})
	args := append([]string{"jobs", "launch", "-dy", "-n", "away", "--infra", s.Name}, flags...)
	w.User.Must(append(args, awayJob)...)
	job := AwayJob{w, fake, t}
	job.AwaitOutput("attempt 1 runs", "jobs", "logs", "--no-follow")
	w.Booted()[0].ShortenIdleTimer(t)
	job.AwaitOutput(`"autostop": 0`, "status", "-r", "-o", "json", "away-1")

	var controller struct{ PID int }
	notice, _ := os.ReadFile(filepath.Join(w.User.Vars.StateDir(), "server", "private.json"))
	if err := json.Unmarshal(notice, &controller); err != nil || controller.PID <= 0 {
		t.Fatalf("the controller's notice is %q: %v", notice, err)
	}
	if err := syscall.Kill(controller.PID, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	return job
}

// AwaitOutput repeats a command until it prints a text.
func (j AwayJob) AwaitOutput(text string, args ...string) {
	j.t.Helper()
	testenv.Eventually(j.t, time.Minute, func() error {
		if output := j.User.Run(args...).Output(); !strings.Contains(output, text) {
			return fmt.Errorf("want %q in:\n%s", text, output)
		}
		return nil
	})
}

// WantRelease lets the job end. Its machine must go, and the controller that returns must say the parts and not run it again.
func (j AwayJob) WantRelease(parts ...string) {
	j.t.Helper()
	if j.Fake.Running() != 1 || len(j.Booted()) != 1 {
		j.t.Fatal("the job's machine did not wait for it")
	}
	j.Booted()[0].Must("touch /var/tmp/end")
	AwaitRunning(j.t, j.Fake, 0)
	j.User.Run("status", "-r", "away-1") // this must not sweep the outcome away
	j.AwaitOutput("FAILED", "jobs", "queue")
	Want(j.t, j.User.Must("jobs", "queue", "-o", "json"), parts...)
	testenv.Eventually(j.t, time.Minute, func() error {
		if left := j.Fake.Leftovers(); len(left) > 0 {
			return fmt.Errorf("left behind: %q", left)
		}
		return nil
	})
	if count := len(j.Booted()); count != 1 {
		j.t.Errorf("the job has had %d machines", count)
	}
}

// ShortenIdleTimer cuts the idle time of the machine's node to a few seconds.
func (m *VM) ShortenIdleTimer(t *testing.T) {
	t.Helper()
	nodeDir := m.Must(`ps -C aloft-agent -ww -o args= | awk '$2 == "serve" {print $3}'`)
	if _, err := testenv.ShortenIdleTimer(t.Context(), m.host.Command, nodeDir); err != nil {
		t.Fatal(err)
	}
}
