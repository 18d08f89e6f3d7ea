package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// listingLag is how long a provider may take to list what a killed launch asked for.
const listingLag = 5 * time.Minute

// Refresh brings a record in line with the truth. If the cluster is gone it
// says what happened, removes the record, and returns a *NotFoundError. A
// cluster that another operation is working on is returned as it is.
func (m *Manager) Refresh(ctx context.Context, c *store.Cluster, events event.Sink) (*store.Cluster, error) {
	return m.tryRefresh(ctx, c, nil, events)
}

func (m *Manager) tryRefresh(ctx context.Context, c *store.Cluster, headErr error, events event.Sink) (*store.Cluster, error) {
	err := m.Store.WithLease(ctx, leaseName(c.Name), "refresh", func(ctx context.Context) (err error) {
		if c, err = m.Get(ctx, c.Name); err == nil {
			c, err = m.refresh(ctx, c, headErr, events)
		}
		return err
	})
	if _, busy := errors.AsType[*store.HeldError](err); busy {
		return c, nil
	}
	return c, err
}

// refresh does not wait for the head again if headErr says that it has just failed to answer.
func (m *Manager) refresh(ctx context.Context, c *store.Cluster, headErr error, events event.Sink) (*store.Cluster, error) {
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return nil, err
	}
	inventory, err := p.Inspect(ctx, c.Ref())
	released := len(inventory.Nodes) == 0 && c.EverUp && deletesItselfAfterJob(c)
	if err == nil && (released || inventory.Ended != nil && inventory.Ended.Outcome != nil && c.ManagedBy != "") {
		return c, m.setStatus(ctx, c, store.Init, "its nodes are gone, and "+c.ManagedBy+" has yet to collect its outcome")
	}
	if err == nil && len(inventory.Nodes) == 0 && !mayHaveUnlistedNodes(c) {
		return m.forget(ctx, c, inventory, events)
	}
	return m.recordInventory(ctx, c, inventory, err, headErr, events)
}

