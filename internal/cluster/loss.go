package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// A provider that offers no watch is asked about a loss at these intervals, which double.
const (
	firstLossPoll = 250 * time.Millisecond
	lastLossPoll  = 30 * time.Second
)

// FindLoss asks the provider once whether a cluster has lost a node, or is losing one. If its job was last seen running so long ago
// that ReleaseWhenIdle may have stopped the machines, they are not lost: FindLoss starts them, so that their head can be asked.
func (m *Manager) FindLoss(ctx context.Context, c *store.Cluster, seenRunning time.Time) (*provider.Loss, error) {
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return nil, err
	}
	if watcher, ok := p.(provider.LossWatcher); ok {
		return watcher.FindLoss(ctx, c.Ref(), c.Nodes)
	}
	inventory, err := p.Inspect(ctx, c.Ref())
	if err != nil {
		return nil, err
	}
	a := c.Request.Autostop
	idleSince := func(t time.Time) bool { // Round drops the monotonic clock, which stands still while a laptop sleeps
		return a != nil && time.Since(t.Round(0)) >= time.Duration(a.IdleMinutes)*time.Minute
	}
	whole := slices.EqualFunc(c.Nodes, inventory.Nodes, func(had, has provider.Node) bool { return had.Instance == has.Instance && !has.Dead })
	// A record that is not up means that a start was interrupted.
	if idleSince(seenRunning) && !a.Down && whole && (inventory.Nodes[0].Stopped || c.Status != store.Up) {
		return nil, m.Start(ctx, c.Name, Start{}, nil)
	}
	loss := inventory.Loss(c.Nodes)
	reader, ok := p.(provider.OutcomeReader)
	if !ok || loss == nil || !deletesItselfAfterJob(c) {
		return loss, nil
	}
	if loss.Outcome, err = reader.ReadOutcome(ctx, c.Ref(), c.Nodes); errors.Is(err, provider.ErrOutcomeUnknown) {
		loss.OutcomeUnknown = idleSince(seenRunning) && idleSince(c.Launched) && len(inventory.Nodes) < len(c.Nodes)
	} else if err != nil {
		return nil, fmt.Errorf("reading the job's outcome: %w", err)
	}
	return loss, nil
}

// deletesItselfAfterJob reports whether ReleaseWhenIdle has told a cluster to delete its machines.
// Its record must then outlast them, as the controller finds the outcome through it.
func deletesItselfAfterJob(c *store.Cluster) bool {
	a := c.Request.Autostop
	return c.ManagedBy != "" && a != nil && a.Down && a.WaitFor == string(wire.WaitForJobs)
}

// AwaitLoss returns once the provider says that a node of the cluster with a name and an ID is gone or lost.
func (m *Manager) AwaitLoss(ctx context.Context, name, id string, seenRunning func() time.Time) (*provider.Loss, error) {
	for pause := firstLossPoll; ; pause = min(2*pause, lastLossPoll) {
		c, err := m.record(ctx, name)
		if isNotFound(err) || err == nil && c.ID != id {
			return &provider.Loss{Cause: "its cluster " + name + " was taken down", HeadGone: true}, nil
		} else if err != nil {
			return nil, err
		}
		p, err := m.Provider(c.Offer.Provider)
		if err != nil {
			return nil, err
		} else if watcher, ok := p.(provider.LossWatcher); ok {
			return watcher.AwaitLoss(ctx, c.Ref(), c.Nodes)
		}
		if loss, err := m.FindLoss(ctx, c, seenRunning()); loss != nil || err != nil {
			return loss, err
		}
		if err := wake.After(ctx, pause); err != nil {
			return nil, err
		}
	}
}
