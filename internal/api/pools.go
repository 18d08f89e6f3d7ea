package api

import (
	"context"
	"errors"

	"github.com/aloft-run/aloft/internal/event"
	"github.com/aloft-run/aloft/internal/provider"
)

// PoolFile is a file in the form of ssh_node_pools.yaml.
type PoolFile = provider.PoolFile

// SetUpPools installs aloft on the hosts of a node pool, or for "" of all. File may be nil.
func (s *Service) SetUpPools(ctx context.Context, call Call, pool string, file *PoolFile, events event.Sink) error {
	keeper, err := s.poolKeeper(ctx, call)
	if err != nil {
		return err
	}
	return keeper.SetUpPools(ctx, pool, file, events)
}

// TakeDownPools removes aloft from the hosts of a node pool, or for "" of all.
func (s *Service) TakeDownPools(ctx context.Context, call Call, pool string, events event.Sink) error {
	keeper, err := s.poolKeeper(ctx, call)
	if err != nil {
		return err
	}
	return keeper.TakeDownPools(ctx, pool, events)
}

func (s *Service) poolKeeper(ctx context.Context, call Call) (provider.PoolKeeper, error) {
	m, err := s.manager(ctx, call)
	if err != nil {
		return nil, err
	}
	for _, p := range m.Providers {
		if keeper, ok := p.(provider.PoolKeeper); ok {
			return keeper, nil
		}
	}
	return nil, errors.New("this build of aloft has no node pools")
}
