package jobs_test

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/testenv/sim"
)

// twin holds memory to the real store. It makes each call on both, and goes by the store's answer. Any difference is a breach.
type twin struct {
	schedule *sim.Schedule
	mu       sync.Mutex
	onDisk   *store.Store
	memory   *memory
}

func askBoth[T any](t *twin, name string, ask func(database) (T, error)) (T, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	got, gotErr := ask(t.memory)
	want, err := ask(t.onDisk)
	if errors.Is(err, context.Canceled) { // the schedule is over
		return want, err
	}
	gotText, _ := json.Marshal(got)
	wantText, _ := json.Marshal(want)
	if !errors.Is(err, gotErr) || string(gotText) != string(wantText) && string(gotText)+string(wantText) != "[]null" {
		t.schedule.Breachf("%s gave %s (%v) in memory, and %s (%v) in the store", name, gotText, gotErr, wantText, err)
	}
	return want, err
}

func (t *twin) tellBoth(name string, tell func(database) error) error {
	_, err := askBoth(t, name, func(d database) (struct{}, error) { return struct{}{}, tell(d) })
	return err
}

func (t *twin) AddJobs(ctx context.Context, j store.ManagedJob, payload []byte, requestID string) error {
	return t.tellBoth("AddJobs", func(d database) error { return d.AddJobs(ctx, j, payload, requestID) })
}

func (t *twin) AddRun(ctx context.Context, schedule *store.ManagedJob, run store.ManagedJob) error {
	runs, err := askBoth(t, "AddRun", func(d database) ([]int, error) {
		own := clone(schedule)
		if err := d.AddRun(ctx, own, run); err != nil {
			return nil, err
		}
		return own.Schedule.Runs, nil
	})
	if err == nil {
		schedule.Schedule.Runs = runs
	}
	return err
}

func (t *twin) SubmittedJobs(ctx context.Context, submission string) ([]int, error) {
	return askBoth(t, "SubmittedJobs", func(d database) ([]int, error) { return d.SubmittedJobs(ctx, submission) })
}

func (t *twin) Job(ctx context.Context, id int) (*store.ManagedJob, error) {
	return askBoth(t, "Job", func(d database) (*store.ManagedJob, error) { return d.Job(ctx, id) })
}

func (t *twin) JobSummariesIn(ctx context.Context, ranges store.IDRanges) ([]store.JobSummary, error) {
	return askBoth(t, "JobSummariesIn", func(d database) ([]store.JobSummary, error) { return d.JobSummariesIn(ctx, ranges) })
}

func (t *twin) OpenJobs(ctx context.Context, serverOwner string) ([]store.OpenJob, error) {
	return askBoth(t, "OpenJobs", func(d database) ([]store.OpenJob, error) { return d.OpenJobs(ctx, serverOwner) })
}

func (t *twin) ClaimJob(ctx context.Context, id int) (*store.ManagedJob, error) {
	return askBoth(t, "ClaimJob", func(d database) (*store.ManagedJob, error) { return d.ClaimJob(ctx, id) })
}

func (t *twin) SaveJob(ctx context.Context, j *store.ManagedJob, epoch int) error {
	return t.tellBoth("SaveJob", func(d database) error { return d.SaveJob(ctx, j, epoch) })
}

func (t *twin) CheckJob(ctx context.Context, id, epoch int) error {
	return t.tellBoth("CheckJob", func(d database) error { return d.CheckJob(ctx, id, epoch) })
}

func (t *twin) CancelJob(ctx context.Context, id int, how store.Cancellation) error {
	return t.tellBoth("CancelJob", func(d database) error { return d.CancelJob(ctx, id, how) })
}

func (t *twin) AppendLog(ctx context.Context, id store.LogID, chunk store.Chunk) error {
	return t.tellBoth("AppendLog", func(d database) error { return d.AppendLog(ctx, id, chunk) })
}

func (t *twin) LogSize(ctx context.Context, id store.LogID) (int64, error) {
	return askBoth(t, "LogSize", func(d database) (int64, error) { return d.LogSize(ctx, id) })
}

func (t *twin) AddSighting(ctx context.Context, owner string, seen store.Sighting) error {
	return t.tellBoth("AddSighting", func(d database) error { return d.AddSighting(ctx, owner, seen) })
}

func (t *twin) Sightings(ctx context.Context, owner string, since time.Time) ([]store.Sighting, error) {
	return askBoth(t, "Sightings", func(d database) ([]store.Sighting, error) { return d.Sightings(ctx, owner, since) })
}
