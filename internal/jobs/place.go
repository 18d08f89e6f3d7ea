package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// Attempts that are over within briefAttempt are followed by a pause, after freeBriefAttempts of them in a row.
	briefAttempt      = 30 * time.Second
	freeBriefAttempts = 5
)

var errOverdue = errors.New("it reached its max_duration while it was recovering")

// place finds machines for the open attempt, or ends it.
func (t *taskRun) place(ctx context.Context) error {
	seeking, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	if t.stopped.Err() != nil {
		giveUp(context.Cause(t.stopped))
	}
	defer context.AfterFunc(t.stopped, func() { giveUp(context.Cause(t.stopped)) })()
	if deadline := t.attemptSpec().Deadline; !deadline.IsZero() && t.state().PausedAt.IsZero() {
		var cancel context.CancelFunc
		seeking, cancel = context.WithDeadlineCause(seeking, deadline, errOverdue)
		defer cancel()
	}

	if t.job.Group {
		var stop func()
		seeking, stop = t.withGroupPatience(seeking)
		defer stop()
	}

	var found Provisioned
	t.queue.expectWithin(t.job.ID, arrivalPatience)
	err := t.delayIfCrashLooping(seeking)
	if err == nil && t.job.Pool != "" {
		found.Placement, err = t.takeWorker(ctx, seeking)
	} else if err == nil {
		found, err = t.provision(ctx, seeking)
	}
	if err != nil {
		t.queue.expectWithin(t.job.ID, 0)
	}
	refusal, isRefused := errors.AsType[*RefusedError](err)
	switch {
	case err == nil:
		return t.recordPlacement(ctx, found)
	case ctx.Err() != nil:
		return err
	case t.stopped.Err() != nil:
		return t.finish(ctx, outcome{status: store.JobCancelled, cause: context.Cause(t.stopped).Error()})
	case errors.Is(context.Cause(seeking), errGroupIncomplete):
		return errGroupIncomplete
	case seeking.Err() != nil:
		return t.finish(ctx, outcome{status: store.JobFailed, cause: errOverdue.Error()})
	case isRefused:
		return t.finish(ctx, outcome{status: refusal.Status, cause: refusal.Error()})
	}
	return err
}

// recordPlacement records where the attempt is. A pool removes no worker that the records show as held, so
// one that is still ready after that stays. Any other is given back, before anything has run there.
func (t *taskRun) recordPlacement(ctx context.Context, found Provisioned) error {
	t.admitted.Store(found.Admitted)
	t.lastWays = nil
	where := found.Placement // a pointer into found would keep all of that for as long as the job runs
	err := t.set(ctx, func(state *store.JobTask) {
		state.Latest().Placement, state.Warning, state.Reserved = &where, found.Warning, time.Time{}
		state.Buckets = withBuckets(state.Buckets, found.Buckets)
		notePlacement(state)
		if state.Status == store.JobPending || state.Status == store.JobStarting {
			state.Status, state.Details = store.JobStarting, ""
		}
	})
	if err != nil || t.job.Pool == "" {
		return err
	}
	if ready, err := t.Infra.IsReady(ctx, t.job.Pool, found.Cluster); ready || err != nil {
		return nil //nolint:nilerr // at worst it is recovered
	}
	if err := t.set(ctx, func(state *store.JobTask) { state.Latest().Placement = nil }); err != nil {
		return err
	}
	t.queue.change(func() { t.queue.avoided[found.ClusterID] = time.Now().Add(avoidLeavingWorkerFor) })
	t.queue.drop(t)
	return t.report(ctx, store.JobPending, "")
}

func withBuckets(known, more []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(known, more))))
}

// delayIfCrashLooping slows a task whose attempts keep ending at once.
func (t *taskRun) delayIfCrashLooping(ctx context.Context) error {
	attempts, brief := t.state().Attempts, 0
	for _, a := range slices.Backward(attempts[:len(attempts)-1]) {
		if a.Duration(a.Ended) >= briefAttempt {
			break
		}
		brief++
	}
	if brief <= freeBriefAttempts {
		return context.Cause(ctx)
	}
	t.queue.expectWithin(t.job.ID, 0)
	return wake.After(ctx, backoff(time.Second).Delay(brief-freeBriefAttempts+1))
}

// report says what a task without machines is doing. One that has had an attempt stays RECOVERING.
func (t *taskRun) report(ctx context.Context, status store.JobStatus, details string) error {
	state := t.state()
	if state.Recoveries > 0 {
		status = store.JobRecovering
		if before := state.Attempts[:len(state.Attempts)-1]; details == "" && len(before) > 0 {
			details = before[len(before)-1].Cause
		}
	}
	if state.Status == status && state.Details == details {
		return nil
	}
	return t.set(ctx, func(state *store.JobTask) { state.Status, state.Details = status, details })
}

// placeRules applies the recovery strategy, or keeps the tasks of a group together.
func (t *taskRun) placeRules(ctx context.Context) (PlaceRules, error) {
	if t.job.Group {
		place, err := t.groupPlace(ctx)
		return PlaceRules{Within: place, Avoid: t.lastGroupPlace}, err
	}
	state := t.state()
	if len(state.Attempts) < 2 {
		return PlaceRules{}, nil
	}
	switch last := state.Attempts[len(state.Attempts)-2]; {
	case last.Placement == nil:
		return PlaceRules{}, nil
	case last.Lost && !state.Rules.SameRegion:
		return PlaceRules{Avoid: &last.Placement.Place}, nil
	default:
		return PlaceRules{Prefer: &last.Placement.Place}, nil
	}
}
