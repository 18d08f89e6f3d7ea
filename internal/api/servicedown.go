package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

// DownServicesRequest names services, or pools, to remove.
type DownServicesRequest struct {
	Names []string `json:"names"`
	Pool  bool     `json:"pool,omitempty"`
	// Purge forgets the clusters that cannot be removed.
	Purge bool `json:"purge,omitempty"`
	// Replica, if set, removes only that replica of the one that is named.
	Replica int `json:"replica,omitempty"`
}

// Targets implements Targeted.
func (r DownServicesRequest) Targets() []auth.Target { return targets(auth.ServiceKind, r.Names...) }

// DownServices returns once they are gone, or a cluster of one has resisted removal. The controller keeps trying either way.
func (s *Service) DownServices(ctx context.Context, _ Call, req DownServicesRequest, events event.Sink) (None, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return None{}, err
	}
	return None{}, forEach(req.Names, func(name string) error {
		which, step := OnService{name, req.Pool}, "Terminating "+name
		if _, err := findService(ctx, state, which); errcode.Is(err, errcode.NotFound) {
			return nil // as when this is run again
		}
		if req.Pool && req.Replica == 0 {
			if err := s.cancelPoolJobs(ctx, state, name); err != nil {
				return err
			}
		}
		var err error
		if req.Replica == 0 {
			err = state.CloseService(ctx, name, req.Purge)
		} else {
			step, err = fmt.Sprintf("Terminating replica %d of %s", req.Replica, name), state.RequestReplicaRemoval(ctx, name, req.Replica)
		}
		if errors.Is(err, store.ErrNotFound) {
			return errcode.Errorf(errcode.NotFound, "%s has no replica %d", name, req.Replica)
		} else if err != nil {
			return err
		}
		s.ServicesChanged.Broadcast()
		return events.Step(step, func() error { return awaitRemoval(ctx, state, name, req) })
	})
}

func awaitRemoval(ctx context.Context, state *store.Store, name string, req DownServicesRequest) error {
	const limit = 40 * time.Minute
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("%s is still being removed after %s", name, limit))
	defer cancel()
	for start := time.Now(); ; {
		replicas, err := state.Replicas(ctx, name)
		if _, lookErr := state.Service(ctx, name); errors.Is(lookErr, store.ErrNotFound) {
			return nil
		} else if err = errors.Join(err, lookErr); err != nil {
			return err
		}
		replicas = slices.DeleteFunc(replicas, func(r store.Replica) bool { return req.Replica != 0 && r.ID != req.Replica })
		if req.Replica != 0 && len(replicas) == 0 {
			return nil
		}
		for _, r := range replicas {
			if r.CleanupError != "" && !req.Purge && time.Since(start) > takenUpWithin {
				return fmt.Errorf("the cluster %s was not removed, and is being tried again; --purge forgets it: %s", r.Cluster, r.CleanupError)
			}
		}
		if err := wake.After(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}
