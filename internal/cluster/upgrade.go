package cluster

import (
	"context"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// UpgradeAgents replaces a running cluster's agents if they speak an earlier protocol. Its jobs go on meanwhile.
// A launch has replaced them by the time it calls this, and so never waits for its own lease.
func (m *Manager) UpgradeAgents(ctx context.Context, c *store.Cluster, events event.Sink) error {
	if head, err := m.connect(ctx, c, 0); err != nil || !head.IsOutdated() {
		return err
	}
	return m.withLease(ctx, c.Name, purposeLaunch, events, func(ctx context.Context) error {
		return m.startAgents(ctx, c, c.Nodes, 0, events)
	})
}

func (m *Manager) isOutdated(ctx context.Context, c *store.Cluster) bool {
	head, err := m.connect(ctx, c, 0)
	return err == nil && head.IsOutdated()
}
