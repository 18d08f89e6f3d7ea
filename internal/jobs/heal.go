package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// An attempt that works for healthyAttempt ends a run of like failures.
	healthyAttempt = time.Hour
	// badNodesLife is how long the queue goes without a look at the bad nodes that others have reported or cleared.
	badNodesLife = time.Second
)

// allowance is how many recoveries a cause gets that use up no restart: among the attempts that are kept, and in a row.
// A program can bring about any of these causes itself, so none is without a bound.
func allowance(cause wire.Cause) (inAll, inARow int) {
	switch cause {
	case wire.BadGPU:
		return 50, 5
	case wire.ReportedBadGPU:
		return 3, 3
	case wire.Hang:
		return 20, 3
	}
	return 0, 0
}

// mayHeal reports whether the open attempt, which has failed for a cause, is within that allowance.
func mayHeal(state store.JobTask, cause wire.Cause, now time.Time) bool {
	inAll, inARow := allowance(cause)
	isInRow := true
	for i, a := range slices.Backward(state.Attempts) {
		isInRow = isInRow && a.Duration(now) < healthyAttempt+state.Rules.HangTimeout
		if i == len(state.Attempts)-1 || a.Healed != cause {
			continue
		}
		inAll--
		if isInRow {
			inARow--
		}
	}
	return inAll > 0 && inARow > 0
}

// heal turns a failure that a faulty GPU or a hang explains into a recovery. Past the allowance it only adds to the cause.
func (t *taskRun) heal(ctx context.Context, v outcome, found *wire.Finding) outcome {
	state := t.state()
	if found == nil || !found.Cause.IsBadNode() && (found.Cause != wire.Hang || state.Rules.HangTimeout == 0) {
		return v
	}
	if !mayHeal(state, found.Cause, time.Now()) {
		v.cause += ". That has happened too often to count as bad luck"
		if found.Cause == wire.ReportedBadGPU {
			t.withdrawReports(ctx)
		}
		return v
	}
	v.status, v.healed = store.JobRecovering, found.Cause
	if !found.Cause.IsBadNode() {
		return v
	}
	marking, cancel := context.WithTimeout(ctx, finalCheckTimeout)
	defer cancel()
	machine, err := t.Infra.MarkBadNode(marking, t.attemptSpec(), *found)
	t.queue.change(func() { t.queue.badNodesRead = time.Time{} })
	if err != nil { // the check of the next attempt's nodes may yet find it
		t.notef(ctx, "Its faulty machine could not be recorded: %v", err)
	} else if machine != "" {
		v.cause += fmt.Sprintf(". %s is now avoided", machine)
	}
	return v
}

// withdrawReports clears the machines that only the job's own output has accused.
func (t *taskRun) withdrawReports(ctx context.Context) {
	reports, _ := t.Records.BadNodes(ctx) // they soon expire anyway
	for _, report := range reports {
		if report.Job == t.job.ID && !report.Confirmed {
			_ = t.Records.ClearBadNode(ctx, report)
		}
	}
}

// readBadNodes brings the queue's copy up to date. If that fails the old copy stays, and a launch still avoids them.
func (q *queue) readBadNodes(ctx context.Context, records Records) {
	q.mu.Lock()
	isDue := time.Since(q.badNodesRead) >= badNodesLife
	if isDue {
		q.badNodesRead = time.Now()
	}
	q.mu.Unlock()
	if !isDue {
		return
	}
	if reports, err := records.BadNodes(ctx); err == nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.badNodes = reports
	}
}

// MarkBadNode implements Infra. A pool's worker is marked along with the machine under it.
func (c Clusters) MarkBadNode(ctx context.Context, o AttemptSpec, found wire.Finding) (string, error) {
	record, err := c.record(ctx, o)
	if err != nil {
		return "", err
	}
	m, err := c.Manager(ctx, o.Job, o.Task)
	if err != nil {
		return "", err
	}
	machine, err := m.MarkBadNode(ctx, record, found, o.Job.ID)
	if o.Job.Pool == "" {
		return machine, err
	}
	report := cluster.ReportOf(record, found, o.Job.ID)
	report.Site, report.Infra, report.Machine = store.WorkerSite(record.ID), "pool "+o.Job.Pool, record.Name
	return record.Name, errors.Join(err, c.Store.AddBadNode(ctx, report))
}
