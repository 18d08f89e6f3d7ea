package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// lastLookWait bounds what the end of a cluster waits to learn how its GPUs were used.
const lastLookWait = 2 * time.Second

// Measure asks a running cluster what its nodes are doing, and records the answer. If it gets none, it records that.
func (m *Manager) Measure(ctx context.Context, c *store.Cluster, req wire.MeasureRequest) (store.Activity, []wire.NodeMetrics, error) {
	var nodes []wire.NodeMetrics
	err := m.onHead(ctx, c, func(head node.Client) (err error) {
		nodes, err = head.Measure(ctx, req)
		return err
	})
	activity := activityOf(nodes)
	if err != nil {
		activity.Problem = err.Error()
	}
	if err != nil && errors.Is(ctx.Err(), context.Canceled) { // the caller has left, which says nothing about the cluster
		return activity, nodes, err
	}
	kept := slices.Clone(nodes)
	for i := range kept {
		kept[i].History, kept[i].LastMinute = nil, nil
	}
	_ = m.Store.SaveReading(context.WithoutCancel(ctx), c, activity, kept) // without it, the next look only asks again
	return activity, nodes, err
}

// measureAtEnd brings the cluster's idle GPU time up to date, for the cost report.
func (m *Manager) measureAtEnd(ctx context.Context, c *store.Cluster) {
	if c.Status == store.Up && HasGPUs(c) {
		ctx, cancel := context.WithTimeout(ctx, lastLookWait)
		defer cancel()
		_, _, _ = m.Measure(ctx, c, wire.MeasureRequest{}) // the report says how much was measured
	}
}

// workTally adds up the nodes of a cluster, or the ranks of a job.
type workTally struct {
	use          wire.Mean
	idle, silent []time.Duration
	stalled      time.Duration
}

func (t *workTally) work() store.Work {
	work := store.Work{GPUUse: t.use.Value(), StalledFor: t.stalled}
	if len(t.idle) > 0 {
		work.GPUsIdleFor = slices.Min(t.idle)
	}
	if len(t.silent) > 0 {
		work.SilentFor = new(slices.Min(t.silent))
	}
	return work
}

func activityOf(nodes []wire.NodeMetrics) store.Activity {
	activity := store.Activity{Taken: time.Now(), Jobs: map[int]store.Work{}}
	var whole workTally
	jobs := map[int]*workTally{}
	for _, n := range nodes {
		if activity.Problem == "" && n.GPUProblem != "" {
			activity.Problem = fmt.Sprintf("the GPUs of %s cannot be read: %s", wire.NodeName(n.Node), n.GPUProblem)
		}
		activity.Problem = cmp.Or(activity.Problem, n.Problem)
		lately := cmp.Or(n.LastMinute, &wire.Sample{})
		for _, gpu := range lately.GPUs {
			whole.use.Add(gpu.Use, 1)
		}
		whole.idle = append(whole.idle, n.GPUsIdleFor)
		for _, step := range n.Steps {
			job := cmp.Or(jobs[step.ID.Job], &workTally{})
			jobs[step.ID.Job] = job
			job.stalled, whole.stalled = step.StalledFor, max(whole.stalled, step.StalledFor)
			whole.silent = append(whole.silent, step.SilentFor)
			job.silent, job.idle = append(job.silent, step.SilentFor), append(job.idle, step.GPUsIdleFor)
			if i := slices.IndexFunc(lately.Jobs, func(j wire.JobSample) bool { return j.Job == step.ID.Job }); i >= 0 {
				job.use.Add(lately.Jobs[i].GPUUse, 1)
			}
		}
	}
	activity.Work = whole.work()
	for id, job := range jobs {
		activity.Jobs[id] = job.work()
	}
	return activity
}
