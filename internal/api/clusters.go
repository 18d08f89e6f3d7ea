package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// maxParallel bounds the clusters that one operation works on at once.
const maxParallel = 32

// Cluster is a cluster as it was last seen.
type Cluster struct {
	Name      string `json:"name"`
	ID        string `json:"id"`
	CloudName string `json:"cloud_name"`
	Owner     Caller `json:"owner"`
	Workspace string `json:"workspace"`
	// ManagedBy names the job, pool or service that made it, if one did.
	ManagedBy string `json:"managed_by,omitempty"`
	// Cloud is the provider's title, and Infra that with the region.
	Cloud string `json:"cloud"`
	Infra string `json:"infra"`

	Status   string    `json:"status"`
	Reason   string    `json:"reason,omitempty"`
	EverUp   bool      `json:"ever_up"`
	CanStop  bool      `json:"can_stop,omitempty"`
	Launched time.Time `json:"launched"`
	Updated  time.Time `json:"updated"`

	NumNodes  int             `json:"num_nodes"`
	Offer     provider.Offer  `json:"offer"`
	Resources task.Resources  `json:"resources"`
	Nodes     []provider.Node `json:"nodes"`
	Autostop  *task.Autostop  `json:"autostop,omitempty"`

	// Cost is what it has cost so far, in USD. Only Status fills it in.
	Cost float64 `json:"cost,omitempty"`
	// UpSince is when it last came up, which a launch on a running cluster does not change. StatusRequest.Activity asks for it.
	UpSince time.Time `json:"up_since,omitzero"`
	// Activity is set if it was asked for, and the cluster is up and has GPUs.
	Activity *Activity `json:"activity,omitempty"`

	LastUse         string `json:"last_use"`
	CreationCommand string `json:"creation_command"`
	CreationYAML    string `json:"creation_yaml"`
	ConfigHash      string `json:"config_hash"`
}

// IsUp reports whether all its nodes were running and well.
func (c *Cluster) IsUp() bool { return c.Status == string(store.Up) }

// IsStopped reports whether all its nodes were off.
func (c *Cluster) IsStopped() bool { return c.Status == string(store.Stopped) }

// HourlyCost is what it costs now, in USD.
func (c *Cluster) HourlyCost() float64 {
	if c.IsStopped() {
		return c.Offer.HourlyCostStopped() * float64(c.NumNodes)
	}
	return c.Offer.HourlyCost * float64(c.NumNodes)
}

func describe(m *cluster.Manager, c *store.Cluster) Cluster {
	return Cluster{
		Name: c.Name, ID: c.ID, CloudName: c.CloudName, Owner: Caller{ID: c.OwnerID, Name: c.OwnerName}, Workspace: c.Workspace,
		ManagedBy: c.ManagedBy, Cloud: m.Title(c.Offer.Provider), Infra: m.Describe(c.Offer.Place),
		Status: string(c.Status), Reason: c.StatusReason, EverUp: c.EverUp, CanStop: m.CanStop(c), Launched: c.Launched, Updated: c.Updated,
		NumNodes: c.Request.NumNodes, Offer: c.Offer, Resources: c.Request.Resources, Nodes: c.Nodes, Autostop: c.Request.Autostop,
		LastUse: c.LastUse, CreationCommand: c.CreationCommand, CreationYAML: c.CreationYAML, ConfigHash: c.ConfigHash,
	}
}

// redacted is what the others in its workspace may know of a cluster: who holds what, where, and since when.
func (c Cluster) redacted() Cluster {
	offer := redactOffer(c.Offer)
	return Cluster{
		Name: c.Name, ID: c.ID, Owner: c.Owner, Workspace: c.Workspace, Cloud: c.Cloud, Infra: c.Infra, Status: c.Status, EverUp: c.EverUp,
		Launched: c.Launched, Updated: c.Updated, NumNodes: c.NumNodes, Offer: offer, Autostop: c.Autostop, ManagedBy: c.ManagedBy,
	}
}

