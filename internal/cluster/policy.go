package cluster

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// autostopOf returns the setting in force after a launch, or nil for none.
func autostopOf(t *task.Task, previous *task.Autostop) *task.Autostop {
	switch {
	case t.Autostop == nil:
		return previous
	case t.Autostop.Off:
		return nil
	}
	autostop := *t.Autostop
	// With 0 the cluster could go after its timer is set and before it gets its job.
	autostop.IdleMinutes = max(autostop.IdleMinutes, 1)
	return &autostop
}

// bootTimeout is how long a new cluster lasts if its launch is killed before it sets the idle timer. It is 0 if it is to stay up.
func bootTimeout(c *store.Cluster, req provider.Request) time.Duration {
	const forAController = 10 * time.Minute
	switch {
	case req.Autostop != nil:
		return time.Duration(req.Autostop.IdleMinutes) * time.Minute
	case c.ManagedBy != "":
		return forAController
	}
	return 0
}

// describeTimer continues a sentence that says that a cluster is up.
func describeTimer(autostop *task.Autostop) string {
	if autostop == nil {
		return ""
	}
	return fmt.Sprintf(", until it has been idle for %d minute(s)", autostop.IdleMinutes)
}

// SetAutostop replaces a running cluster's setting; nil cancels it.
func (m *Manager) SetAutostop(ctx context.Context, name string, autostop *task.Autostop, events event.Sink) error {
	c, err := m.running(ctx, name, events)
	if err != nil {
		return err
	}
	if err := m.checkAutostop(c, autostop); err != nil {
		return err
	}
	if rule := m.gpuRule(c.Workspace, c.ManagedBy, c.Offer); rule != nil {
		events.Warnf("The workspace %s still ends %s once its GPUs have been idle for %d minute(s).", c.Workspace, name, rule.IdleMinutes)
	}
	return m.withLease(ctx, name, "autostop", events, func(ctx context.Context) error {
		c, err := m.Get(ctx, name)
		if err != nil {
			return err
		}
		return m.applyPolicy(ctx, c, autostop, c.Request.Hooks)
	})
}

// applyPolicy sets autodown and hooks on the head, and records them. Without webhooks, the head keeps those that it has.
func (m *Manager) applyPolicy(
	ctx context.Context, c *store.Cluster, autostop *task.Autostop, hooks []task.Hook, webhooks ...task.Webhook,
) error {
	rule := m.gpuRule(c.Workspace, c.ManagedBy, c.Offer)
	if autostop = cmp.Or(autostop, rule); autostop.WaitsForGPU() && !HasGPUs(c) {
		return errNoGPUs
	}
	if autostop == nil && c.Request.Autostop == nil && len(hooks)+len(c.Request.Hooks) == 0 {
		return nil
	}
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return err
	}

	policy := wire.Policy{Hooks: wireHooks(hooks)}
	if autostop != nil {
		recipes, err := prepareAutostop(ctx, p, c, autostop)
		if err != nil {
			return fmt.Errorf("%s could not end itself when idle: %w", c.Name, err)
		}
		policy.Autodown = &wire.Autodown{
			Idle: time.Duration(autostop.IdleMinutes) * time.Minute, WaitFor: cmp.Or(wire.WaitFor(autostop.WaitFor), wire.WaitForJobsAndSSH),
			Stop: !autostop.Down, Recipes: recipes, GPUsIdle: gpuTimer(autostop, rule),
		}
		policy.Warnings = idleWarnings(c, webhooks, policy.Autodown)
	}

	if err := m.onHead(ctx, c, func(head node.Client) error { return head.SetPolicy(ctx, policy) }); err != nil {
		return fmt.Errorf("setting autodown and hooks: %w", err)
	}

	cancelled := autostop == nil && c.Request.Autostop != nil
	c.Request.Autostop, c.Request.Hooks = autostop, hooks
	if err := m.Store.UpdateCluster(ctx, c); err != nil || !cancelled {
		return err
	}
	_, err = prepareAutostop(ctx, p, c, nil)
	return err
}

func wireHooks(hooks []task.Hook) (all []wire.Hook) {
	for _, hook := range hooks {
		converted := wire.Hook{Run: hook.Run, Timeout: hook.Timeout}
		for _, name := range hook.Events {
			converted.Events = append(converted.Events, wire.HookEvent(name))
		}
		all = append(all, converted)
	}
	return all
}

// prepareAutostop lets a cluster's nodes end themselves, or for nil takes that right away.
func prepareAutostop(ctx context.Context, p provider.Provider, c *store.Cluster, autostop *task.Autostop) ([]wire.Recipe, error) {
	switch p := p.(type) {
	case provider.AutostopPreparer:
		return p.PrepareAutostop(ctx, c.Ref(), autostop)
	case provider.AutodownPreparer:
		if autostop == nil {
			return nil, p.PrepareAutodown(ctx, c.Ref(), -1)
		}
		return nil, p.PrepareAutodown(ctx, c.Ref(), autostop.IdleMinutes)
	}
	return nil, nil
}

// adoptPolicy copies the head's policy into the record, as another client may have changed it.
func adoptPolicy(c *store.Cluster, policy wire.Policy) {
	c.Request.Autostop, c.Request.Hooks = nil, nil
	if a := policy.Autodown; a != nil {
		c.Request.Autostop = &task.Autostop{IdleMinutes: int(a.Idle.Minutes()), Down: !a.Stop, WaitFor: string(a.WaitFor)}
	}
	for _, hook := range policy.Hooks {
		converted := task.Hook{Run: hook.Run, Timeout: hook.Timeout}
		for _, name := range hook.Events {
			converted.Events = append(converted.Events, string(name))
		}
		c.Request.Hooks = append(c.Request.Hooks, converted)
	}
}

// hookTime is the longest that hooks can take.
func hookTime(hooks []task.Hook) time.Duration {
	var total time.Duration
	for _, hook := range hooks {
		total += hook.Timeout
	}
	return total
}
