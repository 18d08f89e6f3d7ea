package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/managed"
	"github.com/aloft-run/aloft/internal/serve"
	"github.com/aloft-run/aloft/internal/store"
)

// ClearLeftovers removes what failover could not. Nobody refreshes the cluster of a job or a replica, which may live for weeks.
func (s *Service) ClearLeftovers(ctx context.Context, events event.Sink) error {
	state, err := s.Store(ctx)
	if err != nil {
		return err
	}
	records, err := state.ClustersWithTried(ctx)
	for _, c := range records {
		m, failure := s.launchersManager(ctx, state, c)
		if failure == nil {
			failure = m.ClearTried(ctx, c, events)
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("clearing what %s has left: %w", c.Name, failure))
		}
	}
	return err
}

// launchersManager has the accounts with which a cluster was launched, as far as they are kept. A job's may not be the server's own.
func (s *Service) launchersManager(ctx context.Context, state *store.Store, c *store.Cluster) (*cluster.Manager, error) {
	admitter, owner := s.Admitter, auth.Caller{ID: c.OwnerID, Name: c.OwnerName}
	if id, task, ok := c.Job(); ok {
		job, err := state.Job(ctx, id)
		if err != nil {
			return nil, err
		}
		return jobs.StoredSubmissions{Admitter: admitter, Store: state}.Manager(ctx, job, task)
	}
	if service, ok := managed.ServiceOf(c); ok {
		version, err := versionOn(ctx, state, service, c.Name)
		if err != nil {
			return nil, err
		}
		call, err := admitter.Accounts.RestoreCaller(ctx, version.Caller)
		return admitter.CleanupManager(ctx, owner, c.Workspace, call, err)
	}
	return admitter.Manager(ctx, admitter.SystemCall(owner, c.Workspace))
}

// versionOn returns the version of a service that one of its clusters runs.
func versionOn(ctx context.Context, state *store.Store, service, clusterName string) (*serve.Version, error) {
	replicas, err := state.Replicas(ctx, service)
	at := slices.IndexFunc(replicas, func(r store.Replica) bool { return r.Cluster == clusterName })
	if err != nil || at < 0 {
		return nil, cmp.Or(err, store.ErrNotFound)
	}
	versions, err := state.ServiceVersions(ctx, service, replicas[at].Version-1)
	if err != nil || len(versions) == 0 {
		return nil, cmp.Or(err, store.ErrNotFound)
	}
	return serve.ReadVersion(versions[0])
}
