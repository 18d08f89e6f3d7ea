package jobs

import (
	"context"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

// awaitCleanup waits, for at most the grace, until no job is giving up what it holds.
// Such a job may already read as ended, and no other controller may follow this one.
func (c *Controller) awaitCleanup(ctx context.Context, runs map[int]*jobRun) {
	ctx, cancel := context.WithTimeout(ctx, c.Grace)
	defer cancel()
	open, _ := c.Records.OpenJobs(ctx, c.ServerOwner) // without them, the next controller finds the last cancellations
	for _, entry := range open {
		if r := runs[entry.ID]; r != nil && entry.Cancel != nil {
			r.cancel(*entry.Cancel)
		}
	}
	for waited := true; waited; {
		waited = false
		for _, r := range runs {
			for r.isCleaningUp() {
				waited = true
				if wake.After(ctx, 10*time.Millisecond) != nil {
					return
				}
			}
		}
	}
}

func (r *jobRun) isCleaningUp() bool {
	if r.over.Load() {
		return false
	}
	isAtWork := func(state store.JobTask) bool { return !state.Status.Ended() || !state.KeptUntil().IsZero() }
	return slices.ContainsFunc(r.tasks, (*taskRun).isReleasing) || !slices.ContainsFunc(r.states(), isAtWork)
}

// isReleasing reports whether the task's machines are due to go.
func (t *taskRun) isReleasing() bool {
	state := t.state()
	a := state.Latest()
	if a == nil || !a.Released.IsZero() {
		return t.stopped.Err() != nil && !state.Status.Ended()
	}
	return t.stopped.Err() != nil || !a.Ended.IsZero() && !time.Now().Before(state.KeptUntil())
}
