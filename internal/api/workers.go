package api

import (
	"context"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/store"
)

// checkPool refuses a pool that this server cannot put jobs on.
func (s *Service) checkPool(ctx context.Context, state *store.Store, call Call, name string) error {
	pool, err := findOpenService(ctx, state, OnService{name, true})
	if err != nil {
		return err
	} else if pool.ServerOwner != s.serverOwner(call) {
		return errcode.Errorf(errcode.Invalid, "the pool %s is kept by another server; submit through that one", name)
	}
	return call.MayUseService(pool)
}

// cancelPoolJobs ends the jobs of a pool that is being removed.
func (s *Service) cancelPoolJobs(ctx context.Context, state *store.Store, pool string) error {
	defer s.JobSignals.Asked.Broadcast()
	return state.CancelPoolJobs(ctx, pool)
}
