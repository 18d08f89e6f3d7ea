// Package managed holds clusters for a controller. The attempts of managed jobs, the replicas of services and the workers of pools
// are all provisioned, watched, fenced and released through it.
package managed

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// Clusters is the clusters of one owner.
type Clusters struct {
	// Manager finds no cluster of another owner's.
	Manager *cluster.Manager
	owner   Owner
}

// New returns an owner's clusters. Before a cluster is created or removed, fence must pass. It fails once another controller
// has taken the owner over.
func New(m *cluster.Manager, owner Owner, fence func(context.Context) error) Clusters {
	own := *m
	own.Fence = fence
	own.KeepBuckets = owner.kind == job // the job's next attempt needs them
	own.Guard = func(found *store.Cluster) error {
		if found.ManagedBy != owner.String() {
			return &cluster.NotFoundError{Name: found.Name}
		}
		return nil
	}
	return Clusters{&own, owner}
}

// Provisioned is a cluster that has its task's files, and has run nothing.
type Provisioned struct {
	Cluster *store.Cluster
	// TimerErr says why the cluster will not end itself, or why it will lose its job's outcome, if its controller goes away.
	// That fails nothing, since nodes cannot everywhere be given the right to end themselves.
	TimerErr error
	// LeftQueue is when its nodes were up, if it has waited in its provider's queue.
	LeftQueue time.Time
}

// Provision creates a cluster and stages its task. The cluster ends itself after orphanMinutes without a controller, unless that is 0.
//
// If Provision fails, it leaves no cluster. The exception is a cluster that waits in its provider's queue when ctx ends:
// the next Provision takes that up in its place, and Release removes it.
func (c Clusters) Provision(ctx context.Context, l cluster.Launch, orphanMinutes int, events event.Sink) (made Provisioned, err error) {
	l.ManagedBy = c.owner.String()
	var hasWaited atomic.Bool
	queued := l.Queued
	l.Queued = func() {
		hasWaited.Store(true)
		if queued != nil {
			queued()
		}
	}
	err = c.Manager.WithSteps(ctx, l, events, func(ctx context.Context, steps *cluster.Steps) error {
		made.Cluster = steps.Cluster
		wasQueued := cluster.IsQueued(steps.Cluster)
		if err := steps.Provision(ctx); err != nil {
			return err
		} else if wasQueued || hasWaited.Load() {
			made.LeftQueue = time.Now()
		}
		made.TimerErr = c.setTimer(ctx, steps.Cluster, orphanMinutes)
		return steps.Stage(ctx)
	})
	if err != nil && made.Cluster != nil && made.Cluster.EverUp { // it has no files, and must not be paid for while its owner waits
		err = errors.Join(err, c.Release(context.WithoutCancel(ctx), l.Name, cluster.Down{}, events))
	}
	return made, err
}

// setTimer has a cluster end itself once nothing has held it for some minutes. Only a replica does so in the middle of its job.
func (c Clusters) setTimer(ctx context.Context, record *store.Cluster, minutes int) error {
	switch {
	case minutes == 0:
		return nil
	case c.owner.kind == service:
		return c.Manager.RemoveUnlessHeld(ctx, record, minutes)
	}
	return c.Manager.ReleaseWhenIdle(ctx, record, minutes)
}

// EnsureOrphanTimer sets the timer of a cluster that an earlier controller left without one.
func (c Clusters) EnsureOrphanTimer(ctx context.Context, name string, orphanMinutes int) error {
	record, err := c.Manager.Get(ctx, name)
	if err != nil || record.Request.Autostop != nil || orphanMinutes == 0 {
		return err
	}
	if err := c.Manager.UpgradeAgents(ctx, record, nil); err != nil {
		return err
	}
	return c.setTimer(ctx, record, orphanMinutes)
}

// FindLoss asks the provider once whether a cluster has lost a node. It returns nil if all are well, and an error if it could not ask.
// seenRunning is when the cluster's job was last known to run.
func (c Clusters) FindLoss(ctx context.Context, name string, seenRunning time.Time) (*provider.Loss, error) {
	record, err := c.Manager.Get(ctx, name)
	if _, gone := errors.AsType[*cluster.NotFoundError](err); gone {
		return &provider.Loss{Cause: "its cluster " + name + " was taken down", HeadGone: true}, nil
	} else if err != nil {
		return nil, err
	}
	loss, err := c.Manager.FindLoss(ctx, record, seenRunning)
	if loss != nil || err != nil || c.owner.kind != service {
		return loss, err
	}
	// A node that may yet come back counts as lost too: unlike a job, a replica does no harm by running twice.
	p, err := c.Manager.Provider(record.Offer.Provider)
	if err != nil {
		return nil, err
	}
	inventory, err := p.Inspect(ctx, record.Ref())
	for _, n := range inventory.Nodes {
		if n.Problem != "" {
			return &provider.Loss{Cause: wire.NodeName(n.Index) + ": " + n.Problem}, nil
		}
	}
	return nil, err
}

// Release removes the owner's cluster with a name, and succeeds once the provider confirms that there is none.
// It takes the name's lease even if there is no record, which ends a launch that has yet to write one.
func (c Clusters) Release(ctx context.Context, name string, how cluster.Down, events event.Sink) error {
	if found, err := c.Manager.Store.Cluster(ctx, name); err == nil && found.ManagedBy != c.owner.String() {
		return nil // taking the lease would end that cluster's launch
	}
	return c.Manager.Down(ctx, name, how, events)
}
