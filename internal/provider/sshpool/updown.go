package sshpool

import (
	"context"
	"errors"
	"fmt"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/openssh"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
)

// SetUpPools implements provider.PoolManager.
func (p *Provider) SetUpPools(ctx context.Context, poolName string, file *provider.PoolFile, events event.Sink) error {
	var pools []pool
	var err error
	if file == nil {
		pools, err = p.chosen(poolName)
	} else {
		pools, err = p.importPools(*file, poolName, events)
	}
	for _, pl := range pools {
		var check provider.RegionCheck
		err = errors.Join(err, events.Step("Setting up the node pool "+pl.name, func() error {
			var unusable int
			if check, unusable = p.check(ctx, pl); unusable > 0 {
				return fmt.Errorf("%s: %d of its %d hosts cannot be used; launches leave them out", pl.name, unusable, len(pl.hosts))
			}
			return nil
		}))
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		for _, note := range check.Notes {
			events.Notef("%s", note)
		}
		if check.Problem == "" {
			events.Notef("Launch on it with --infra ssh/%s.", pl.name)
		}
	}
	return err
}

// TakeDownPools implements provider.PoolManager.
func (p *Provider) TakeDownPools(ctx context.Context, poolName string, events event.Sink) error {
	pools, err := p.chosen(poolName)
	for _, pl := range pools {
		err = errors.Join(err, events.Step("Removing aloft from the node pool "+pl.name, func() error {
			return errors.Join(parallel.Map(pl.hosts, func(target openssh.Target) error {
				host, err := sshnode.New(ctx, target, p.env, p.installer)
				if err == nil {
					err = host.Uninstall(ctx)
				}
				return hostReply{target: target}.withHost(err)
			})...)
		}))
	}
	return err
}
