package controller

import (
	"context"
	"errors"
	"fmt"

	"github.com/aloft-run/aloft/internal/agentbin"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	defaultCPUs        = 2
	defaultIdleMinutes = 10
)

// Kits supplies aloft for a controller's machine.
type Kits interface {
	BuildDigest() (string, error)
	Kit(ctx context.Context, arch string) (agentbin.Kit, error)
}

// Cluster is one user's controller of one kind, whether or not it has been launched.
type Cluster struct {
	Kind    Kind
	Manager *cluster.Manager
	Kits    Kits
	// NewToken makes the token of a new controller.
	NewToken func() string
}

// Name is the controller's cluster name.
func (c *Cluster) Name() string { return c.Kind.ClusterName(c.Manager.Caller.ID) }

// ClusterName is the name of a user's controller of this kind.
func (k Kind) ClusterName(ownerID string) string { return cluster.ControllerName(string(k), ownerID) }

// Placement is where the config wants it.
func (c *Cluster) Placement() config.Placement { return c.Manager.Config.Placement(string(c.Kind)) }

func (c *Cluster) role() provider.Controller {
	return provider.Controller{Durable: c.Placement().HighAvailability}
}

// Record returns its record, or nil if it has never been up.
func (c *Cluster) Record(ctx context.Context) (*store.Cluster, error) {
	record, err := c.Manager.Get(ctx, c.Name())
	if isGone(err) || err == nil && !record.EverUp {
		return nil, nil
	}
	return record, err
}

func isGone(err error) bool {
	_, gone := errors.AsType[*cluster.NotFoundError](err)
	return gone
}

// Choices completes the task of Source, and lists the ways to launch it.
func (c *Cluster) Choices(ctx context.Context, t *task.Task) ([]plan.Choice, error) {
	if err := complete(t, c.Kind); err != nil {
		return nil, fmt.Errorf("%s.controller: %w", c.Kind, err)
	}
	return c.Manager.ControllerChoices(ctx, c.Name(), t, c.role())
}

// Launch makes the cluster. Open then starts the controller on it.
func (c *Cluster) Launch(ctx context.Context, t *task.Task, choices []plan.Choice, events event.Sink) error {
	l := cluster.Launch{Name: c.Name(), Task: t, Choices: choices, YAML: Source(c.Placement()), ManagedBy: cluster.ManagedByController}
	if _, err := c.Manager.Launch(ctx, l, events); err != nil {
		return fmt.Errorf("launching the controller: %w", err)
	}
	record, err := c.Manager.Get(ctx, c.Name())
	if err != nil || t.Autostop != nil || !c.Manager.CanStop(record) || record.Offer.BilledStopped {
		return err
	}
	if err := c.Manager.SetAutostop(ctx, c.Name(), &task.Autostop{IdleMinutes: defaultIdleMinutes}, events); err != nil {
		events.Warnf("The controller will stay on when it is idle: %v", err)
	}
	return nil
}

// NoteDrift says which of the config's keys a controller that exists does not follow.
func (c *Cluster) NoteDrift(record *store.Cluster, events event.Sink) error {
	p := c.Placement()
	switch {
	case p.Consolidated != nil && *p.Consolidated:
		return fmt.Errorf("%s is true, but your work is on the controller %s; remove the key, or run `aloft down %[2]s` first",
			p.Key("consolidation_mode"), record.Name)
	case p.AskedBy() != "" && roleOf(record) != c.role():
		return fmt.Errorf("%s cannot change while %s exists; set it back, or run `aloft down %[2]s` first",
			p.Key("high_availability"), record.Name)
	case p.AskedBy() != "" && record.CreationYAML != "" && record.CreationYAML != Source(p):
		events.Warnf("%s keeps the resources and autostop that it was launched with; %s.controller applies after `aloft down %[1]s`.",
			record.Name, c.Kind)
	}
	return nil
}

func roleOf(record *store.Cluster) provider.Controller {
	if role := record.Request.Controller; role != nil {
		return *role
	}
	return provider.Controller{}
}
