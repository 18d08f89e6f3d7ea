package jobs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/base/egress"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/webhook"
)

const (
	// A webhook that fails is tried again for noticeRetry, or for throttledRetry while it only asks aloft to slow down.
	noticeRetry    = 2 * time.Minute
	throttledRetry = 15 * time.Minute
	// maxPendingNotices bounds the record of a task that changes its state faster than its webhooks answer. The oldest are dropped.
	maxPendingNotices = 64
)

// queueNotices adds a notice for each webhook that waits for the state that its task has just reached. It runs within an update.
func queueNotices(job *store.ManagedJob) {
	for i := range job.Tasks {
		state := &job.Tasks[i]
		box := &state.Outbox
		tell := func(status store.JobStatus, cause string, wants func(states []string) bool) {
			notice := store.JobNotice{Time: time.Now(), Status: status, Cause: cause}
			if a := state.Latest(); a != nil {
				notice.Attempt, notice.Epoch = a.Number, a.Epoch
			}
			for hook, states := range state.Rules.Notify {
				if wants(states) {
					box.Count++
					notice.Number, notice.Webhook = box.Count, hook
					box.Pending = append(slices.Clone(box.Pending[max(0, len(box.Pending)+1-maxPendingNotices):]), notice)
				}
			}
		}
		if len(state.Rules.Notify) == 0 {
			continue
		}
		danger := state.Course.Danger
		if danger != "" && !box.AtRisk {
			tell(task.NotifyAtRisk, danger, func(states []string) bool { return slices.Contains(states, task.NotifyAtRisk) })
		}
		box.AtRisk = danger != ""
		// A task goes back to PENDING after each launch that finds no room, and is STARTING only once to a webhook.
		if state.Status == box.Status || state.Status == store.JobPending {
			continue
		}
		box.Status = state.Status
		kind, _, _ := strings.Cut(string(state.Status), "_") // FAILED stands for FAILED_SETUP and the like
		forFailure := cancelledByUntoldFailure(job, state)
		tell(state.Status, state.Details, func(states []string) bool {
			return slices.Contains(states, kind) || forFailure && wantsFailures(states)
		})
	}
}

func wantsFailures(states []string) bool { return slices.Contains(states, string(store.JobFailed)) }

// cancelledByUntoldFailure reports whether a task was cancelled for a job that it came after, or for a failed task that tells no webhook.
// Whoever listens only to the last step of a chain would otherwise never hear that the chain has broken.
func cancelledByUntoldFailure(job *store.ManagedJob, state *store.JobTask) bool {
	if state.Status != store.JobCancelled {
		return false
	}
	lostPrerequisite := job.Held && job.Tasks[0].Details != "" // awaitRelease leaves no details if someone cancelled the job
	return lostPrerequisite || slices.ContainsFunc(job.Tasks, func(other store.JobTask) bool {
		return other.Status.Failed() && !other.Rules.Auxiliary && !slices.ContainsFunc(other.Rules.Notify, wantsFailures)
	})
}

// withNotices runs work, and meanwhile sends the job's notices. Work never waits for a webhook, and no webhook waits for another.
// Once work has succeeded, withNotices returns when every notice has been sent or given up.
func (r *jobRun) withNotices(ctx context.Context, work func(context.Context) error) error {
	senders := r.noticeSenders()
	if len(senders) == 0 {
		return work(ctx)
	}
	all, ctx := errgroup.WithContext(ctx)
	for _, part := range append(senders, work) {
		all.Go(func() error { return part(ctx) })
	}
	return all.Wait()
}

func (r *jobRun) noticeSenders() (senders []func(context.Context) error) {
	for _, t := range r.tasks {
		for hook := range t.state().Rules.Notify {
			senders = append(senders, func(ctx context.Context) error { return t.sendNotices(ctx, hook) })
		}
	}
	return senders
}

// sendNotices sends one webhook its notices, in order, until the task has ended. A controller that dies may leave one to be sent again.
func (t *taskRun) sendNotices(ctx context.Context, hook int) error {
	for {
		var next *store.JobNotice
		err := t.await(ctx, func(tasks []store.JobTask) bool {
			state := tasks[t.index]
			if i := slices.IndexFunc(state.Outbox.Pending, func(n store.JobNotice) bool { return n.Webhook == hook }); i >= 0 {
				next = &state.Outbox.Pending[i]
			}
			return next != nil || state.Status.Ended()
		})
		if err != nil || next == nil {
			return err
		}
		var warning string
		err = t.send(ctx, *next)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			warning = fmt.Sprintf("webhook %d of notify was not told of %s: %v", hook+1, next.Status, err)
			t.notef(ctx, "%s", warning)
		}
		err = t.set(ctx, func(state *store.JobTask) {
			state.Outbox.Pending = slices.DeleteFunc(slices.Clone(state.Outbox.Pending), func(n store.JobNotice) bool { return n == *next })
			if state.Warning == "" {
				state.Warning = warning
			}
		})
		if err != nil {
			return err
		}
	}
}

// send posts a notice until that works, or is of no use. An old notice, which a controller that was away has left, gets a few tries.
func (t *taskRun) send(ctx context.Context, notice store.JobNotice) error {
	const fewestTries = 3
	for try := 1; ; try++ {
		err := t.Results.Post(ctx, t.attemptSpec(), notice)
		answer, answered := errors.AsType[*webhook.StatusError](err)
		_, isForbidden := errors.AsType[*egress.RefusedError](err)
		_, isRefused := errors.AsType[*RefusedError](err)
		if err == nil || isForbidden || isRefused || answered && !answer.Temporary() {
			return err
		}
		pause, patience := min(backoff(time.Second).Delay(try), time.Minute), noticeRetry
		if answered && answer.Code == http.StatusTooManyRequests {
			pause, patience = pause+min(answer.RetryAfter, time.Minute), throttledRetry
		}
		if try >= fewestTries && time.Since(notice.Time)+pause > patience {
			return err
		}
		if err := wake.After(ctx, pause); err != nil {
			return err
		}
	}
}
