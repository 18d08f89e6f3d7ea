package jobs

import (
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/store"
)

// AwaitEnd returns a job once it has ended.
func (r Reader) AwaitEnd(ctx context.Context, id int) (*store.ManagedJob, error) {
	for {
		changed := r.Signals.Changed(id).Next()
		job, err := r.Store.Job(ctx, id)
		if err != nil || job.Status().Ended() {
			return job, err
		}
		if err := r.await(ctx, changed); err != nil {
			return nil, err
		}
	}
}

// Describe names jobs in a few words, however many they are.
func Describe(ids store.IDRanges) string {
	const shown = 5
	switch {
	case len(ids) == 1 && ids[0].First == ids[0].Last:
		return fmt.Sprint("job ", ids)
	case len(ids) > shown:
		return fmt.Sprint("jobs ", ids[:shown], " and others")
	}
	return fmt.Sprint("jobs ", ids)
}
