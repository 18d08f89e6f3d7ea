package cluster

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/event"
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
	// With 0 the cluster could go between being armed and getting its job.
	autostop.IdleMinutes = max(autostop.IdleMinutes, 1)
	return &autostop
}

// SetAutostop replaces a running cluster's setting; nil cancels it.
func (m *Manager) SetAutostop(ctx context.Context, name string, autostop *task.Autostop, events event.Sink) error {
	if autostop != nil && !autostop.Down {
		return provider.ErrCannotStop
	}
	if _, err := m.running(ctx, name, events); err != nil {
		return err
	}
	return m.exclusively(ctx, name, "autostop", events, func(ctx context.Context) error {
		c, err := m.Get(ctx, name)
		if err != nil {
			return err
		}
		return m.applyPolicy(ctx, c, autostop, c.Request.Hooks)
	})
}

// applyPolicy arms autodown and hooks on the head, and records them.
func (m *Manager) applyPolicy(ctx context.Context, c *store.Cluster, autostop *task.Autostop, hooks []task.Hook) error {
	if autostop == nil && c.Request.Autostop == nil && len(hooks)+len(c.Request.Hooks) == 0 {
		return nil
	}
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return err
	}
	prepare := func(int) error { return nil }
	if preparer, ok := p.(provider.AutodownPreparer); ok {
		prepare = func(idleMinutes int) error { return preparer.PrepareAutodown(ctx, c.Ref(), idleMinutes) }
	}

	var policy wire.Policy
	if autostop != nil {
		if err := prepare(autostop.IdleMinutes); err != nil {
			return fmt.Errorf("%s could not remove itself when idle, so it is up without autodown; end it with `aloft down %[1]s`: %w", c.Name, err)
		}
		policy.Autodown = &wire.Autodown{
			Idle: time.Duration(autostop.IdleMinutes) * time.Minute, WaitFor: cmp.Or(wire.WaitFor(autostop.WaitFor), wire.WaitForJobsAndSSH),
		}
	}
	for _, hook := range hooks {
		converted := wire.Hook{Run: hook.Run, Timeout: hook.Timeout}
		for _, name := range hook.Events {
			converted.Events = append(converted.Events, wire.HookEvent(name))
		}
		policy.Hooks = append(policy.Hooks, converted)
	}
	if err := m.onHead(ctx, c, func(head node.Client) error { return head.SetPolicy(ctx, policy) }); err != nil {
		return fmt.Errorf("setting autodown and hooks: %w", err)
	}

	cancelled := autostop == nil && c.Request.Autostop != nil
	c.Request.Autostop, c.Request.Hooks = autostop, hooks
	if err := m.Store.UpdateCluster(ctx, c); err != nil || !cancelled {
		return err
	}
	return prepare(-1)
}

// adoptPolicy copies the head's policy into the record, as another client may have changed it.
func adoptPolicy(c *store.Cluster, policy wire.Policy) {
	c.Request.Autostop, c.Request.Hooks = nil, nil
	if a := policy.Autodown; a != nil {
		c.Request.Autostop = &task.Autostop{IdleMinutes: int(a.Idle.Minutes()), Down: true, WaitFor: string(a.WaitFor)}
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
