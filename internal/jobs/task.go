package jobs

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// keptAttempts is how many of a task's attempts keep their details and logs.
const keptAttempts = 100

// drive takes steps until the task has ended and holds nothing.
//
// A running job waits at the end of a chain of calls from here. While their frames stay under
// 7 KB, Go halves its stack, so those calls leave copies of the task's state to helpers.
func (t *taskRun) drive(ctx context.Context) error {
	defer t.launching.Wait()
	for step := t.nextStep(); step != nil; step = t.nextStep() {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// nextStep returns what the task's record calls for, or nil if nothing is left.
func (t *taskRun) nextStep() func(context.Context) error {
	state := t.state()
	switch a := state.Latest(); {
	case a != nil && a.Ended.IsZero() && a.Placement == nil:
		return t.place
	case a != nil && a.Ended.IsZero():
		return func(ctx context.Context) error {
			defer t.withdraw(ctx)()
			return t.watch(ctx)
		}
	case a != nil && a.Released.IsZero():
		return t.release
	case state.Status.Ended():
		return nil
	case t.stopped.Err() != nil, state.Status == store.JobCancelling:
		return func(ctx context.Context) error {
			return t.set(ctx, func(state *store.JobTask) { t.end(state, store.JobCancelled, state.Details) })
		}
	}
	return t.begin
}

// begin opens an attempt.
func (t *taskRun) begin(ctx context.Context) error {
	if err := t.trimOldest(ctx); err != nil {
		return err
	}
	t.mayHaveCluster, t.lastWays = false, nil
	return t.set(ctx, t.open)
}

// trimOldest drops the log of the attempt that the next would push out of the record.
func (t *taskRun) trimOldest(ctx context.Context) error {
	if attempts := t.state().Attempts; len(attempts) >= keptAttempts {
		return t.Records.TrimLog(ctx, store.LogID{Job: t.job.ID, Epoch: attempts[0].Epoch}, math.MaxInt64)
	}
	return nil
}

// open adds an attempt under a new epoch, within an update.
func (t *taskRun) open(state *store.JobTask) {
	t.job.Epoch++
	next := store.JobAttempt{Number: 1, Epoch: t.job.Epoch, Began: time.Now()}
	if last := state.Latest(); last != nil {
		next.Number = last.Number + 1
	}
	if state.Attempts = append(state.Attempts, next); len(state.Attempts) > keptAttempts {
		oldest := state.Attempts[0]
		state.EarlierTime += oldest.Duration(next.Began)
		state.EarlierCost += oldest.Cost(next.Began)
		state.Attempts = slices.Delete(state.Attempts, 0, 1)
	}
}

// outcome is how an attempt ended, and what that means for its task.
type outcome struct {
	// status is JobRecovering if there is to be another attempt.
	status store.JobStatus
	cause  string
	// lost blames the infrastructure, and restart uses up one of max_restarts_on_errors.
	lost, restart bool
	// isGone means that its machines were found to be gone.
	isGone bool
	// healed is the cause of a recovery that is free, though no node was lost.
	healed wire.Cause
	usage  *wire.Usage
	// started and ended are the node's times, where it has said.
	started, ended time.Time
}

// finish closes the open attempt.
func (t *taskRun) finish(ctx context.Context, v outcome) error {
	if v.status == store.JobCancelled || v.status == store.JobRecovering && t.stopped.Err() != nil {
		v.status = store.JobCancelling // until its machines are given up
	}
	return t.set(ctx, func(state *store.JobTask) {
		a, now := state.Latest(), time.Now()
		a.Ended, a.Cause, a.Lost, state.Reserved = now, v.cause, v.lost, time.Time{}
		a.Healed, state.Usage = v.healed, state.Usage.With(v.usage)
		if a.Started.IsZero() && !v.started.IsZero() {
			start(state, v.started)
		}
		if v.ended.After(a.Started) && v.ended.Before(now) { // the controller was away
			a.Ended = v.ended
		}
		noteEnd(state, v.status)
		if v.isGone {
			state.NoteGone(v.status, now)
		}
		if v.status.Ended() {
			t.end(state, v.status, v.cause)
			state.Ended = a.Ended
			return
		}
		state.Status, state.Details = v.status, v.cause
		if v.status == store.JobRecovering {
			state.Recoveries++
			if a.Preemption != nil {
				state.PausedAt = a.Ended
			}
		}
		if v.restart {
			state.Restarts++
		}
	})
}

func start(state *store.JobTask, at time.Time) {
	state.Latest().Started = at
	if state.Started.IsZero() {
		state.Started = at
	}
	if !state.PausedAt.IsZero() {
		state.Paused, state.PausedAt = state.Paused+at.Sub(state.PausedAt), time.Time{}
	}
}

// end gives the task its final status, within an update. A pipeline goes on only after a success.
func (t *taskRun) end(state *store.JobTask, status store.JobStatus, details string) {
	state.Status, state.Details, state.Ended = status, details, time.Now()
	for i := t.index + 1; i < len(t.job.Tasks) && !t.job.Group && status != store.JobSucceeded; i++ {
		later := &t.job.Tasks[i]
		later.Status, later.Details, later.Ended = store.JobCancelled, "an earlier task did not succeed", state.Ended
	}
}

// release gives up the machines of an attempt that has ended. No other begins before that.
func (t *taskRun) release(ctx context.Context) error {
	if state := t.state(); state.Course.Spare != nil && (state.AwaitsArtifacts() || !state.KeptUntil().IsZero()) {
		t.queue.dropSpare(t) // only the task's own machines are of any more use
		if err := t.removeSpare(ctx, ctx, true); err != nil {
			return err
		}
	}
	if err := t.beforeRelease(ctx); err != nil {
		return err
	}
	next := t.nextPlacement(ctx)
	if t.job.Pool == "" && t.mayHaveCluster {
		if err := t.removeClusters(ctx, next); err != nil {
			return err
		}
	}
	if next != nil {
		return t.moveTo(ctx, next)
	}
	defer t.queue.dropSpare(t)
	return t.set(ctx, func(state *store.JobTask) {
		now, course := time.Now(), &state.Course
		state.Latest().Released, state.Latest().Queues = now, nil
		course.Overhead, course.Spare = course.Overhead+course.Spare.Cost(now), nil
	})
}

// removeClusters removes all that the task has, but for one cluster if that is given. Its launches must have been told to end.
func (t *taskRun) removeClusters(ctx context.Context, kept *store.Placement) error {
	t.launching.Wait()
	attempt := t.attemptSpec()
	if kept != nil {
		attempt.Spare = []string{kept.Cluster}
	}
	return t.remove(ctx, attempt)
}

func (t *taskRun) remove(ctx context.Context, attempt AttemptSpec) error {
	events := t.events(ctx)
	return backoff(time.Second).Do(ctx, func(int) error {
		err := t.Infra.Remove(ctx, attempt, events)
		if err == nil || errors.Is(err, store.ErrStale) || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		events.Warnf("Its cluster could not be removed, which is tried until it works: %v", err)
		return retry.Again(err)
	})
}

// backoff grows from a first pause to five minutes, with jitter so that jobs that failed together do not return together.
func backoff(first time.Duration) retry.Policy {
	return retry.Policy{Pause: first, Growth: 1.6, MaxPause: 5 * time.Minute, Jitter: 0.4}
}
