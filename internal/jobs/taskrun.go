package jobs

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// taskRun is one task of a run.
type taskRun struct {
	*jobRun
	index int
	// stopped ends, with a *stopError, when the task is to.
	stopped context.Context //nolint:containedctx // it is a signal, and bounds no call
	stop    context.CancelCauseFunc
	// ready means that the task has machines, which answer and are held, and waits for the rest of its group.
	ready atomic.Bool
	// followed is the latest connection over which the open attempt was followed.
	followed atomic.Pointer[Head]
	// admitted is kept from the attempt's provisioning until its submission.
	admitted atomic.Pointer[Admitted]
	// mayHaveCluster means that a launch of the open attempt may have left a cluster behind.
	mayHaveCluster bool
	// launching is the goroutines of its searches. Those that have lost may still be cleaning up while the attempt runs.
	launching sync.WaitGroup
	// lastWays is what the open attempt last waited with.
	lastWays    []Way
	preemptions chan preemptionNotice
	// learnt is for a task with a deadline. isSpare marks a stand-in, by which such a task's spare cluster stands in the queue.
	learnt  experience
	isSpare bool
}

func (t *taskRun) state() store.JobTask {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.job.Tasks[t.index]
	state.Attempts = slices.Clone(state.Attempts)
	return state
}

func (t *taskRun) attemptSpec() AttemptSpec {
	state := t.state()
	o := AttemptSpec{Job: t.job, Task: t.index, Fence: t.fence, Heard: t.heard, FundedUntil: state.FundedUntil(time.Now())}
	o.TakeAdmitted = func() *Admitted { return t.admitted.Swap(nil) }
	if a := state.Latest(); a != nil {
		o.Attempt = *a
	}
	if state.Rules.MaxDuration > 0 && !state.Started.IsZero() {
		now := time.Now()
		o.Deadline = now.Add(state.TimeLeft(now))
	}
	return o
}

func (t *taskRun) heard() time.Time {
	if head := t.followed.Load(); head != nil {
		return (*head).Heard()
	}
	return time.Time{}
}

// set changes the task's state, and announces a new status.
func (t *taskRun) set(ctx context.Context, change func(*store.JobTask)) error {
	var before, after store.JobTask
	var succeeded bool
	err := t.update(ctx, func(job *store.ManagedJob) {
		state := &job.Tasks[t.index]
		before = *state
		change(state)
		after, succeeded = *state, job.Status() == store.JobSucceeded
	})
	if err != nil {
		return err
	}
	t.queue.track(t, t.state())
	if after.Status == before.Status {
		return nil
	}
	t.notef(ctx, "%s%s", after.Status, colon(after.Details))
	if succeeded {
		t.note(ctx, "Job succeeded.")
	}
	if after.Rules.Callback {
		if err := t.Infra.Notify(ctx, t.attemptSpec(), after.Status); err != nil {
			t.notef(ctx, "event_callback: %v", err)
		}
	}
	return nil
}

func colon(text string) string {
	if text == "" {
		return ""
	}
	return ": " + text
}

func (t *taskRun) notef(ctx context.Context, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if len(t.tasks) > 1 {
		text = "(" + t.state().Name + ") " + text
	}
	t.note(ctx, text)
}

// events returns a sink for one operation, which notes each thing that it is told once.
func (t *taskRun) events(ctx context.Context) event.Sink {
	var told sync.Map
	return func(e event.Event) {
		if _, repeated := told.LoadOrStore(e.Text, true); !repeated && e.Text != "" {
			t.notef(ctx, "%s", e.Text)
		}
	}
}
