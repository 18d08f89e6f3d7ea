package jobs_test

import (
	"context"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
)

// slowClaims never finishes claiming one job.
type slowClaims struct {
	jobs.Records
	stuck int
}

func (s slowClaims) ClaimJob(ctx context.Context, id int) (*store.ManagedJob, error) {
	if id == s.stuck {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return s.Records.ClaimJob(ctx, id)
}

func TestAStopDoesNotWaitForAJobThatNothingDrives(t *testing.T) {
	onABench(t, 4, func(b *bench) {
		first := b.add(2, 1, nil)
		if err := b.state.CancelJob(b.life, first, store.Cancellation{}); err != nil {
			t.Fatal(err)
		}
		controller := b.controller("")
		controller.Records, controller.Grace = slowClaims{controller.Records, first + 1}, time.Hour
		ctx, stop := context.WithCancel(b.life)
		defer stop()
		time.AfterFunc(time.Minute, stop)
		began := time.Now()
		if err := controller.Run(ctx); err != nil || time.Since(began) > 2*time.Minute {
			t.Errorf("it was stopped after a minute, and returned %v after %s", err, time.Since(began))
		}
	})
}
