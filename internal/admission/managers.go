package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/upload"
	"github.com/aloft-run/aloft/internal/wire"
)

// Admitter admits tasks, and makes the cluster managers that act for callers.
type Admitter struct {
	Accounts  *auth.Accounts
	Uploads   *upload.Store
	StateDir  string
	Providers []provider.Descriptor
	Agents    provider.Agents
	// Connections holds the connections that managers share.
	Connections cluster.Connections
	// Interpreters holds the processes of a Python admin policy.
	Interpreters Interpreters
}

// Manager returns a cluster manager with a caller's rights, config and credentials.
func (a *Admitter) Manager(ctx context.Context, call auth.Call) (*cluster.Manager, error) {
	state, err := a.Accounts.State.Open(ctx)
	if err != nil {
		return nil, err
	}
	if err := call.CheckWorkspace(call.Config.ActiveWorkspace()); err != nil {
		return nil, err
	}
	m := &cluster.Manager{
		Store: state, Connections: &a.Connections, Agents: a.Agents, Config: call.Config, Caller: call.Caller, Command: call.Command,
		Guard: call.MayUseCluster, Sees: call.Sees, RequestID: call.RequestID,
	}
	if a.Accounts.Hosting != nil {
		m.ControllerOn = a.Accounts.Hosting.ControllerOn
	}
	env := provider.Env{
		Config: call.Config, Vars: call.Vars.With(call.Config.Vars), StateDir: a.StateDir, Agents: a.Agents, Team: a.Accounts.IsTeam(),
		Caller: call.Caller.Name,
	}
	env.LoginSeed = loginSeed(state, a.StateDir, env.Team)
	m.Env = env
	for _, descriptor := range a.Providers {
		m.Providers = append(m.Providers, descriptor.New(env))
	}
	return m, nil
}

// SystemCall acts for an owner with the server's own config, and with no check of their role.
func (a *Admitter) SystemCall(owner auth.Caller, workspace string) auth.Call {
	hosting := a.Accounts.Hosting
	return auth.Call{Caller: owner, Config: hosting.Config(), Vars: hosting.Vars}.InWorkspace(workspace)
}

// CleanupManager returns a manager that can watch and remove an owner's clusters. call and failure are the result of resolving the
// owner. On a team's server it works even for an owner who has lost access, since their machines must not be left running.
func (a *Admitter) CleanupManager(
	ctx context.Context, owner auth.Caller, workspace string, call auth.Call, failure error,
) (*cluster.Manager, error) {
	if a.Accounts.IsTeam() && (failure != nil || !call.Sees(workspace) || call.CheckWorkspace(call.Config.ActiveWorkspace()) != nil) {
		return a.Manager(ctx, a.SystemCall(owner, workspace))
	} else if failure != nil {
		return nil, failure
	}
	return a.Manager(ctx, call)
}

const maxParallelRefreshes = 32

// Refresh asks about each cluster that the caller owns, with the accounts of its own workspace.
func (a *Admitter) Refresh(ctx context.Context, call auth.Call, records []*store.Cluster, events event.Sink) ([]*store.Cluster, error) {
	managers, err := a.managersFor(ctx, call, records)
	if err != nil {
		return nil, err
	}
	var refreshes errgroup.Group
	refreshes.SetLimit(maxParallelRefreshes)
	for i, c := range records {
		if !call.Owns(c.OwnerID) {
			continue
		}
		refreshes.Go(func() (err error) {
			records[i], err = managers[c.Workspace].Refresh(ctx, c, events)
			if _, gone := errors.AsType[*cluster.NotFoundError](err); gone {
				records[i], err = nil, nil
			}
			return err
		})
	}
	err = refreshes.Wait()
	return slices.DeleteFunc(records, func(c *store.Cluster) bool { return c == nil }), err
}

// managersFor returns a manager for the workspace of each cluster.
func (a *Admitter) managersFor(ctx context.Context, call auth.Call, records []*store.Cluster) (map[string]*cluster.Manager, error) {
	managers := map[string]*cluster.Manager{}
	for _, c := range records {
		if managers[c.Workspace] == nil {
			m, err := a.Manager(ctx, call.InWorkspace(c.Workspace))
			if err != nil {
				return nil, err
			}
			managers[c.Workspace] = m
		}
	}
	return managers, nil
}

// Reading is a cluster's answer to Measure.
type Reading struct {
	store.Activity
	Nodes []wire.NodeMetrics
}

// Measure asks each of some running clusters what it is doing, and gives each a time to answer.
func (a *Admitter) Measure(
	ctx context.Context, call auth.Call, records []*store.Cluster, req wire.MeasureRequest, wait time.Duration,
) ([]Reading, error) {
	managers, err := a.managersFor(ctx, call, records)
	if err != nil {
		return nil, err
	}
	readings := make([]Reading, len(records))
	var asking errgroup.Group
	asking.SetLimit(maxParallelRefreshes)
	for i, c := range records {
		asking.Go(func() error {
			own, cancel := context.WithTimeoutCause(ctx, wait, fmt.Errorf("its head did not say within %s what it is doing", wait))
			defer cancel()
			m := *managers[c.Workspace]
			if len(records) > maxParallelRefreshes { // a server would keep a connection to each for as long as it runs
				m.Connections = &cluster.Connections{Lean: true}
				defer m.Connections.Close()
			}
			readings[i].Activity, readings[i].Nodes, _ = m.Measure(own, c, req) // the activity says what went wrong
			return context.Cause(ctx)
		})
	}
	return readings, asking.Wait()
}
