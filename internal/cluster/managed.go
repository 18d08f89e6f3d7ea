package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Choices lists the ways to make a new cluster for a task, best first. If there
// is none only because some place could not be asked, the error counts as attempted.
func (m *Manager) Choices(ctx context.Context, t *task.Task, files Files) ([]plan.Choice, error) {
	if err := m.checkSupport(t); err != nil {
		return nil, err
	}
	reqs, err := m.requests(ctx, t, files)
	if err != nil {
		return nil, err
	}
	p := m.choose(ctx, t, files, reqs)
	if within, tooDear := plan.WithinCeiling(p.Choices, t.PriceCeiling); len(within) > 0 {
		return within, nil
	} else if len(tooDear) > 0 { // a price may fall again, and a cheaper place may come back
		return nil, &NoPlaceError{Attempted: true, Reasons: []string{plan.DescribeTooDear(tooDear, *t.PriceCeiling)}}
	}
	err = m.NoPlaceErrorFor(p.Refusals)
	if none, ok := errors.AsType[*NoPlaceError](err); ok {
		none.Attempted = slices.ContainsFunc(p.Refusals, func(r provider.Refusal) bool { return r.Broken })
	}
	return nil, err
}

// JobFor returns what a launch would submit to a cluster. With sync it first sends the workdir, as exec does.
func (m *Manager) JobFor(ctx context.Context, c *store.Cluster, l Launch, sync bool) (wire.JobSpec, error) {
	if err := l.fetchWorkdir(ctx, nil); err != nil {
		return wire.JobSpec{}, err
	}
	resources := c.Request.Resources
	if sync {
		var err error
		if resources, err = Fit(c, l.Task); err == nil {
			err = m.syncWorkdir(ctx, c, l, nil)
		}
		if err != nil {
			return wire.JobSpec{}, maskError(l.Task, err)
		}
	}
	return m.jobSpec(c, l.Task, resources, l.GitCommit), nil
}

// Submit queues the scripts of a launch on the cluster that was staged for it. It returns nil if the task has none.
func (m *Manager) Submit(ctx context.Context, c *store.Cluster, l Launch) (*wire.Job, error) {
	if err := l.fetchWorkdir(ctx, nil); err != nil || !l.Task.HasJob() {
		return nil, err
	}
	job, err := m.submit(ctx, c, l.Task, c.Request.Resources, l.GitCommit)
	return job, maskError(l.Task, err)
}

// Fit returns the first of a task's candidates that a running cluster satisfies.
func Fit(c *store.Cluster, t *task.Task) (task.Resources, error) { return fitting(c, t, execFit) }

// Head returns a connection to the head of a cluster, which m.Connections owns.
func (m *Manager) Head(ctx context.Context, c *store.Cluster) (node.Client, error) {
	return m.connect(ctx, c, 0)
}

// DropBuckets deletes each of the buckets that is not persistent and that no cluster uses.
func (m *Manager) DropBuckets(ctx context.Context, uris []string, t *task.Task, events event.Sink) {
	m.dropBuckets(ctx, uris, jobEnv(t), events)
}

// AdmitPeers lets the hosts of a job group reach a cluster, where its provider has to be told of them.
func (m *Manager) AdmitPeers(ctx context.Context, c *store.Cluster, hosts []wire.Host) error {
	p, err := m.Provider(c.Offer.Provider)
	admitter, ok := p.(provider.PeerFirewall)
	if !ok {
		return err
	}
	var peers []netip.Addr
	for _, host := range hosts {
		if peer, err := netip.ParseAddr(host.IP); err == nil {
			peers = append(peers, peer)
		}
	}
	if err := admitter.AllowPeers(ctx, c.Ref(), c.Nodes, peers); err != nil {
		return fmt.Errorf("letting the group's nodes through the firewall: %w", err)
	}
	return nil
}

// ErrOutcomeNotKept means that ReleaseWhenIdle has succeeded, but that the job's outcome will go with the machines.
var ErrOutcomeNotKept = errors.New(
	"it has nowhere to keep its outcome; the page on its cloud says whether more rights would give it a place")

// ReleaseWhenIdle has the cluster of a managed job give up its machines once it has been idle for a
// time, in a way that keeps the job's outcome if there is one. Any error but ErrOutcomeNotKept says why the machines will stay.
func (m *Manager) ReleaseWhenIdle(ctx context.Context, c *store.Cluster, idleMinutes int) error {
	return m.setRelease(ctx, c, &wire.Autodown{Idle: time.Duration(idleMinutes) * time.Minute, WaitFor: wire.WaitForJobs})
}

func (m *Manager) setRelease(ctx context.Context, c *store.Cluster, timer *wire.Autodown) error {
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return err
	}
	autostop := &task.Autostop{IdleMinutes: int(math.Ceil(timer.Idle.Minutes())), Down: true, WaitFor: string(timer.WaitFor)}
	policy := wire.Policy{Hooks: wireHooks(c.Request.Hooks), Autodown: timer}
	var shortfall error
	// A stopped machine keeps the whole log, so that is preferred wherever it ends the bill.
	// A provider that is neither of these hands back the Ending that a node leaves.
	if ender, ok := p.(provider.AutostopPreparer); ok && canStop(p, c.Offer) == nil && !c.Offer.BilledStopped {
		autostop.Down, policy.Autodown.Stop = false, true
		policy.Autodown.Recipes, err = ender.PrepareAutostop(ctx, c.Ref(), autostop)
	} else if keeper, ok := p.(provider.OutcomeRecorder); ok {
		policy.Autodown.Report, policy.Autodown.Recipes, err = keeper.PrepareOutcome(ctx, c.Ref(), c.Nodes)
		if policy.Autodown.Report == nil {
			shortfall = ErrOutcomeNotKept
		}
	}
	if err != nil {
		return err
	}
	m.Linger.apply(timer)
	autostop.IdleMinutes = max(autostop.IdleMinutes, int(timer.Idle.Minutes()))
	var result wire.PolicyResult
	err = m.onHead(ctx, c, func(head node.Client) (err error) {
		result, err = head.SetPolicyWithReport(ctx, policy)
		return err
	})
	if err != nil {
		return fmt.Errorf("setting autodown: %w", err)
	} else if result.ReportProblem != "" {
		shortfall = fmt.Errorf("%w (its head's trial failed: %s)", ErrOutcomeNotKept, result.ReportProblem)
	}
	c.Request.Autostop = autostop
	return cmp.Or(m.Store.UpdateCluster(ctx, c), shortfall)
}
