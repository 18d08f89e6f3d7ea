// Package pools is what a pool's two controllers know of each other: serve keeps the workers, and jobs places jobs on them.
package pools

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// ErrUnavailable means that a pool does not exist, or is being removed.
var ErrUnavailable = errors.New("the pool cannot take jobs")

// Ready lists the clusters of a pool's workers that take jobs.
func Ready(ctx context.Context, state *store.Store, name string) (ready []*store.Cluster, _ error) {
	pool, err := state.Service(ctx, name)
	switch {
	case errors.Is(err, store.ErrNotFound), err == nil && !pool.Pool:
		return nil, fmt.Errorf("%w: there is no pool %q", ErrUnavailable, name)
	case err != nil:
		return nil, err
	case pool.Closing:
		return nil, fmt.Errorf("%w: %s is being removed", ErrUnavailable, name)
	}
	workers, err := state.Replicas(ctx, name)
	if err != nil {
		return nil, err
	}
	for _, worker := range workers {
		if !takesJobs(worker) {
			continue
		}
		if record, err := state.Cluster(ctx, worker.Cluster); err == nil {
			ready = append(ready, record)
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
	return ready, nil
}

// IsReady reports whether the worker with a cluster still takes jobs.
func IsReady(ctx context.Context, state *store.Store, pool, cluster string) (bool, error) {
	workers, err := state.Replicas(ctx, pool)
	return slices.ContainsFunc(workers, func(worker store.Replica) bool { return worker.Cluster == cluster && takesJobs(worker) }), err
}

func takesJobs(worker store.Replica) bool {
	return worker.Status == store.ReplicaReady && !worker.RemovalRequested
}

// Load returns how many jobs wait for a pool, and the IDs of the workers that have jobs.
func Load(ctx context.Context, state *store.Store, pool string) (waiting int, busy map[int]bool, _ error) {
	waiting, held, err := state.PoolLoad(ctx, pool)
	if err != nil {
		return 0, nil, err
	}
	workers, err := state.Replicas(ctx, pool)
	busy = map[int]bool{}
	for _, worker := range workers {
		busy[worker.ID] = len(held[worker.Cluster]) > 0
	}
	return waiting, busy, err
}

// ShareOf is how much of a worker a task takes. One that states no size takes it all.
func ShareOf(t *task.Task, worker *store.Cluster) (store.WorkerFraction, bool) {
	r, err := cluster.Fit(worker, t)
	has := worker.Offer
	if r.MemoryGB.PerCPU {
		r.MemoryGB.Value *= r.CPUs.Value
	}
	switch {
	case err != nil, r.CPUs.Value > has.CPUs, r.MemoryGB.Value > has.MemoryGB:
		return store.WorkerFraction{}, false
	case r.CPUs.Value+r.MemoryGB.Value+r.Accelerator.Count == 0, worker.Request.NumNodes > 1:
		return store.WorkerFraction{CPUs: 1, Memory: 1, Devices: 1}, true
	}
	const rounding = 1e-9
	const leastCPUs = 0.5 // what a node's queue counts for any job
	part := func(wanted, all float64) float64 { return min(1, wanted/max(all, rounding)) }
	return store.WorkerFraction{
		CPUs: part(max(r.CPUs.Value, leastCPUs), has.CPUs), Memory: part(r.MemoryGB.Value, has.MemoryGB),
		Devices: part(r.Accelerator.Count, has.Accelerator.Count),
	}, true
}
