package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/sshentry"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// jobEntries is how many clusters of managed jobs OpenSSH is told of. A sweep must not make each list fetch thousands of keys.
const jobEntries = 16

// Node is a connection to one node. The service owns it.
type Node = node.Client

// Connect implements Transport.
func (s *Service) Connect(ctx context.Context, call Call, host string) (Node, error) {
	m, _, err := s.enter(ctx, call, host)
	if err != nil {
		return Node{}, err
	}
	return m.Connect(ctx, host)
}

// Dial implements Transport.
func (s *Service) Dial(ctx context.Context, call Call, host string) (io.ReadWriteCloser, error) {
	m, _, err := s.enter(ctx, call, host)
	if err == nil || errcode.Is(err, errcode.Forbidden) {
		err = errors.Join(err, s.Accounts.Audit(ctx, call, store.AuditEntry{Action: "tunnel", Targets: host}, err))
	}
	if err != nil {
		return nil, err
	}
	return m.Dial(ctx, host)
}

// enter finds the cluster of a host that the caller may enter, and a manager in its workspace.
func (s *Service) enter(ctx context.Context, call Call, host string) (*cluster.Manager, *store.Cluster, error) {
	if err := call.Needs(auth.User, "entering a node"); err != nil {
		return nil, nil, err
	}
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, nil, err
	}
	c, _, err := m.Locate(ctx, host)
	if err == nil && c.Workspace != call.Config.ActiveWorkspace() {
		m, err = s.Admitter.Manager(ctx, call.InWorkspace(c.Workspace))
	}
	return m, c, err
}

// AccessRequest names a node: CLUSTER, or CLUSTER-workerN.
type AccessRequest struct {
	Host string `json:"host"`
}

func (r AccessRequest) subject() string { return r.Host }

// Access is what an SSH client needs to enter a cluster's nodes.
type Access struct {
	Cluster string `json:"cluster"`
	// ID changes when the keys do.
	ID       string          `json:"id"`
	NumNodes int             `json:"num_nodes"`
	Key      wire.PrivateKey `json:"key"`
	HostKey  wire.PublicKey  `json:"host_key"`
}

// Access returns the key to a cluster, which opens nothing else.
func (s *Service) Access(ctx context.Context, call Call, req AccessRequest, _ event.Sink) (Access, error) {
	m, c, err := s.enter(ctx, call, req.Host)
	if err != nil {
		return Access{}, err
	}
	versions, err := m.Store.KeyVersions(ctx)
	if err != nil {
		return Access{}, err
	}
	access, err := accessTo(ctx, m, c)
	// The holder is recorded after the key is read, or a rotation in between would leave them with a key and no record.
	access.ID = keyID(c, versions)
	if err == nil && s.Accounts.IsTeam() {
		err = m.Store.AddKeyHolder(ctx, c, call.Caller.ID)
	}
	if err != nil {
		return Access{}, err
	}
	return access, nil
}

func accessTo(ctx context.Context, m *cluster.Manager, c *store.Cluster) (Access, error) {
	keys, err := m.Store.Keys(ctx, c)
	return Access{Cluster: c.Name, ID: c.ID, NumNodes: c.Request.NumNodes, Key: keys.Client, HostKey: keys.Nodes.Host.Public()}, err
}

func (a Access) entry(vars environ.Vars, locators []string) *sshentry.Entry {
	entry := &sshentry.Entry{Cluster: a.Cluster, ID: a.ID, NumNodes: a.NumNodes, Key: a.Key, HostKey: a.HostKey, Vars: environ.Vars{}}
	for name, value := range vars {
		if name == "HOME" || slices.Contains(locators, name) {
			entry.Vars[name] = value
		}
	}
	return entry
}

// Hosts maps the name of each cluster that the caller has, and may enter, to the ID of its Access.
func (s *Service) Hosts(ctx context.Context, call Call, _ None, _ event.Sink) (map[string]string, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	// Most commands call this, so it must not read the clusters of thousands of jobs.
	records, err := state.ClustersManagedBy(ctx, "")
	if err != nil {
		return nil, err
	}
	var ownerID string
	if call.Member != nil {
		ownerID = call.Caller.ID
		records = slices.DeleteFunc(records, func(c *store.Cluster) bool { return c.OwnerID != ownerID })
	}
	ofJobs, err := state.JobClusters(ctx, ownerID, jobEntries)
	if err != nil {
		return nil, err
	}
	versions, err := state.KeyVersions(ctx)
	ids := map[string]string{}
	for _, c := range append(records, ofJobs...) {
		if len(c.Nodes) > 0 && call.MayUseCluster(c) == nil && call.Needs(auth.User, "") == nil {
			ids[c.Name] = keyID(c, versions)
		}
	}
	return ids, err
}

