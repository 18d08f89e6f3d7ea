package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// maxParallelStarts bounds the agents that are installed at once.
const maxParallelStarts = 64

// startAgents makes every node run this version's agent and know the others.
// Nodes that are as they were before, and are well, are left alone.
func (m *Manager) startAgents(
	ctx context.Context, c *store.Cluster, before []provider.Node, bootTimeout time.Duration, events event.Sink,
) error {
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return err
	}
	digest, err := m.agentDigest(ctx, p, events)
	if err != nil {
		return err
	}
	kept := func(index int) bool {
		old, ok := findNode(before, index)
		return ok && old.Instance == c.Nodes[index].Instance && old.IP == c.Nodes[index].IP
	}
	var health wire.Health
	if kept(0) {
		// A head that does not answer is started again.
		if health, err = m.health(ctx, c); errors.Is(err, wire.ErrNewerAgent) {
			return err
		}
	}

	clusterConfig := m.clusterConfig(c)
	var stale []provider.Node
	for i, n := range c.Nodes {
		if kept(i) && isCurrent(health, i, digest) {
			clusterConfig.Nodes[i].Port = health.ClusterConfig.Nodes[i].Port
		} else {
			stale = append(stale, n)
		}
	}
	configure := func(head node.Client) (err error) {
		c.LastJobID, err = head.Configure(ctx, clusterConfig)
		return err
	}
	switch {
	case len(stale) == 0 && health.ClusterConfig.Tools == clusterConfig.Tools:
		return nil
	case len(stale) == 0:
		return m.onHead(ctx, c, configure)
	}
	if head, had := findNode(before, 0); had && head.Instance != c.Nodes[0].Instance && c.LastJobID > 0 {
		events.Warnf("The head of %s was replaced. Its files are gone, as are its jobs and logs up to job %d.", c.Name, c.LastJobID)
	}
	return events.Step("Starting the agent", func() error {
		if err := m.boot(ctx, c, p, stale, bootTimeout, &clusterConfig); err != nil {
			return err
		}
		return m.onHead(ctx, c, configure)
	})
}

// agentDigest is a step of its own if the agent must be compiled first.
func (m *Manager) agentDigest(ctx context.Context, p provider.Provider, events event.Sink) (digest string, err error) {
	if p.Traits().OnClient || !m.Agents.MustCompile() {
		return p.AgentDigest(ctx)
	}
	err = events.Step("Compiling the agent, as this build of aloft has none inside", func() (err error) {
		digest, err = p.AgentDigest(ctx)
		return err
	})
	return digest, err
}

// isCurrent reports whether the head vouches for a node's agent, and that agent is ours.
func isCurrent(health wire.Health, index int, digest string) bool {
	if index >= len(health.ClusterConfig.Nodes) || index > len(health.Workers) {
		return false
	}
	has := health.Digest
	if index > 0 {
		has = health.Workers[index-1].Digest
	}
	return has == digest
}

// boot starts the agent on each of the nodes, and fills their ports into clusterConfig.
// Unless bootTimeout is 0, a node ends itself after that time, if nothing holds it or sets its idle timer.
func (m *Manager) boot(ctx context.Context, c *store.Cluster, p provider.Provider, nodes []provider.Node, bootTimeout time.Duration,
	clusterConfig *wire.ClusterConfig) error {
	keys, err := m.Store.Keys(ctx, c)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(nodes, func(n provider.Node) bool { return n.Index == 0 }) {
		m.Connections.drop(c.ID)
	}
	var notice *wire.PreemptionProbe
	if c.Offer.Spot {
		notice = p.Traits().SpotNotice
	}
	release := func() {}
	defer func() { release() }()
	starts, ctx := errgroup.WithContext(ctx)
	starts.SetLimit(maxParallelStarts)
	for _, n := range nodes {
		starts.Go(func() error {
			boot := wire.Boot{Cluster: c.Name, Index: n.Index, Keys: keys.Nodes, Client: keys.Client.Public(), Notice: notice}
			if bootTimeout > 0 && n.Index == 0 {
				boot.FirstTimer = &wire.Autodown{Idle: bootTimeout, WaitFor: wire.WaitForJobs}
			} else if bootTimeout > 0 { // nothing holds a worker while another node pulls its image
				boot.FirstTimer = &wire.Autodown{Idle: max(bootTimeout, wire.OrphanedAfter), WaitFor: wire.WaitForJobs}
			}
			booted, err := p.StartAgent(ctx, c.Ref(), n, boot)
			if err != nil {
				return fmt.Errorf("%s: %w", wire.NodeName(n.Index), err)
			}
			clusterConfig.Nodes[n.Index].Port = booted.Port
			if n.Index == 0 {
				// This happens while the workers are still starting.
				if _, err = m.connect(ctx, c, 0); err == nil && bootTimeout > 0 && len(nodes) > 1 {
					release = m.Hold(ctx, c)
				}
			}
			return err
		})
	}
	return starts.Wait()
}

// ClusterConfig describes a cluster to its agents, but for their ports.
func (m *Manager) clusterConfig(c *store.Cluster) wire.ClusterConfig {
	clusterConfig := wire.ClusterConfig{LastJobID: c.LastJobID, Info: wire.ClusterInfo{Name: c.Name, Cloud: m.Title(c.Offer.Provider)}}
	tools, isOff := m.Config.Tools, func(setting *bool) bool { return setting != nil && !*setting }
	clusterConfig.Tools = wire.Tools{
		Off: isOff(tools.Supply), NoConda: isOff(m.Config.Provision.InstallConda),
		CondaChannel: tools.CondaChannel, PipIndexURL: tools.PipIndexURL, MicromambaURL: tools.MicromambaURL,
	}
	clusterConfig.GPUs = gpusOf(c.Offer)
	if slices.ContainsFunc(c.Request.Volumes, func(a provider.Attachment) bool { return a.Path == config.CachePath }) {
		clusterConfig.Tools.CacheVolume = config.CachePath
	}
	if c.Offer.Region != "" {
		clusterConfig.Info.Region = new(c.Offer.Region)
	}
	if c.Offer.Zone != "" {
		clusterConfig.Info.Zone = new(c.Offer.Zone)
	}
	for _, n := range c.Nodes {
		clusterConfig.Nodes = append(clusterConfig.Nodes, wire.Member{Instance: n.Instance, IP: n.IP, CPUs: c.Offer.CPUs, Devices: n.Devices})
	}
	return clusterConfig
}

func (m *Manager) health(ctx context.Context, c *store.Cluster) (health wire.Health, err error) {
	err = m.onHead(ctx, c, func(head node.Client) error {
		health, err = head.Health(ctx)
		return err
	})
	return health, err
}

func (m *Manager) isHealthy(ctx context.Context, c *store.Cluster) bool {
	health, err := m.health(ctx, c)
	status, _ := statusOfHealth(c, health)
	return err == nil && status == store.Up
}
