package api

import (
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
)

// StopRequest names clusters to stop. Purge does not apply.
type StopRequest struct {
	OnClusters
	How DownOptions `json:"how,omitzero"`
}

// Stop turns clusters off, all at once, and keeps their disks.
func (s *Service) Stop(ctx context.Context, call Call, req StopRequest, events event.Sink) (None, error) {
	if err := refuseControllers("stop", req.Clusters...); err != nil {
		return None{}, err
	}
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return None{}, err
	}
	return None{}, forEach(req.Clusters, func(name string) error {
		if err := m.Stop(ctx, name, req.How, events); is[*cluster.NotFoundError](err) {
			events.Notef("%s has no machines to stop.", name) // as when this has cancelled its first launch
		} else if err != nil {
			return fmt.Errorf("%s was not stopped: %w", name, err)
		}
		return nil
	})
}

// StartOptions says how to start clusters.
type StartOptions = cluster.Start

// StartRequest names clusters to start.
type StartRequest struct {
	OnClusters
	How StartOptions `json:"how,omitzero"`
}

// Start brings clusters up again, all at once.
func (s *Service) Start(ctx context.Context, call Call, req StartRequest, events event.Sink) (None, error) {
	if err := refuseControllers("start -i", req.Clusters...); err != nil && req.How.Autostop != nil {
		return None{}, err
	}
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return None{}, err
	}
	return None{}, forEach(req.Clusters, func(name string) error {
		err := s.inOrder(ctx, call, name, func(ctx context.Context, check checkFunc) error {
			own := *m
			own.CheckLaunch = check
			return own.Start(ctx, name, req.How, events)
		})
		if err != nil {
			return fmt.Errorf("%s was not started: %w", name, err)
		}
		return nil
	})
}
