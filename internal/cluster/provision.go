package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	// These status reasons say which step a cluster is in, or was left in.
	launching   = "launching"
	unfinished  = "its launch did not finish"
	queued      = "waiting in its provider's queue"
	terminating = "terminating"
)

// bringUp starts the nodes and agents of a new cluster that is on record.
func (m *Manager) bringUp(ctx context.Context, c *store.Cluster, l Launch, req provider.Request, events event.Sink) error {
	err := m.ensure(ctx, c, l, req, "Launching", events)
	if err == nil && c.ManagedBy == "" {
		events.Notef("%s up.", nodesAre(len(c.Nodes)))
	}
	if err == nil {
		err = m.startAgents(ctx, c, nil, bootTimeout(c, req), events)
	}
	if err == nil {
		err = m.checkGPUs(ctx, c, l.Task, events)
	}
	if err == nil {
		err = m.setStatus(ctx, c, store.Up, "")
	}
	if errors.Is(err, provider.ErrNameTaken) { // failing over would make a second cluster of that name
		return m.nameTaken(c)
	}
	return err
}

func nodesAre(count int) string {
	if count == 1 {
		return "The node is"
	}
	return fmt.Sprintf("The %d nodes are", count)
}

// IsQueued reports whether a controller's cluster has a place in its provider's queue, which another launch of it takes up.
func IsQueued(c *store.Cluster) bool { return !c.EverUp && c.StatusReason == queued }

func (m *Manager) nameTaken(c *store.Cluster) error {
	return fmt.Errorf("%s already has a cluster of yours named %s that is not on record here; "+
		"run `aloft status --discover` to take it up, or choose another name", m.Describe(c.Offer.Place), c.Name)
}

// launchRef keeps the provider from changing what another launch has made under the name of a cluster that has never been up.
func launchRef(c *store.Cluster) provider.Ref {
	ref := c.Ref()
	if !c.EverUp {
		ref.Launch = launchID(c)
	}
	return ref
}

func launchID(c *store.Cluster) string { return strings.ToLower(c.ID) }

// discoveryRecord is what a provider keeps with a cluster, so that its record can be rebuilt.
type discoveryRecord struct {
	Offer   provider.Offer   `json:"offer"`
	Request provider.Request `json:"request"`
}

// ensure has the provider make the nodes, and records them.
func (m *Manager) ensure(ctx context.Context, c *store.Cluster, l Launch, req provider.Request, doing string, events event.Sink) error {
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return err
	}
	spec := provider.Spec{Ref: launchRef(c), Offer: c.Offer, Request: req, Login: registryLogin(l.Task), Known: c.Nodes, Machines: l.Machines}
	if spec.Avoid, err = m.avoidedMachines(ctx, c, events); err != nil {
		return err
	}
	if l.Queued != nil {
		spec.KeepsPlace = l.KeepsPlace
		spec.Queued = sync.OnceFunc(func() {
			_ = m.setStatus(ctx, c, store.Init, queued) // without the record, a restart only loses the cluster's place
			l.Queued()
		})
	}
	// The head is the authority on these two, and others can read what a provider keeps.
	req.Autostop, req.Hooks = nil, nil
	spec.Record, _ = json.Marshal(discoveryRecord{c.Offer, req}) // plain structs always encode
	req.Autostop, req.Hooks = c.Request.Autostop, c.Request.Hooks

	return events.Step(doing+" on "+m.Describe(c.Offer.Place), func() error {
		nodes, err := p.Ensure(ctx, spec, events)
		if err != nil {
			return err
		}
		c.Nodes, c.Request, c.RepairBegan = nodes, req, time.Time{}
		return errors.Join(m.Store.UpdateCluster(ctx, c), m.Store.StartUsage(ctx, c, time.Now()))
	})
}

func isSameNode(a, b provider.Node) bool { return a.Instance == b.Instance }

func registryLogin(t *task.Task) *provider.RegistryLogin {
	env := jobEnv(t)
	if env["SKYPILOT_DOCKER_PASSWORD"] == "" && env["SKYPILOT_DOCKER_SERVER"] == "" {
		return nil
	}
	return &provider.RegistryLogin{
		Server: env["SKYPILOT_DOCKER_SERVER"], Username: env["SKYPILOT_DOCKER_USERNAME"], Password: task.Secret(env["SKYPILOT_DOCKER_PASSWORD"]),
	}
}
