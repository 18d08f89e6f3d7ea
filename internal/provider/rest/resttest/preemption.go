package resttest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/testenv"
)

// CheckPreemption has the cloud stop a managed job's spot machine. The job must end well on another, and leave nothing.
func (s Subject) CheckPreemption(t *testing.T, gpus string) {
	w, fake := s.Setup(t)
	f := fake.(*Fleet)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(w.User.Run("jobs", "logs", "--controller", "--no-follow").Output())
		}
		w.User.Run("api", "stop")
	})
	await := func(what string, holds func() bool) {
		t.Helper()
		testenv.Eventually(t, 2*time.Minute, func() error {
			time.Sleep(250 * time.Millisecond)
			if !holds() {
				return fmt.Errorf("it is not so that %s", what)
			}
			return nil
		})
	}
	w.User.Must("jobs", "launch", "-dy", "--use-spot", "--infra", s.Name, "--gpus", gpus,
		`echo attempt $ALOFT_JOB_ATTEMPT runs; [ $ALOFT_JOB_ATTEMPT = 2 ] || sleep 600`)
	await("the job runs", func() bool {
		return f.Running() == 1 && strings.Contains(w.User.Run("jobs", "logs", "--no-follow").Stdout, "attempt 1 runs")
	})
	f.Look(func() { f.Act("stop", f.Machines[len(f.Machines)-1].ID) })
	await("a second machine has come and gone", func() bool { return len(w.Booted()) == 2 && len(f.Leftovers()) == 0 })
	vmtest.Want(t, w.User.Must("jobs", "logs"), "attempt 2 runs")
	vmtest.Want(t, w.User.Must("jobs", "queue"), "SUCCEEDED")
}
