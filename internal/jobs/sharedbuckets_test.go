package jobs

import (
	"errors"
	"slices"
	"testing"

	"github.com/aloft-run/aloft/internal/store"
)

func TestABucketOutlivesEveryJobOfASweepThatHasUsedIt(t *testing.T) {
	ctx := t.Context()
	state, err := store.Open(ctx, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer state.Close()
	job := func(status store.JobStatus, buckets ...string) store.ManagedJob {
		return store.ManagedJob{Submission: "s", Tasks: []store.JobTask{{Status: status, Buckets: buckets}}}
	}
	ended := job(store.JobSucceeded, "s3://shared/run-1", "s3://own", "s3://spent")
	sweep := []store.ManagedJob{
		ended, job(store.JobRecovering, "s3://shared/run-2"), job(store.JobFailed, "s3://spent"), job(store.JobPending),
	}
	err = state.AddSubmission(ctx, sweep, nil, "", "")
	for _, uri := range []string{"s3://shared", "s3://own", "s3://spent"} {
		err = errors.Join(err, state.SaveBucket(ctx, store.Bucket{URI: uri}))
	}
	if err != nil {
		t.Fatal(err)
	}
	if got, err := unsharedBuckets(ctx, state, &ended, ended.Tasks[0].Buckets); !slices.Equal(got, []string{"s3://own", "s3://spent"}) {
		t.Errorf("the buckets to drop are %v: %v", got, err)
	}
}
