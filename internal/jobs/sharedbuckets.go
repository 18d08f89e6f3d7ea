package jobs

import (
	"context"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/store"
)

// unsharedBuckets returns the URIs less those in a bucket that an unfinished job of the same submission has used.
// Such a job may be between two clusters, with its checkpoints there. The last of the jobs to end drops the bucket.
func unsharedBuckets(ctx context.Context, state *store.Store, job *store.ManagedJob, uris []string) ([]string, error) {
	others, err := state.Jobs(ctx, store.JobFilter{Submission: job.Submission, Unfinished: true, WithBuckets: true})
	if err != nil || len(others) == 0 {
		return uris, err
	}
	var used []string
	for _, other := range others {
		for _, t := range other.Tasks {
			used = append(used, t.Buckets...)
		}
	}
	buckets, err := state.Buckets(ctx)
	uris = slices.Clone(uris)
	for _, bucket := range buckets {
		inside := func(uri string) bool { return strings.HasPrefix(uri+"/", bucket.URI+"/") }
		if slices.ContainsFunc(used, inside) {
			uris = slices.DeleteFunc(uris, inside)
		}
	}
	return uris, err
}