// recordInventory gives a cluster the status that follows from its provider's answer, or from its failure to give one.
func (m *Manager) recordInventory(
	ctx context.Context, c *store.Cluster, inventory provider.Inventory, inspectErr, headErr error, events event.Sink,
) (*store.Cluster, error) {
	m.clearTried(ctx, c, events)
	status, reason, hadAutodown := c.Status, "", c.Request.Autostop != nil
	if inspectErr != nil {
		reason = fmt.Sprintf("%s could not be asked: %v", m.Describe(c.Offer.Place), inspectErr)
	} else {
		status, reason = m.statusOf(ctx, c, inventory, headErr)
		if status == store.Stopped {
			m.endUsage(ctx, c, inventory)
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if hadAutodown && c.Request.Autostop == nil {
		m.withHistory(ctx, c, events).Warnf("%s no longer has autodown; `aloft autostop %[1]s --down` sets it again.", c.Name)
	}
	if reason != c.StatusReason && reason != "" {
		m.addHistory(ctx, c, event.Warning, reason)
	} else if status != c.Status {
		m.addHistory(ctx, c, event.Note, c.Name+" is "+string(status))
	}
	return c, m.setStatus(ctx, c, status, reason)
}

// forget removes the remains and the record of a cluster that has no nodes.
func (m *Manager) forget(ctx context.Context, c *store.Cluster, inventory provider.Inventory, events event.Sink) (*store.Cluster, error) {
	const timeFormat = "2006-01-02 15:04:05 MST"
	lastSeen := c.Updated
	m.endUsage(ctx, c, inventory)
	if err := m.terminate(ctx, c, nil); err != nil {
		return c, nil //nolint:nilerr // the record stays, with the failure as its reason
	}
	story := "its nodes were removed outside aloft"
	if a := c.Request.Autostop; a != nil && a.Down { // a provider may keep no trace of it for long
		story = fmt.Sprintf("most likely by its autodown of %d idle minute(s), some time after %s", a.IdleMinutes, lastSeen.Format(timeFormat))
	}
	if len(inventory.Causes) > 0 {
		story = strings.Join(inventory.Causes, "; ")
	}
	if ended := inventory.Ended; ended != nil {
		story = ended.Reason + ", at " + ended.Time.Local().Format(timeFormat)
	}
	m.withHistory(ctx, c, events).Notef("%s is gone: %s.", c.Name, story)
	m.dropBuckets(ctx, c.Request.Buckets, nil, events)
	if a := c.Request.Autostop; inventory.Ended == nil && (a == nil || !a.Down || len(inventory.Causes) > 0) {
		m.addFailure(ctx, c, story)
	}
	return nil, &NotFoundError{c.Name}
}

// endUsage stops a cluster's cost at the time when its nodes ended, if the provider knows that.
func (m *Manager) endUsage(ctx context.Context, c *store.Cluster, inventory provider.Inventory) {
	if inventory.Ended != nil && (len(inventory.Nodes) == 0 || !c.Offer.BilledStopped) {
		_ = m.Store.EndUsage(ctx, c, inventory.Ended.Time) // or else it ends now
	}
}

// updateNodes notes which of the recorded nodes are stopped or lost, and the addresses that they got when last started.
func updateNodes(c *store.Cluster, found []provider.Node) (moved bool) {
	c.Nodes = slices.Clone(c.Nodes)
	for i := range c.Nodes {
		n := &c.Nodes[i]
		if now, ok := findNode(found, n.Index); ok && now.Instance == n.Instance {
			moved = moved || n.Stopped != now.Stopped || n.Login.Host != now.Login.Host || n.Login.Port != now.Login.Port
			n.Stopped, n.Login.Host, n.Login.Port = now.Stopped, now.Login.Host, now.Login.Port
			n.Problem = now.Problem
		} else {
			n.Problem = "it is gone"
		}
	}
	return moved
}

// statusOf decides the state of a cluster that has some nodes.
func (m *Manager) statusOf(ctx context.Context, c *store.Cluster, inventory provider.Inventory, headErr error) (store.Status, string) {
	if !c.EverUp {
		if len(inventory.Nodes) > 0 {
			c.Nodes = inventory.Nodes
		}
		if IsQueued(c) {
			return store.Init, queued
		}
		return store.Init, unfinished
	}
	if updateNodes(c, inventory.Nodes) {
		headErr = nil
	}
	if len(inventory.Nodes) >= c.Request.NumNodes && !slices.ContainsFunc(inventory.Nodes, func(n provider.Node) bool { return !n.Stopped }) {
		return store.Stopped, ""
	}
	var problems []string
	for index := range c.Request.NumNodes {
		if n, ok := findNode(inventory.Nodes, index); !ok {
			problems = append(problems, wire.NodeName(index)+" is gone")
		} else if n.Problem != "" {
			problems = append(problems, wire.NodeName(index)+": "+n.Problem)
		}
	}
	head, hasHead := findNode(inventory.Nodes, 0)
	if !hasHead || head.Problem != "" {
		return store.Init, summarise(append(problems, inventory.Causes...))
	}
	var health wire.Health
	if headErr == nil {
		health, headErr = m.health(ctx, c)
	}
	if headErr == nil {
		adoptPolicy(c, health.Policy)
		c.LastJobID = max(c.LastJobID, health.LastJobID)
	}
	switch {
	case len(problems) > 0 && health.TearingDown == nil:
		return store.Init, summarise(append(problems, inventory.Causes...))
	case headErr != nil:
		return store.Init, headErr.Error()
	}
	status, reason := statusOfHealth(c, health)
	if status != store.Up {
		return status, reason
	}
	if health.TeardownError != "" {
		problems = append(problems, "it is idle, but stays up: "+health.TeardownError)
	}
	for _, n := range inventory.Nodes {
		if n.Warning != "" {
			problems = append(problems, wire.NodeName(n.Index)+": "+n.Warning)
		}
	}
	return store.Up, summarise(problems)
}

func statusOfHealth(c *store.Cluster, health wire.Health) (store.Status, string) {
	if ending := health.TearingDown; ending != nil {
		if health.TeardownError != "" {
			return store.Autostopping, ending.Reason + " failed, and is being retried: " + health.TeardownError
		}
		return store.Autostopping, ending.Reason
	}
	if len(health.ClusterConfig.Nodes) != c.Request.NumNodes {
		return store.Init, unfinished
	}
	var problems []string
	for _, worker := range health.Workers {
		if worker.Error != "" {
			problems = append(problems, "the head could not reach "+worker.Error)
		}
	}
	if len(problems) > 0 {
		return store.Init, summarise(problems)
	}
	return store.Up, ""
}

func summarise(problems []string) string {
	const most = 6
	if len(problems) > most {
		problems = append(problems[:most:most], fmt.Sprintf("and %d more", len(problems)-most))
	}
	return strings.Join(problems, "; ")
}

// explain replaces the error of a head that cannot be reached with the cause, as far as that can be found.
func (m *Manager) explain(ctx context.Context, c *store.Cluster, err error) error {
	if !isUnreachable(err) && !errors.Is(err, wire.ErrInterrupted) {
		return err
	}
	headErr := err
	if unreached, ok := errors.AsType[*UnreachableError](err); ok && unreached.Node > 0 {
		headErr = nil
	}
	if m.wasTakenDown(ctx, c) {
		return takenDown(c)
	}
	var story string
	now, refreshErr := m.tryRefresh(ctx, c, headErr, func(e event.Event) { story = e.Text })
	switch {
	case isNotFound(refreshErr) && story != "":
		return errors.New(strings.TrimSuffix(story, "."))
	case refreshErr == nil && now.Status != store.Up:
		return notUp(now)
	}
	return err
}

// wasTakenDown reports whether another command has removed a cluster, or is doing so.
func (m *Manager) wasTakenDown(ctx context.Context, c *store.Cluster) bool {
	now, err := m.Get(ctx, c.Name)
	return isNotFound(err) || err == nil && (now.ID != c.ID || now.StatusReason == terminating)
}

func takenDown(c *store.Cluster) error { return fmt.Errorf("%s has been taken down", c.Name) }

func notUp(c *store.Cluster) error {
	return errcode.WithDetail(errcode.Detail{Kind: errcode.ClusterNotUp, ClusterStatus: string(c.Status)}, whyNotUp(c))
}

func whyNotUp(c *store.Cluster) error {
	switch a := c.Request.Autostop; {
	case c.Status == store.Stopped:
		return fmt.Errorf("%s is stopped; `aloft start %[1]s` starts it", c.Name)
	case c.Status == store.Autostopping && a != nil && !a.Down:
		return fmt.Errorf("%s is stopping itself: %s", c.Name, c.StatusReason)
	case c.Status == store.Autostopping:
		return fmt.Errorf("%s is removing itself: %s", c.Name, c.StatusReason)
	}
	return fmt.Errorf("%s is not up: %s\n`aloft launch -c %[1]s` repairs it, and `aloft down %[1]s` removes it", c.Name, c.StatusReason)
}
