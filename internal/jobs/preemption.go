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
			details, why := "it is being preempted, as "+whyPreempted, ", as "+whyPreempted
			if notice.Move != "" {
				details, why = "it is saving its work before a move", ", for a move"
			}
			err := t.set(ctx, func(state *store.JobTask) {
				state.Latest().Preemption, state.Details = &notice.Preemption, cmp.Or(state.Details, details)
			})
			if err != nil {
				interrupt(unsavedError{err})
				return
			}
			t.notef(ctx, "It is sent SIGTERM, and has %s to end%s.", notice.Grace, why)
		}
	}
	t.revokeOnHead(watching, time.After(t.attemptSpec().Attempt.Preemption.Grace+preemptionPatience), func() { interrupt(errPreempted) })
}

// unlessPreempted sends an attempt back into the queue if the queue, or a move, is what cancelled it.
func (t *taskRun) unlessPreempted(v outcome) outcome {
	if p := t.attemptSpec().Attempt.Preemption; p != nil && v.status == store.JobCancelled && t.stopped.Err() == nil {
		v.status, v.cause = store.JobRecovering, cmp.Or(p.Move, "it was preempted, as "+whyPreempted)
	}
	return v
}
