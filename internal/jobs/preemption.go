package jobs

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/aloft-run/aloft/internal/store"
)

// preemptionPatience is how long past its grace a preempted attempt's head gets to say that the attempt has ended.
const preemptionPatience = 2 * time.Minute

// whyPreempted names no workspace, as the job's owner may not know of it.
const whyPreempted = "another workspace needs the GPUs that are guaranteed to it"

var errPreempted = errors.New("the attempt was preempted, and its head did not answer")

// preemptionNotice tells the attempt with an epoch to give its machines up.
type preemptionNotice struct {
	epoch int
	store.Preemption
}

// preempt never blocks. It reports false if the task has yet to read an earlier notice.
func (t *taskRun) preempt(epoch int, how store.Preemption) bool {
	select {
	case t.preemptions <- preemptionNotice{epoch, how}:
		return true
	default:
		return false
	}
}

// awaitPreemption has the head end the watched attempt once the queue says so. That is recorded first, so that
// no controller takes the attempt's end for a cancellation.
func (t *taskRun) awaitPreemption(ctx, watching context.Context, interrupt context.CancelCauseFunc) {
	for a := t.attemptSpec().Attempt; a.Preemption == nil; a = t.attemptSpec().Attempt {
		select {
		case <-watching.Done():
			return
		case notice := <-t.preemptions:
			if notice.epoch != a.Epoch {
				continue
			}
			err := t.set(ctx, func(state *store.JobTask) {
				state.Latest().Preemption, state.Details = &notice.Preemption, cmp.Or(state.Details, "it is being preempted, as "+whyPreempted)
			})
			if err != nil {
				interrupt(unsavedError{err})
				return
			}
			t.notef(ctx, "It is sent SIGTERM, and has %s to end, as %s.", notice.Grace, whyPreempted)
		}
	}
	t.revokeOnHead(watching, time.After(t.attemptSpec().Attempt.Preemption.Grace+preemptionPatience), func() { interrupt(errPreempted) })
}

// unlessPreempted sends an attempt back into the queue if the queue is what cancelled it.
func (t *taskRun) unlessPreempted(v outcome) outcome {
	if t.attemptSpec().Attempt.Preemption != nil && v.status == store.JobCancelled && t.stopped.Err() == nil {
		v.status, v.cause = store.JobRecovering, "it was preempted, as "+whyPreempted
	}
	return v
}
