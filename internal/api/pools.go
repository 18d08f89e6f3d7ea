package api

import (
	"context"
	"errors"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
)

// PoolFile is a file in the form of ssh_node_pools.yaml.
type PoolFile = provider.PoolFile

// PoolsRequest names a node pool, or none for all.
type PoolsRequest struct {
	Pool string `json:"pool,omitempty"`
	// File has pools to add first.
	File *PoolFile `json:"file,omitempty"`
}

// SetUpPools installs aloft on the hosts of node pools.
func (s *Service) SetUpPools(ctx context.Context, call Call, req PoolsRequest, events event.Sink) (None, error) {
	keeper, err := s.poolProvider(ctx, call)
	if err != nil {
		return None{}, err
	}
	return None{}, keeper.SetUpPools(ctx, req.Pool, req.File, events)
}

// TakeDownPools removes aloft from the hosts of node pools.
func (s *Service) TakeDownPools(ctx context.Context, call Call, req PoolsRequest, events event.Sink) (None, error) {
	keeper, err := s.poolProvider(ctx, call)
	if err != nil {
		return None{}, err
	}
	return None{}, keeper.TakeDownPools(ctx, req.Pool, events)
}

func (s *Service) poolProvider(ctx context.Context, call Call) (provider.PoolManager, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	for _, p := range m.Providers {
		if keeper, ok := p.(provider.PoolManager); ok {
			return keeper, nil
		}
	}
	return nil, errors.New("this build of aloft has no node pools")
}
