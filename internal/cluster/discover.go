package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// Discover rebuilds, from the providers' own tags, the record of each of the
// caller's clusters that has none, and regains access to its nodes.
func (m *Manager) Discover(ctx context.Context, events event.Sink) {
	var searches sync.WaitGroup
	for _, p := range m.Providers {
		discoverer, ok := p.(provider.Discoverer)
		if !ok || !m.Allowed(p) || !p.Configured() {
			continue
		}
		searches.Go(func() {
			found, err := discoverer.Discover(ctx, m.Caller.ID)
			if err != nil {
				events.Warnf("%s could not be searched in full: %v", p.Traits().Title, err)
			}
			for _, cluster := range found {
				if err := m.adopt(ctx, p, cluster, events); err != nil {
					events.Warnf("Found %s on %s, but: %v", cluster.Ref.Name, m.Describe(cluster.Ref.Place), err)
				}
			}
		})
	}
	searches.Wait()
}

func (m *Manager) adopt(ctx context.Context, p provider.Provider, found provider.Found, events event.Sink) error {
	if err := checkOwnName(found.Ref.Name, ManagedByController); err != nil {
		return err
	}
	return m.withLease(ctx, found.Ref.Name, "discovery", events, func(ctx context.Context) error {
		c, err := m.Get(ctx, found.Ref.Name)
		switch {
		case isNotFound(err):
			if c, err = m.rebuild(ctx, found); err != nil {
				return err
			}
			m.withHistory(ctx, c, events).Notef("Found %s on %s.", c.Name, m.Describe(c.Offer.Place))
		case err != nil:
			return err
		case !sameButForIdentity(c.Ref(), found.Ref):
			return fmt.Errorf("another cluster on record has that name; remove that one, or discover this one with another ALOFT_HOME")
		case c.Status == store.Up && m.isHealthy(ctx, c):
			return nil
		}
		// The record stays whatever happens next, so that `down` can remove the cluster.
		c.Nodes, c.EverUp = found.Nodes, true
		if err := errors.Join(m.enrol(ctx, p, c), m.Store.UpdateCluster(ctx, c)); err != nil {
			return fmt.Errorf("access to it could not be regained: %w", err)
		}
		if _, err = m.refresh(ctx, c, nil, events); isNotFound(err) {
			return nil
		}
		return err
	})
}

func (m *Manager) rebuild(ctx context.Context, found provider.Found) (*store.Cluster, error) {
	var made discoveryRecord
	if json.Unmarshal(found.Record, &made) != nil {
		made = discoveryRecord{} // enough for `down`
	}
	made.Offer.Place, made.Request.NumNodes = found.Ref.Place, max(made.Request.NumNodes, len(found.Nodes))
	c := &store.Cluster{
		Name: found.Ref.Name, ID: rand.Text(), CloudName: found.Ref.CloudName, OwnerID: found.Ref.OwnerID, OwnerName: found.Ref.OwnerName,
		Status: store.Init, StatusReason: "discovered, but not yet reached", Launched: found.Created, Updated: time.Now(),
		Workspace: m.Config.ActiveWorkspace(), LastUse: m.Command, Offer: made.Offer, Request: made.Request, Nodes: found.Nodes,
	}
	if IsController(c.Name) {
		c.ManagedBy = ManagedByController
	}
	return c, m.Store.AddCluster(ctx, c, newKeys())
}

// enrol adds this client's key to each running node, by the provider's own way in,
// and learns the nodes' keys from the first. Other clients keep their access.
func (m *Manager) enrol(ctx context.Context, p provider.Provider, c *store.Cluster) error {
	keys, err := m.Store.Keys(ctx, c)
	if err != nil {
		return err
	}
	start := func(n provider.Node) (wire.Booted, error) {
		return p.StartAgent(ctx, c.Ref(), n, wire.Boot{
			Cluster: c.Name, Index: n.Index, Keys: keys.Nodes, Client: keys.Client.Public(), Enrol: true,
		})
	}
	var others errgroup.Group
	others.SetLimit(maxParallelStarts)
	learned := false
	for _, n := range c.Nodes {
		switch {
		case n.Problem != "":
		case learned:
			others.Go(func() error {
				_, err := start(n)
				return err
			})
		default:
			booted, err := start(n)
			if err != nil {
				return err
			}
			keys.Nodes, learned = booted.Keys, true
		}
	}
	return errors.Join(others.Wait(), m.Store.SetKeys(ctx, c, keys))
}

func sameButForIdentity(a, b provider.Ref) bool {
	a.Identity = b.Identity
	return a == b
}

func newKeys() store.Keys {
	return store.Keys{Client: wire.NewKey(), Nodes: wire.NodeKeys{Host: wire.NewKey(), Peer: wire.NewKey()}}
}
