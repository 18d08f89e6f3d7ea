package cluster

import (
	"context"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// RemoveUnlessHeld has a cluster remove itself, even in the middle of a job, once nothing has held it for some minutes.
func (m *Manager) RemoveUnlessHeld(ctx context.Context, c *store.Cluster, minutes int) error {
	return m.applyPolicy(ctx, c, &task.Autostop{IdleMinutes: minutes, Down: true, WaitFor: string(wire.WaitForNone)}, c.Request.Hooks)
}

// Hold keeps a cluster's idle timer from running until release is called. The hold is an
// open call to the head, so it also ends when this process dies or its machine goes to sleep.
func (m *Manager) Hold(ctx context.Context, c *store.Cluster) (release func()) {
	const longestPause = 15 * time.Second
	ctx, cancel := context.WithCancel(ctx)
	record := *c // the caller goes on changing its own
	var holding sync.WaitGroup
	holding.Go(func() {
		for pause := time.Second; ; pause = min(2*pause, longestPause) {
			head, err := m.connect(ctx, &record, 0)
			if err == nil {
				err = head.Hold(ctx, func() { pause = time.Second })
			}
			if wire.HasCode(err, wire.Unsupported) || wake.After(ctx, pause) != nil {
				return
			}
		}
	})
	return func() {
		cancel()
		holding.Wait()
	}
}
