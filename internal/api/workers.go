package api

import (
	"context"
	"errors"
	"slices"

	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
)

// Workers implements jobs.Submissions.
func (s submissions) Workers(ctx context.Context, pool string) (ready []*store.Cluster, _ error) {
	if _, err := changeable(ctx, s.state, OnService{pool, true}); HasCode(err, NotFound) || HasCode(err, Invalid) {
		return nil, &jobs.RefusedError{Status: store.JobFailedPrechecks, Err: err}
	} else if err != nil {
		return nil, err
	}
	workers, err := s.state.Replicas(ctx, pool)
	if err != nil {
		return nil, err
	}
	for _, worker := range workers {
		if !takesJobs(worker) {
			continue
		}
		if record, err := s.state.Cluster(ctx, worker.Cluster); err == nil {
			ready = append(ready, record)
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
	return ready, nil
}

// IsReady implements jobs.Submissions.
func (s submissions) IsReady(ctx context.Context, pool, cluster string) (bool, error) {
	workers, err := s.state.Replicas(ctx, pool)
	return slices.ContainsFunc(workers, func(worker store.Replica) bool { return worker.Cluster == cluster && takesJobs(worker) }), err
}

func takesJobs(worker store.Replica) bool {
	return worker.Status == store.ReplicaReady && !worker.Dismissed
}

// Load implements serve.World.
func (w serviceWorld) Load(ctx context.Context, pool string) (int, map[int]bool, error) {
	state, err := w.Store(ctx)
	if err != nil {
		return 0, nil, err
	}
	waiting, held, err := state.PoolLoad(ctx, pool)
	if err != nil {
		return 0, nil, err
	}
	workers, err := state.Replicas(ctx, pool)
	busy := map[int]bool{}
	for _, worker := range workers {
		busy[worker.ID] = len(held[worker.Cluster]) > 0
	}
	return waiting, busy, err
}

// checkPool refuses a pool that this server cannot put jobs on.
func (s *Service) checkPool(ctx context.Context, state *store.Store, call Call, name string) error {
	pool, err := changeable(ctx, state, OnService{name, true})
	if err != nil {
		return err
	} else if pool.Keeper != s.realm(call) {
		return errorf(Invalid, "the pool %s is kept by another server; submit through that one", name)
	}
	return call.guardService(pool)
}

// cancelPoolJobs ends the jobs of a pool that is being removed.
func (s *Service) cancelPoolJobs(ctx context.Context, state *store.Store, pool string) error {
	defer s.jobSignals.Asked.Broadcast()
	return state.CancelPoolJobs(ctx, pool)
}