// CheckClusterName refuses a name that a user's cluster cannot have.
func CheckClusterName(name string) error { return cluster.CheckName(name) }

// DownOptions says how to remove clusters.
type DownOptions = cluster.Down

// DownRequest is clusters, and how to remove them.
type DownRequest struct {
	OnClusters
	DownOptions
	// Controller must be set to remove one, whose records and logs go with it.
	Controller bool `json:"controller,omitempty"`
}

// Down removes clusters, all at once. Its error names each that is still there.
func (s *Service) Down(ctx context.Context, call Call, req DownRequest, events event.Sink) (None, error) {
	if i := slices.IndexFunc(req.Clusters, IsController); i >= 0 && !req.Controller {
		return None{}, errcode.Errorf(errcode.Invalid, "%s is a controller; to remove it, name it alone and in full", req.Clusters[i])
	}
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return None{}, err
	}
	defer s.updateSSHConfig(ctx, m, call, events)
	return None{}, forEach(req.Clusters, func(name string) error {
		if _, err := m.Get(ctx, name); is[*cluster.NotFoundError](err) {
			events.Notef("%s has no machines, and any launch of it has been cancelled.", name)
		}
		// Without a record there is no owner, and taking the name's lease would end whoever is launching under it.
		if call.Needs(auth.Admin, "") != nil {
			if err := awaitCancelledLaunches(ctx, m.Store, call, name); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			} else if _, err := m.Get(ctx, name); is[*cluster.NotFoundError](err) {
				return nil
			}
		}
		if err := m.Down(ctx, name, req.DownOptions, events); err != nil {
			return fmt.Errorf("%s was not terminated and stays on record; run `aloft down %[1]s` again: %w", name, err)
		}
		return nil
	})
}

// MaxIdleMinutes is ten years.
const MaxIdleMinutes = 10 * 365 * 24 * 60

// AutostopRequest is clusters and their new setting, without which it is cancelled.
type AutostopRequest struct {
	OnClusters
	Autostop *task.Autostop `json:"autostop,omitempty"`
}

// Autostop replaces the setting of clusters.
func (s *Service) Autostop(ctx context.Context, call Call, req AutostopRequest, events event.Sink) (None, error) {
	if err := refuseControllers("autostop", req.Clusters...); err != nil {
		return None{}, err
	}
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return None{}, err
	}
	return None{}, forEach(req.Clusters, func(name string) error {
		if err := m.SetAutostop(ctx, name, req.Autostop, events); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	})
}

func forEach(names []string, do func(name string) error) error {
	errs := make([]error, len(names))
	var work errgroup.Group
	work.SetLimit(maxParallel)
	for i, name := range names {
		work.Go(func() error {
			errs[i] = do(name)
			return nil
		})
	}
	return errors.Join(append(errs, work.Wait())...)
}

// History returns the events of the latest cluster of that name, even if it is gone.
func (s *Service) History(ctx context.Context, call Call, req OnCluster, _ event.Sink) ([]event.Event, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	// The record is gone with the cluster, but its history is still its owner's.
	if owner, err := m.Store.EventsOwner(ctx, req.Cluster); err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	} else if err == nil && !call.Owns(owner) {
		return nil, call.MayUse(auth.Target{Kind: auth.ClusterKind, Name: req.Cluster}, auth.Ownership{OwnerID: owner})
	}
	return m.History(ctx, req.Cluster)
}

// Endpoints maps each open port of a cluster to its address.
func (s *Service) Endpoints(ctx context.Context, call Call, req OnCluster, _ event.Sink) (map[int]string, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	c, err := m.Get(ctx, req.Cluster)
	if err != nil {
		return nil, err
	}
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return nil, err
	}
	opener, ok := p.(provider.PortOpener)
	if !ok || len(c.Request.Resources.Ports) == 0 {
		return nil, fmt.Errorf("%s has no open ports; open them with `aloft launch -c %[1]s --ports PORT`, or use `aloft port-forward`", c.Name)
	}
	return opener.Endpoints(ctx, c.Ref())
}
