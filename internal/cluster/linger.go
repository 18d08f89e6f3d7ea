package cluster

import (
	"context"
	"time"

	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// Linger lengthens the time for which ReleaseWhenIdle has a cluster wait for its controller. It never shortens that time.
type Linger struct {
	// ForFiles applies where the disks would go with the machines, and AfterFailure if the job has failed.
	ForFiles, AfterFailure time.Duration
}

func (l Linger) apply(a *wire.Autodown) {
	if !a.Stop {
		a.Idle = max(a.Idle, l.ForFiles)
	}
	a.IdleAfterFailure = l.AfterFailure
}

// ReleaseAt is ReleaseWhenIdle for a time that no job and no terminal puts off.
func (m *Manager) ReleaseAt(ctx context.Context, c *store.Cluster, at time.Time) error {
	return m.setRelease(ctx, c, &wire.Autodown{Idle: max(time.Until(at), 0), WaitFor: wire.WaitForNone})
}
