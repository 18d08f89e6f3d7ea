package jobs

import (
	"context"
	"time"

	"github.com/aloft-run/aloft/internal/deadline"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// readProgress records what the job has reported, and tells its node how long the budget lasts. Only the store can make it fail.
func (t *taskRun) readProgress(ctx, watching context.Context) error {
	state, o, head := t.state(), t.attemptSpec(), t.followed.Load()
	if head == nil || o.Attempt.NodeJobID == 0 {
		return nil
	}
	asking, cancel := context.WithTimeout(watching, finalCheckTimeout)
	defer cancel()
	read, err := (*head).ReadProgress(asking, wire.ProgressRequest{ID: o.Attempt.NodeJobID, FundedFor: o.fundedFor()})
	if err != nil {
		return nil // the watch finds out whether the node is lost
	}
	return t.noteProgress(ctx, state, read)
}

func (t *taskRun) noteProgress(ctx context.Context, state store.JobTask, read wire.Progress) error {
	if read.RunningFor == 0 {
		return nil
	}
	now, progress, where := time.Now(), state.Course.Progress, *state.Latest().Placement
	if progress.At.IsZero() {
		began := now.Add(-read.RunningFor)
		progress.Begin(began)
		where.Purchase.Startup = max(time.Second, began.Sub(where.Since))
		t.see(ctx, where.Purchase.Key, store.Started, where.Purchase.Startup)
	}
	report, warning := deadline.ParseReport(read.Lines), state.Warning
	progress.Note(report, now.Add(-read.Age))
	progress.Ran(state.Rules.Duration, now)
	if report.Unread != "" { // the line is not shown, as it might hold a secret
		warning = "a line of $" + wire.ProgressVariable + " is no report; write lines such as `progress 0.42` and `checkpoint 400/1000`"
	}
	if progress == state.Course.Progress && warning == state.Warning {
		return nil
	}
	err := t.set(ctx, func(state *store.JobTask) {
		state.Course.Progress, state.Latest().Placement, state.Warning = progress, &where, warning
	})
	if err != nil {
		return unsavedError{err}
	}
	return nil
}

// learnFromEnd takes the last reports of an attempt that has ended, and notes a preemption.
func (t *taskRun) learnFromEnd(ctx context.Context, v outcome) error {
	state := t.state()
	a := state.Latest()
	if !state.Rules.HasDeadline() {
		return nil
	} else if v.lost && a.Placement.Purchase.Kind == deadline.Spot {
		t.see(ctx, a.Placement.Purchase.Key, deadline.Lost, 0)
	}
	var read wire.Progress
	// A job that ended while its controller was away has not been running since.
	if !v.lost && a.NodeJobID != 0 && (state.Course.Progress.Reports || time.Since(v.ended) < progressEvery) {
		asking, cancel := context.WithTimeout(ctx, finalCheckTimeout)
		defer cancel()
		_ = t.onHead(asking, func(head Head) (err error) { // without an answer, less is taken to be saved
			read, err = head.ReadProgress(asking, wire.ProgressRequest{ID: a.NodeJobID})
			return err
		})
	}
	return t.noteProgress(ctx, state, read)
}
