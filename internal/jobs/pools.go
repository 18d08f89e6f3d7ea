package jobs

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/pools"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/scheduler"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	// avoidWorkerFor keeps jobs off a worker that has just lost one, until its pool has noticed.
	avoidWorkerFor = 30 * time.Second
	// avoidLeavingWorkerFor keeps them off one that is being removed, until the queue has seen that.
	avoidLeavingWorkerFor = 2 * time.Second
)

func poolSite(name string) string { return "pool " + name }

func amountOfShare(share store.WorkerFraction) scheduler.Amount {
	return scheduler.Amount{scheduler.GPUs: share.Devices, scheduler.CPUs: share.CPUs, scheduler.MemoryGB: share.Memory}
}

// poolWays returns the one way of a job on a pool. To the scheduler each worker is a machine of size 1.
func (t *taskRun) poolWays(ctx context.Context) ([]Way, error) {
	fit, err := t.Infra.Needs(ctx, t.attemptSpec())
	if err != nil {
		return nil, err
	}
	infra, pool := t.Infra, t.job.Pool
	list := func(ctx context.Context) (machines []provider.Machine, _ error) {
		workers, err := infra.Workers(ctx, pool)
		for _, w := range workers {
			machines = append(machines, provider.Machine{Name: w.ClusterID, Size: provider.Size{GPUs: 1, CPUs: 1, MemoryGB: 1}, Details: w})
		}
		return machines, err
	}
	takes := func(machine provider.Machine) (scheduler.Amount, bool) {
		worker, _ := machine.Details.(Worker)
		share, fits := fit(worker)
		return amountOfShare(share), fits
	}
	return []Way{{Key: t.job.Submission, Site: &Site{Key: poolSite(pool), List: list}, Parts: []Part{{Nodes: 1, Takes: takes}}}}, nil
}

// takeWorker waits for room on a worker of the job's pool, until seeking ends.
func (t *taskRun) takeWorker(ctx, seeking context.Context) (store.Placement, error) {
	granted, err := t.awaitTurn(ctx, seeking, func() ([]Way, time.Time, error) {
		ways, err := t.ways.get(seeking, t.waysKey(), func() ([]Way, error) { return t.poolWays(seeking) })
		return ways, time.Time{}, err
	})
	if err != nil {
		return store.Placement{}, err
	}
	where, takes := granted.worker.Placement, granted.nodes[0].takes
	where.Since, where.GPUs, where.Accelerator = time.Now(), 0, ""
	where.Share = store.WorkerFraction{CPUs: takes[scheduler.CPUs], Memory: takes[scheduler.MemoryGB], Devices: takes[scheduler.GPUs]}
	return where, nil
}

// Workers implements Infra.
func (c Clusters) Workers(ctx context.Context, pool string) ([]Worker, error) {
	records, err := pools.Ready(ctx, c.Store, pool)
	if errors.Is(err, pools.ErrUnavailable) {
		return nil, refused(err)
	} else if err == nil {
		records, err = pools.WithoutFaulty(ctx, c.Store, pool, records)
	}
	workers := make([]Worker, len(records))
	for i, record := range records {
		place := record.Offer.Place
		workers[i] = Worker{placementOf(record, strings.TrimSuffix(place.Provider+"/"+place.Region, "/")), record}
	}
	return workers, err
}

// IsReady implements Infra.
func (c Clusters) IsReady(ctx context.Context, pool, cluster string) (bool, error) {
	return pools.IsReady(ctx, c.Store, pool, cluster)
}

// Needs implements Infra.
func (c Clusters) Needs(ctx context.Context, o AttemptSpec) (Fit, error) {
	t, err := c.Task(ctx, o.Job, o.Task)
	if err != nil {
		return nil, err
	}
	wants := WithoutControllerFields(&task.Task{NumNodes: t.NumNodes, Resources: t.Resources})
	return func(w Worker) (store.WorkerFraction, bool) { return pools.ShareOf(wants, w.Cluster) }, nil
}