// UpdateSSHConfig makes this machine's entries for OpenSSH match the records of a service in this process.
func UpdateSSHConfig(ctx context.Context, s *Service, call Call, events event.Sink) {
	if m, err := s.Admitter.Manager(ctx, call); err == nil { // the command's own work reports that
		s.updateSSHConfig(ctx, m, call, events)
	}
}

// updateSSHConfig makes the entries for OpenSSH match the records. A server leaves that to its clients.
func (s *Service) updateSSHConfig(ctx context.Context, m *cluster.Manager, call Call, events event.Sink) {
	if s.Accounts.Hosting != nil {
		return
	}
	ctx = context.WithoutCancel(ctx)
	ids, err := m.Store.ClusterIDs(ctx)
	if err != nil {
		return // the operation itself reports a broken store
	}
	ofJobs, _ := m.Store.JobClusters(ctx, "", jobEntries) // likewise
	for _, c := range ofJobs {
		ids[c.Name] = c.ID
	}
	s.writeEntries(call, ids, events, func(name string) (*sshentry.Entry, error) {
		c, err := m.Get(ctx, name)
		if err != nil || len(c.Nodes) == 0 {
			return nil, nil //nolint:nilerr // it has gone, or has yet to come
		}
		var locators []string
		var located environ.Vars
		if p, err := m.Provider(c.Offer.Provider); err == nil {
			// Providers run programs, such as ssh and credential plugins, that an editor's PATH may lack.
			locators = append([]string{"PATH"}, p.Traits().LocatorVars...)
			if locator, ok := p.(provider.CredentialLocator); ok {
				located = locator.CredentialVars()
			}
		}
		access, err := accessTo(ctx, m, c)
		entry := access.entry(call.Vars, locators)
		entry.Vars = entry.Vars.With(located)
		// A provider may itself reach the machine under a node with ssh, which must not lead back here.
		for _, n := range c.Nodes {
			entry.Reserved = append(entry.Reserved, n.Host)
		}
		return entry, err
	})
}

// MirrorHosts makes this machine's entries for OpenSSH match the caller's clusters on a server.
func (s *Service) MirrorHosts(ctx context.Context, server *Client, call Call, events event.Sink) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	ids, err := server.Hosts(ctx, Call{}, None{}, nil)
	if err != nil || call.Vars == nil {
		return // the next command tries again
	}
	s.writeEntries(call, ids, events, func(name string) (*sshentry.Entry, error) {
		access, err := server.Access(ctx, Call{}, AccessRequest{name}, nil)
		if errcode.Is(err, errcode.NotFound) || access.ID != ids[name] && err == nil {
			return nil, nil
		} else if err == nil {
			// Both end up in ssh's config, and so are not taken on trust.
			err = errors.Join(cluster.CheckName(access.Cluster), cluster.CheckName("x"+access.ID))
		}
		return access.entry(call.Vars, []string{"SKYPILOT_API_SERVER_ENDPOINT", "SKYPILOT_GLOBAL_CONFIG"}), err
	})
}

// writeEntries removes the entries of all clusters but those given, and adds those that are missing and that describe returns.
func (s *Service) writeEntries(call Call, ids map[string]string, events event.Sink, describe func(name string) (*sshentry.Entry, error)) {
	folder := sshentry.Folder{StateDir: s.Admitter.StateDir, Home: call.Vars.Home()}
	for _, name := range folder.Sync(ids) {
		entry, err := describe(name)
		if err == nil && entry != nil {
			err = folder.Write(*entry)
		}
		if errors.Is(err, sshentry.ErrNameInUse) {
			events.Warnf("`ssh %s` already means another host, and still does; `aloft ssh %[1]s` reaches the cluster.", name)
		} else if err != nil {
			events.Warnf("`ssh %s` may not work, though `aloft ssh %[1]s` does: %v", name, err)
		}
	}
	if executable, err := s.Admitter.Agents.Native(); err == nil && len(ids) > 0 {
		_ = folder.SetProgram(executable) // the previous one may well do
	}
}

// keyID differs between two clusters, and between two sets of one cluster's keys, so that clients know when to fetch a key again.
func keyID(c *store.Cluster, versions map[string]int) string {
	if versions[c.ID] == 0 {
		return c.ID
	}
	return hash(fmt.Sprint(c.ID, "/", versions[c.ID]))[:26]
}
