package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// keyInstallTimeout is short, as a node that does not answer keeps every other operation on its cluster waiting.
const keyInstallTimeout = time.Minute

// RotateKeys makes every node of a cluster accept only the keys on record, which it first replaces if replace is set.
// An agent restarts when its keys change, which ends its open connections and leaves its jobs running.
// After an error, call it again without replace: nodes that have the keys already are left alone.
func (m *Manager) RotateKeys(ctx context.Context, name string, replace bool) error {
	return m.Store.WithLease(ctx, leaseName(name), "key rotation", func(ctx context.Context) error {
		c, err := m.Get(ctx, name)
		if err != nil {
			return err
		}
		p, err := m.Provider(c.Offer.Provider)
		if err != nil {
			return err
		} else if m.Env.Team && p.Traits().OnClient {
			return m.WhyNotAllowed(p)
		}
		if replace {
			// All three go, as whoever has had a shell on a node has had the node's own keys too.
			if err := m.Store.ReplaceKeys(ctx, c, newKeys()); err != nil {
				return err
			}
			m.addHistory(ctx, c, event.Note, "Its keys are being replaced, as someone who had them may no longer enter it.")
		}
		if c.Status == store.Stopped {
			return nil // the nodes get the keys when they start
		}
		if err := m.installKeys(ctx, c, p); err != nil {
			return fmt.Errorf("some nodes of %s still accept its previous keys: %w", name, err)
		}
		return m.Store.RecordKeysInstalled(ctx, c)
	})
}

// installKeys boots each node apart, so that one that does not answer holds up no other.
func (m *Manager) installKeys(ctx context.Context, c *store.Cluster, p provider.Provider) error {
	ctx, cancel := context.WithTimeout(ctx, keyInstallTimeout)
	defer cancel()
	// The ports that boot fills in are not needed, as a supervisor keeps its port when its agent restarts.
	clusterConfig, errs := wire.ClusterConfig{Nodes: make([]wire.Member, c.Request.NumNodes)}, make([]error, len(c.Nodes))
	var boots errgroup.Group
	boots.SetLimit(maxParallelStarts)
	for i, n := range c.Nodes {
		boots.Go(func() error {
			errs[i] = m.boot(ctx, c, p, []provider.Node{n}, 0, &clusterConfig)
			return nil
		})
	}
	_ = boots.Wait() // the errors are in errs
	return errors.Join(errs...)
}
