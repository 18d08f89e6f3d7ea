package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/store"
)

var notInName = regexp.MustCompile(`^[^a-zA-Z]+|[^-_.a-zA-Z0-9]+`)

// clusterNames lists the clusters that a call is about, and then the names that a new one may have been given.
func (c Clusters) clusterNames(ctx context.Context, o AttemptSpec) (names []string, _ error) {
	if o.Cluster != "" {
		return []string{o.Cluster}, nil
	}
	own, err := c.clustersOf(ctx, o)
	for _, record := range own {
		names = append(names, record.Name)
	}
	for n := 0; err == nil && (n <= len(o.Attempt.Queues) || len(names) == 0); n++ {
		if name := c.clusterName(ctx, o, n); !slices.Contains(o.Spare, name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, err
}

// clusterName is TASK-JOBID, unless that is another's. A task that has several clusters at once tells them apart by n.
func (c Clusters) clusterName(ctx context.Context, o AttemptSpec, n int) string {
	name := fmt.Sprintf("%.25s-%d", cmp.Or(notInName.ReplaceAllString(o.Job.Tasks[o.Task].Name, ""), "task"), o.Job.ID)
	if o.Job.Group {
		name += fmt.Sprintf("-%d", o.Task)
	}
	suffix := ""
	if n > 0 {
		suffix = fmt.Sprintf("-q%d", n+1)
	}
	found, err := c.Store.Cluster(ctx, name+suffix)
	isOwn := err == nil && found.ManagedBy == o.owner().String()
	if isOwn || errors.Is(err, store.ErrNotFound) && cluster.CheckName(name) == nil {
		return name + suffix
	}
	return fmt.Sprintf("job-%d-%d-%.6s%s", o.Job.ID, o.Task, o.Job.Submission, suffix)
}
