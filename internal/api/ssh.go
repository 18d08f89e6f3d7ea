package api

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/environ"
	"github.com/aloft-run/aloft/internal/event"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/sshentry"
	"github.com/aloft-run/aloft/internal/store"
)

// Node is a connection to one node. The service owns it.
type Node = node.Client

// Connect returns a connection to the node with a host name: CLUSTER, or CLUSTER-workerN.
func (s *Service) Connect(ctx context.Context, call Call, host string) (Node, error) {
	m, err := s.manager(ctx, call)
	if err != nil {
		return Node{}, err
	}
	return m.Connect(ctx, host)
}

// Dial returns a stream to a node's SSH server, for a client that authenticates by itself.
func (s *Service) Dial(ctx context.Context, call Call, host string) (io.ReadWriteCloser, error) {
	m, err := s.manager(ctx, call)
	if err != nil {
		return nil, err
	}
	return m.Dial(ctx, host)
}

// updateSSHConfig makes the entries for OpenSSH match the records.
func (s *Service) updateSSHConfig(ctx context.Context, m *cluster.Manager, call Call, events event.Sink) {
	ctx = context.WithoutCancel(ctx)
	ids, err := m.Store.ClusterIDs(ctx)
	if err != nil {
		return // the operation itself reports a broken store
	}
	folder := sshentry.Folder{StateDir: s.stateDir, Home: call.Vars.Home()}
	for _, name := range folder.Sync(ids) {
		c, err := m.Get(ctx, name)
		if err != nil || len(c.Nodes) == 0 {
			continue
		}
		if err := writeEntry(ctx, m, folder, c, call.Vars); errors.Is(err, sshentry.ErrNameInUse) {
			events.Warnf("`ssh %s` already means another host, and still does; `aloft ssh %[1]s` reaches the cluster.", name)
		} else if err != nil {
			events.Warnf("`ssh %s` may not work, though `aloft ssh %[1]s` does: %v", name, err)
		}
	}
	if executable, err := s.agents.Native(); err == nil && len(ids) > 0 {
		_ = folder.SetProgram(executable) // the previous one may well do
	}
}

func writeEntry(ctx context.Context, m *cluster.Manager, folder sshentry.Folder, c *store.Cluster, vars environ.Vars) error {
	keys, err := m.Store.Keys(ctx, c)
	if err != nil {
		return err
	}
	entry := sshentry.Entry{
		Cluster: c.Name, ID: c.ID, NumNodes: c.Request.NumNodes, Key: keys.Client, HostKey: keys.Nodes.Host.Public(), Vars: environ.Vars{},
	}
	var locators []string
	if p, err := m.Provider(c.Offer.Provider); err == nil {
		locators = p.Traits().LocatorVars
	}
	for name, value := range vars {
		if name == "HOME" || slices.Contains(locators, name) {
			entry.Vars[name] = value
		}
	}
	// A provider may itself reach the machine under a node with ssh, which must not lead back here.
	for _, n := range c.Nodes {
		entry.Reserved = append(entry.Reserved, n.Host)
	}
	return folder.Write(entry)
}
