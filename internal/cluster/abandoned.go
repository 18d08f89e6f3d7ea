package cluster

import (
	"context"
	"errors"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// RemoveAbandoned removes a cluster of the caller's that was never up, as its launch died before it could clean up.
// It returns a *store.HeldError if another operation than a down has the cluster.
func (m *Manager) RemoveAbandoned(ctx context.Context, name string, events event.Sink) error {
	err := m.Store.WithLease(ctx, leaseName(name), "cleanup", func(ctx context.Context) error {
		c, err := m.record(ctx, name)
		if err != nil || c.EverUp || c.OwnerID != m.Caller.ID || c.ManagedBy != "" {
			return err
		}
		events := m.withHistory(ctx, c, events)
		defer m.dropBuckets(ctx, c.Request.Buckets, nil, events)
		return events.Step("Removing what the interrupted launch left", func() error { return m.terminate(ctx, c, events) })
	})
	if isNotFound(err) {
		return nil
	} else if held, ok := errors.AsType[*store.HeldError](err); ok && held.Purpose == purposeDown {
		return nil
	}
	return err
}
