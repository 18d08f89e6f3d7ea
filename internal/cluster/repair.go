package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// restart is repair, which with untilUp goes on while the cluster's place has no room.
func (m *Manager) restart(
	ctx context.Context, c *store.Cluster, t *task.Task, req provider.Request, untilUp bool, events event.Sink,
) error {
	return retry.Policy{Pause: retryPause}.Do(ctx, func(int) error {
		err := m.repair(ctx, c, t, req, untilUp, events)
		if err == nil || !untilUp || !mayPass(err) {
			return err
		}
		events.Notef("%v; trying again in %s.", err, retryPause)
		return retry.Again(err)
	})
}

// mayPass reports whether a failure is one of a place, which a later try may not meet.
func mayPass(err error) bool { return provider.ScopeOf(err) < provider.ThisProvider }

// repair makes a cluster that has been up whole again, in place. On a healthy one it changes nothing.
func (m *Manager) repair(
	ctx context.Context, c *store.Cluster, t *task.Task, req provider.Request, untilUp bool, events event.Sink,
) error {
	req.Autostop = autostopOf(t, req.Autostop)
	// Connect while the provider is asked. If the head turns out to be gone, nobody waits for this.
	early, abandon := context.WithCancel(ctx)
	defer abandon()
	before := *c
	connected := make(chan struct{})
	go func() {
		defer close(connected)
		_, _ = m.connect(early, &before, 0)
	}()
	defer func() { abandon(); <-connected }()

	doing, wasStopped := "Checking "+c.Name, c.Status == store.Stopped
	if wasStopped {
		doing = "Starting " + c.Name
		if err := m.withinLimits(ctx, c, nil, func() error { return m.setStatus(ctx, c, store.Init, "starting") }); err != nil {
			return err
		}
	}
	if err := m.beginRepair(ctx, c, events); err != nil {
		return err
	}
	if err := m.ensure(ctx, c, Launch{Task: t}, req, doing, events); err != nil {
		m.endFailedRepair(ctx, c, untilUp && mayPass(err), events)
		return err
	}
	if head, ok := findNode(before.Nodes, 0); ok && head.Instance == c.Nodes[0].Instance && head.Login == c.Nodes[0].Login {
		<-connected
	}
	if err := m.startAgents(ctx, c, before.Nodes, 0, events); err != nil {
		return errors.Join(err, m.setStatus(ctx, c, store.Init, err.Error()))
	}
	if !slices.EqualFunc(before.Nodes, c.Nodes, isSameNode) {
		if head, ok := findNode(before.Nodes, 0); c.Request.FUSE && (!ok || !isSameNode(head, c.Nodes[0])) {
			c.Request.MountsLost = true
		}
		// New nodes have had no setup, and must not go without autodown if the rest of the launch fails.
		c.ConfigHash = ""
		if err := m.applyPolicy(ctx, c, c.Request.Autostop, c.Request.Hooks); err != nil {
			return err
		}
	}
	return m.setStatus(ctx, c, store.Up, "")
}

// beginRepair records that nodes may be asked for, where a provider can be slow to list them.
// It first waits for those of an interrupted repair, which would otherwise be made twice.
func (m *Manager) beginRepair(ctx context.Context, c *store.Cluster, events event.Sink) error {
	p, err := m.Provider(c.Offer.Provider)
	if err != nil || p.Traits().ListingLag == 0 {
		return err
	}
	if err := m.awaitListing(ctx, p, c, events); err != nil {
		return err
	}
	c.RepairBegan = time.Now()
	return m.Store.UpdateCluster(ctx, c)
}

// endFailedRepair has the record show what a failure has left. A cluster with no nodes is forgotten, unless they are to be asked for again.
func (m *Manager) endFailedRepair(ctx context.Context, c *store.Cluster, isRetried bool, events event.Sink) {
	p, err := m.Provider(c.Offer.Provider)
	if err != nil || ctx.Err() != nil {
		return
	}
	if m.awaitListing(ctx, p, c, events) == nil {
		c.RepairBegan = time.Time{}
	}
	// The repair's own failure is the one to report.
	if isRetried {
		inventory, err := p.Inspect(ctx, c.Ref())
		_, _ = m.recordInventory(ctx, c, inventory, err, nil, events)
	} else {
		_, _ = m.refresh(ctx, c, nil, events)
	}
}
