package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

func canStop(p provider.Provider, offer provider.Offer) error {
	if stopper, ok := p.(provider.Stopper); ok {
		return errcode.WithKind(errcode.NotSupported, stopper.CanStop(offer))
	}
	return provider.ErrCannotStop
}

// CheckStop says why the machines of an offer could not be turned off with their disks kept.
func (m *Manager) CheckStop(offer provider.Offer) error {
	p, err := m.Provider(offer.Provider)
	if err != nil {
		return err
	}
	return canStop(p, offer)
}

// CanStop reports whether a cluster could be turned off and keep its disks.
func (m *Manager) CanStop(c *store.Cluster) bool { return c.EverUp && m.SupportsStop(c) }

// SupportsStop is CanStop for a cluster that may have yet to come up.
func (m *Manager) SupportsStop(c *store.Cluster) bool { return m.CheckStop(c.Offer) == nil }

// checkAutostop refuses a setting that would have to stop nodes that cannot be stopped.
func (m *Manager) checkAutostop(c *store.Cluster, autostop *task.Autostop) error {
	if autostop == nil || autostop.Down {
		return nil
	}
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return err
	}
	if err := canStop(p, c.Offer); err != nil {
		return provider.RefuseAutostop(err)
	}
	return nil
}

// Stop turns a cluster's nodes off, and keeps their disks.
func (m *Manager) Stop(ctx context.Context, name string, how Down, events event.Sink) error {
	return m.withLease(ctx, name, "stop", events, func(ctx context.Context) error {
		c, err := m.Get(ctx, name)
		if err != nil {
			return err
		}
		p, err := m.Provider(c.Offer.Provider)
		if err != nil {
			return err
		}
		if err := canStop(p, c.Offer); err != nil {
			return fmt.Errorf("%w; `aloft down %s` removes it", err, name)
		} else if !c.EverUp {
			return fmt.Errorf("%s, so it has nothing to keep; `aloft down %s` removes it", unfinished, name)
		}
		events := m.withHistory(ctx, c, events)
		err = events.Step("Stopping "+name, func() error {
			m.endJobsAndRunHooks(ctx, c, how, wire.HookStop, events)
			if err := m.flushMounts(ctx, c, how, events); err != nil { // a stopped cluster may be removed without being asked
				return err
			}
			m.Connections.drop(c.ID)
			if err := m.awaitListing(ctx, p, c, events); err != nil {
				return err
			}
			if err := m.setStatus(ctx, c, store.Init, "stopping"); err != nil {
				events.Warnf("%v", err) // a full disk must not keep machines running
			}
			if err := p.(provider.Stopper).Stop(ctx, c.Ref(), events); err != nil {
				return errors.Join(err, m.setStatus(ctx, c, store.Init, "could not be stopped: "+err.Error()))
			}
			for i := range c.Nodes {
				c.Nodes[i].Stopped, c.Nodes[i].Login.Host = true, ""
			}
			return m.setStatus(ctx, c, store.Stopped, "")
		})
		if err == nil && c.Offer.BilledStopped {
			events.Warnf("%s bills stopped machines in full; only `aloft down %s` ends the cost.", p.Traits().Title, name)
		} else if err == nil && c.Offer.StoppedCost > 0 {
			events.Warnf("%s bills up to $%.2f an hour while it is stopped; `aloft down %s` ends that.", p.Traits().Title, c.HourlyCost(), name)
		}
		return err
	})
}

// Start says how to start a cluster again.
type Start struct {
	// Autostop replaces the cluster's setting, if it is not nil.
	Autostop *task.Autostop `json:"autostop,omitempty"`
	// Force also checks and repairs a cluster that is up.
	Force        bool `json:"force,omitempty"`
	RetryUntilUp bool `json:"retry_until_up,omitempty"`
}

// Start brings a stopped or damaged cluster up in the place where it was.
func (m *Manager) Start(ctx context.Context, name string, how Start, events event.Sink) error {
	c, err := m.Get(ctx, name)
	if err == nil {
		c, err = m.awaitAutodown(ctx, c, events)
	}
	switch {
	case err != nil:
		return err
	case !c.EverUp:
		return fmt.Errorf("%s; run `aloft launch -c %s` again", unfinished, name)
	case c.Status == store.Up && !how.Force && how.Autostop == nil:
		events.Notef("%s is up already.", name)
		return nil
	}
	if err := m.checkAutostop(c, how.Autostop); err != nil {
		return err
	}
	return m.withLease(ctx, name, purposeLaunch, events, func(ctx context.Context) error {
		c, err := m.Get(ctx, name)
		if err != nil {
			return err
		}
		events, t, restored := m.withHistory(ctx, c, events), &task.Task{Autostop: how.Autostop}, c.Request.Autostop
		if restored != nil && restored.IdleMinutes == 0 { // it would stop again at once
			restored = nil
		}
		before := slices.Clone(c.Nodes)
		if err := m.restart(ctx, c, t, c.Request, how.RetryUntilUp, events); err != nil {
			return err
		}
		if !slices.EqualFunc(before, c.Nodes, isSameNode) {
			events.Warnf("The new nodes lack the files and setup of earlier launches; run `aloft launch -c %s` with the task again.", name)
		}
		return m.applyPolicy(ctx, c, autostopOf(t, restored), c.Request.Hooks)
	})
}
