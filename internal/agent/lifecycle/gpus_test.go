package lifecycle

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestIdleGPUsEndAClusterThatHasATerminalOpenButOnlyAfterAWarning(t *testing.T) {
	for _, waitFor := range []wire.WaitFor{wire.WaitForGPU, wire.WaitForJobsAndSSH} {
		synctest.Test(t, func(t *testing.T) {
			// lastUse is nil while the GPUs are busy, or cannot be read.
			var lastUse atomic.Pointer[time.Time]
			dir := nodedir.Dir(t.TempDir())
			timer := wire.Autodown{Idle: 20 * time.Minute, GPUsIdle: 20 * time.Minute, WaitFor: waitFor}
			life, _ := startManagerIn(t, dir, 0, timer, func(context.Context) time.Duration {
				if since := lastUse.Load(); since != nil {
					return time.Since(*since)
				}
				return 0
			})
			terminal := dir.Path("terminal")
			if err := os.WriteFile(terminal, nil, 0o600); err != nil {
				t.Fatal(err)
			}
			life.OpenTerminal(terminal)
			wantWarning := func(want bool) {
				t.Helper()
				text, _ := os.ReadFile(terminal)
				if strings.Contains(string(text), "will be removed in 5m0s") != want || os.Truncate(terminal, 0) != nil {
					t.Fatalf("with %s, the terminal shows %q", waitFor, text)
				}
			}

			life.after(t, 24*time.Hour, false)
			lastUse.Store(new(time.Now()))
			life.after(t, 14*time.Minute, false)
			wantWarning(false)
			life.after(t, 2*time.Minute, false)
			wantWarning(true)

			lastUse.Store(new(time.Now()))
			life.after(t, 19*time.Minute, false)
			wantWarning(true)
			if ending := life.after(t, 2*time.Minute, true).TearingDown; ending.Reason != "autodown after 20 idle minutes of its GPUs" {
				t.Errorf("the ending is %+v", ending)
			}
		})
	}
}

func TestAJobThatAsksForNoGPURestartsTheirTimerToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, began := nodedir.Dir(t.TempDir()), time.Now()
		job := `{"id": 1, "status": "SUCCEEDED", "released": true, "submitted": "` + began.Add(10*time.Minute).Format(time.RFC3339) + `"}`
		if err := errors.Join(os.Mkdir(dir.Path("jobs"), 0o700), os.WriteFile(dir.Path("jobs", "1.json"), []byte(job), 0o600)); err != nil {
			t.Fatal(err)
		}
		life, _ := startManagerIn(t, dir, 0, wire.Autodown{GPUsIdle: 20 * time.Minute, WaitFor: wire.WaitForGPU},
			func(context.Context) time.Duration { return time.Since(began) })
		life.after(t, 29*time.Minute, false)
		life.after(t, 2*time.Minute, true)
	})
}
