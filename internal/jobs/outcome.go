package jobs

import (
	"context"
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

const unknownOutcome = "its outcome is unknown: its machines went while its controller was away, and their cloud keeps no record of why; " +
	"check what the job wrote, and launch it again if it did not finish"

// outcomeOfLoss first looks for signs that the job had ended before its node was lost.
func (t *taskRun) outcomeOfLoss(ctx context.Context, loss *provider.Loss, log *logWriter) outcome {
	o := t.attemptSpec()
	if kept := loss.Outcome.Of(o.ID()); kept != nil {
		log.writeAt(kept.Offset, kept.Log)
		if kept.Summarised {
			t.notef(ctx, "The job ended while its controller was away. Its outcome was kept, but the rest of its log went with its machines.")
		}
		return t.outcomeOfJob(ctx, kept.Job, loss)
	}
	ended, headAnswered := wire.Job{Status: wire.Running}, false
	if !loss.HeadGone {
		looking, cancel := context.WithTimeout(ctx, finalCheckTimeout)
		defer cancel()
		req := wire.ReadLogRequest{ID: o.Attempt.NodeJobID, Offset: log.offset()}
		_ = t.onHead(looking, func(head Head) (err error) { // without an answer, the loss stands
			if req.ID == 0 || t.job.Pool != "" {
				err = head.Revoke(looking)
			}
			if req.ID == 0 && err == nil {
				req.ID, err = head.Submit(looking)
			}
			if err != nil {
				return err
			}
			found, err := head.ReadLog(looking, req, log)
			if headAnswered = err == nil; headAnswered && found.Status != wire.Cancelled {
				ended = found
			}
			return nil
		})
	}
	if ended.Status.Ended() {
		return t.outcomeOfJob(ctx, ended, loss)
	}
	if loss.OutcomeUnknown && !headAnswered { // another attempt could run a finished job twice
		return outcome{status: store.JobFailedController, cause: unknownOutcome}
	}
	return outcome{status: store.JobRecovering, cause: loss.Cause, lost: true}
}

// outcomeOfJob applies the task's rules to a job that has ended. The loss is what the provider has said, if it has been asked.
func (t *taskRun) outcomeOfJob(ctx context.Context, job wire.Job, loss *provider.Loss) outcome {
	state, o := t.state(), t.attemptSpec()
	v := outcome{status: store.JobFailed, cause: job.Reason, started: job.Started, ended: job.Ended, usage: job.Usage}
	switch {
	case job.Status == wire.Succeeded:
		v.status = store.JobSucceeded
		return v
	case t.stopped.Err() != nil:
		v.status, v.cause = store.JobCancelled, context.Cause(t.stopped).Error()
		return v
	case job.Status == wire.Cancelled:
		v.status, v.cause = store.JobCancelled, "it was cancelled on its cluster"
		return v
	case job.Overdue:
		v.cause = whyOverdue(state, o)
		return v
	case job.Status == wire.FailedSetup:
		v.status = store.JobFailedSetup
	}

	// A rank that loses a peer fails with an error of its own.
	hasWorkers := len(o.Attempt.Placement.IPs) > 1
	if loss == nil && (job.Disrupted || hasWorkers) {
		looking, cancel := context.WithTimeout(ctx, finalCheckTimeout)
		defer cancel()
		loss, _ = t.Infra.FindLoss(looking, o) // without an answer, the agent's word stands
	}
	switch released := loss != nil && loss.Outcome.Of(o.ID()) != nil; {
	case job.Disrupted && loss != nil && !released, hasWorkers && loss != nil && !released:
		v.status, v.cause, v.lost = store.JobRecovering, loss.Cause, true
	case job.Disrupted:
		v.status, v.lost = store.JobRecovering, true
	default:
		v = t.heal(ctx, v, job.Finding)
	}
	switch {
	case v.status == store.JobRecovering:
	case slices.ContainsFunc(job.Codes, func(code int) bool { return slices.Contains(state.Rules.FreeCodes, code) }):
		v.status, v.cause = store.JobRecovering, v.cause+", which is in recover_on_exit_codes"
	case state.Restarts < state.Rules.MaxRestarts:
		v.status, v.restart = store.JobRecovering, true
		v.cause += fmt.Sprintf(" (restart %d of %d)", state.Restarts+1, state.Rules.MaxRestarts)
	}
	return v
}

// unlessRevokedForLoss overturns a cancellation that nobody asked for: an earlier
// controller may have revoked the attempt for a lost node, and died before recording that.
func (t *taskRun) unlessRevokedForLoss(ctx context.Context, v outcome) outcome {
	if v.status != store.JobCancelled || t.stopped.Err() != nil || t.state().Status == store.JobCancelling {
		return v
	}
	ctx, cancel := context.WithTimeout(ctx, finalCheckTimeout)
	defer cancel()
	if loss, _ := t.Infra.FindLoss(ctx, t.attemptSpec()); loss != nil && loss.Outcome.Of(t.attemptSpec().ID()) == nil && !loss.HeadGone {
		return outcome{status: store.JobRecovering, cause: loss.Cause, lost: true}
	}
	return v
}
