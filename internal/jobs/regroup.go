package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// groupPatience is how long the first tasks of a group hold their machines while another waits. It doubles each time that it runs out,
// so that a group does get through a long queue of its provider's.
const groupPatience = 30 * time.Minute

// errGroupIncomplete means that a group must give back the machines that it has, or two groups could each keep half of them for ever.
var errGroupIncomplete = errors.New("not all the tasks of its group found machines")

func placeOf(tasks []store.JobTask) *provider.Place {
	for _, task := range tasks {
		for _, a := range task.Attempts {
			if a.Placement != nil {
				return &a.Placement.Place
			}
		}
	}
	return nil
}

func (t *taskRun) hasGroupPlace() bool { return t.job.Group && placeOf(t.states()) != nil }

// isGroupStarting reports whether others of the task's group have machines, and it has never had any. No script has then started.
func (t *taskRun) isGroupStarting() bool {
	return t.hasGroupPlace() && placeOf([]store.JobTask{t.state()}) == nil
}

// isHoldingGroupUp reports whether others keep machines idle for a task that has none, as when it has lost its own before the start.
func (t *taskRun) isHoldingGroupUp(tasks []store.JobTask) bool {
	return t.isGroupStarting() || !t.groupReady.Load() && !slices.ContainsFunc(tasks, hasStarted) && len(t.hosts(tasks)) > 0
}

// withGroupPatience returns a context that ends with errGroupIncomplete if the task keeps the rest of its group waiting for too long.
func (t *taskRun) withGroupPatience(ctx context.Context) (context.Context, func()) {
	ctx, giveUp := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if t.await(ctx, t.isHoldingGroupUp) != nil {
			return
		}
		select {
		case <-time.After(groupPatience << min(t.regroups, 6)):
			giveUp(errGroupIncomplete)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { giveUp(nil); <-done }
}

// regroup gives back the machines of a group that has not started. Their attempts stay open, as nothing has run.
func (r *jobRun) regroup(ctx context.Context) error {
	r.regroups++
	r.lastGroupPlace = placeOf(r.states())
	r.note(ctx, "The group gives its machines back, and waits again: "+errGroupIncomplete.Error())
	// The record goes first. A cluster that it does not show is removed by whoever takes the job up.
	err := r.update(ctx, func(job *store.ManagedJob) {
		for i := range job.Tasks {
			state := &job.Tasks[i]
			if state.Status.Ended() || state.Status == store.JobCancelling {
				continue
			}
			// An attempt that lost its machines would keep the group in that place, where its tasks would get their room one by one.
			for n := range state.Attempts {
				state.EarlierCost += state.Attempts[n].Cost(time.Now())
				state.Attempts[n].Placement = nil
			}
			if state.Recoveries == 0 {
				state.Status = store.JobPending
			}
		}
	})
	for _, t := range r.tasks {
		if err == nil && t.attemptSpec().Attempt.Placement == nil {
			t.mayHaveCluster, t.lastWays = true, nil
			err = t.removeClusters(ctx, nil)
		}
	}
	if err == nil { // otherwise the machines may be there yet, and keep their room until the job is taken up afresh
		r.queue.drop(slices.DeleteFunc(slices.Clone(r.tasks), func(t *taskRun) bool { return t.attemptSpec().Attempt.Placement != nil })...)
	}
	return err
}
