package pools

import (
	"context"
	"slices"

	"github.com/aloft-run/aloft/internal/store"
)

// WithoutFaulty leaves out the workers on which a job has met a faulty GPU. It has the pool replace those that no job holds any more.
func WithoutFaulty(ctx context.Context, state *store.Store, pool string, ready []*store.Cluster) ([]*store.Cluster, error) {
	reports, err := state.BadNodes(ctx)
	if err != nil {
		return nil, err
	}
	var faulty []string
	ready = slices.DeleteFunc(ready, func(c *store.Cluster) bool {
		names := reports.AvoidedBy(c.OwnerID, store.WorkerSite(c.ID))
		faulty = append(faulty, names...)
		return len(names) > 0
	})
	if len(faulty) == 0 {
		return ready, nil
	}
	_, held, err := state.PoolLoad(ctx, pool)
	if err != nil {
		return nil, err
	}
	workers, err := state.Replicas(ctx, pool)
	for _, worker := range workers {
		if err == nil && slices.Contains(faulty, worker.Cluster) && len(held[worker.Cluster]) == 0 {
			err = state.RequestReplicaRemoval(ctx, pool, worker.ID)
		}
	}
	return ready, err
}
