package jobs

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// crowded is an Infra whose launches never end. If queues is set, each waits in its provider's queue.
type crowded struct {
	Infra
	queues   bool
	launches atomic.Int64
}

func (c *crowded) Provision(ctx context.Context, o AttemptSpec, _ PlaceRules, _ event.Sink) (Provisioned, error) {
	c.launches.Add(1)
	if c.queues {
		o.Queued()
	}
	<-ctx.Done()
	return Provisioned{}, ctx.Err()
}

func TestALaunchInAProvidersQueueHoldsNoSlot(t *testing.T) {
	const submitted = maxLaunching + maxQueued + 5
	for queues, want := range map[bool]int64{false: maxLaunching, true: maxLaunching + maxQueued} {
		dir := t.TempDir()
		synctest.Test(t, func(t *testing.T) {
			state, err := store.Open(t.Context(), dir)
			if err != nil {
				t.Fatal(err)
			}
			defer state.Close()
			job := store.ManagedJob{Submission: "s", NumJobs: submitted, Tasks: []store.JobTask{{Status: store.JobPending}}}
			if err := state.AddJobs(t.Context(), job, []byte("{}"), ""); err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			infra := &crowded{queues: queues}
			_ = (&Controller{Records: state, Infra: infra, Signals: &Signals{}}).Run(ctx)
			if got := infra.launches.Load(); got != want {
				t.Errorf("with queues=%v, %d launches began, want %d", queues, got, want)
			}
		})
	}
}
