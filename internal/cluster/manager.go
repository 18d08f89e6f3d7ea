// Package cluster launches, uses, refreshes and removes clusters, on any provider.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// leaseWait bounds the wait for another operation on the same cluster.
const leaseWait = time.Hour

// Manager works on clusters for one caller, with that caller's configuration.
type Manager struct {
	Store       *store.Store
	Connections *Connections
	Providers   []provider.Provider
	Agents      provider.Agents
	Config      *config.Config
	Caller      auth.Caller
	// Env is what the providers were made with.
	Env provider.Env
	// Command is the caller's command line, with secrets masked.
	Command string
	// Guard, if set, refuses the clusters that the caller may not touch.
	Guard func(*store.Cluster) error
	// Sees, if set, says whether the caller may use a workspace. They know nothing of the volumes of any other.
	Sees func(workspace string) bool
	// RequestID is the same each time that a server runs one request, which then submits one job.
	RequestID string
	// Fence, if set, is asked once a cluster's lease is held, and stops a controller that has been replaced.
	Fence func(context.Context) error
	// CheckLaunch, if set, is asked once a launch holds its cluster's lease, and stops a launch that was cancelled while it waited.
	CheckLaunch func(context.Context) error
	// KeepBuckets spares those that are not persistent, for the next attempt of a managed job.
	KeepBuckets bool
	// Linger is for ReleaseWhenIdle.
	Linger Linger
	// ControllerOn is set in a controller, and is the one provider on which it has an identity.
	ControllerOn string
}

// NotFoundError means that no cluster has the name.
type NotFoundError struct{ Name string }

func (e *NotFoundError) Error() string {
	return fmt.Sprintf("there is no cluster %q; `aloft status` lists those there are", e.Name)
}

// ErrorCode implements errcode.Coder.
func (*NotFoundError) ErrorCode() errcode.Code { return errcode.NotFound }

// ErrorDetail implements errcode.Detailer.
func (*NotFoundError) ErrorDetail() errcode.Detail {
	return errcode.Detail{Kind: errcode.NoSuchCluster}
}

func isNotFound(err error) bool {
	_, ok := errors.AsType[*NotFoundError](err)
	return ok
}

// Get returns a cluster's record.
func (m *Manager) Get(ctx context.Context, name string) (*store.Cluster, error) {
	return m.guarded(m.record(ctx, name))
}

func (m *Manager) guarded(c *store.Cluster, err error) (*store.Cluster, error) {
	if err == nil && m.Guard != nil {
		err = m.Guard(c)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// record is Get for anyone's cluster.
func (m *Manager) record(ctx context.Context, name string) (*store.Cluster, error) {
	c, err := m.Store.Cluster(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return nil, &NotFoundError{name}
	}
	return c, err
}

// Provider returns the provider with a name.
func (m *Manager) Provider(name string) (provider.Provider, error) {
	i := slices.IndexFunc(m.Providers, func(p provider.Provider) bool { return p.Traits().Name == name })
	if i < 0 {
		return nil, errcode.WithKind(errcode.NotSupported, fmt.Errorf("this version of aloft does not support %s", name))
	}
	return m.Providers[i], nil
}

// Title is how a provider is displayed.
func (m *Manager) Title(name string) string {
	if p, err := m.Provider(name); err == nil {
		return p.Traits().Title
	}
	return name
}

// Describe is how a place is displayed, as in "Kubernetes (prod)".
func (m *Manager) Describe(place provider.Place) string {
	switch {
	case place.Zone != "" && place.Region != "" && !strings.HasPrefix(place.Zone, place.Region):
		return m.Title(place.Provider) + " (" + place.Region + ", " + place.Zone + ")"
	case place.Zone != "":
		return m.Title(place.Provider) + " (" + place.Zone + ")"
	case place.Region != "":
		return m.Title(place.Provider) + " (" + place.Region + ")"
	}
	return m.Title(place.Provider)
}

// The purposes of leases that affect each other.
const (
	purposeLaunch = "launch"
	purposeDown   = "down"
)

// withLease runs work once no other operation holds the cluster. A down does
// not wait for a launch, which may be queued for hours, but ends it.
func (m *Manager) withLease(ctx context.Context, name, purpose string, events event.Sink, work func(context.Context) error) error {
	start, told := time.Now(), false
	return retry.Policy{Pause: 50 * time.Millisecond}.Do(ctx, func(int) error {
		err := m.Store.WithLease(ctx, leaseName(name), purpose, func(ctx context.Context) error {
			if m.Fence != nil {
				if err := m.Fence(ctx); err != nil {
					return err
				}
			}
			if m.CheckLaunch != nil && purpose == purposeLaunch {
				if err := m.CheckLaunch(ctx); err != nil {
					return err
				}
			}
			return work(ctx)
		})
		held, isHeld := errors.AsType[*store.HeldError](err)
		if !isHeld {
			return err
		}
		if purpose == purposeDown && held.Purpose == purposeLaunch {
			if err := m.Store.RecallLease(ctx, leaseName(name), purposeLaunch); err != nil {
				return err
			}
		}
		if time.Since(start) > leaseWait {
			return fmt.Errorf("%s is still busy with another %w", name, held)
		}
		if !told && time.Since(start) > time.Second {
			events.Notef("Waiting for another %v on %s to finish.", held, name)
			told = true
		}
		return retry.Again(err)
	})
}

func leaseName(cluster string) string { return "cluster/" + cluster }

// setStatus saves a record with a new state. It does so even if ctx has ended.
func (m *Manager) setStatus(ctx context.Context, c *store.Cluster, status store.Status, reason string) error {
	ctx, before := context.WithoutCancel(ctx), c.Status
	c.Status, c.StatusReason, c.Updated = status, reason, time.Now()
	c.EverUp = c.EverUp || status == store.Up
	err := m.Store.UpdateCluster(ctx, c)
	switch {
	case err != nil || status == before:
	case status == store.Up, status == store.Stopped && c.Offer.StoppedCost > 0:
		err = m.Store.StartUsage(ctx, c, c.Updated)
	case status == store.Stopped && !c.Offer.BilledStopped:
		err = m.Store.EndUsage(ctx, c, c.Updated)
	}
	return err
}
