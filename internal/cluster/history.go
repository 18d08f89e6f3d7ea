package cluster

import (
	"context"
	"sync"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// withHistory returns a sink that also adds each new thing it is told to a cluster's history.
func (m *Manager) withHistory(ctx context.Context, c *store.Cluster, events event.Sink) event.Sink {
	var told sync.Map
	ctx = context.WithoutCancel(ctx)
	return func(e event.Event) {
		events.Send(e)
		if _, repeated := told.LoadOrStore(string(e.Kind)+e.Text, true); e.Text != "" && (!repeated || e.Kind != event.Progress) {
			_ = m.Store.AddEvent(ctx, c, e) // history is not worth failing for
		}
	}
}

// addHistory adds to a cluster's history without telling the user.
func (m *Manager) addHistory(ctx context.Context, c *store.Cluster, kind event.Kind, text string) {
	m.withHistory(ctx, c, nil).Send(event.Event{Kind: kind, Text: text})
}

// addFailure lists a user's own cluster among the recent failures, for as long as it has no record. A controller reports on its own.
func (m *Manager) addFailure(ctx context.Context, c *store.Cluster, reason string) {
	if c.ManagedBy == "" {
		_ = m.Store.AddFailure(context.WithoutCancel(ctx), c, reason) // it is only shown
	}
}

// History returns what happened to the latest cluster of that name, even if it is gone.
func (m *Manager) History(ctx context.Context, name string) ([]event.Event, error) {
	events, err := m.Store.Events(ctx, name)
	if err == nil && len(events) == 0 {
		_, err = m.Get(ctx, name)
	}
	return events, err
}
