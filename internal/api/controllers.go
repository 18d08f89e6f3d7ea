package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

type (
	// ControllerKind is what a controller looks after.
	ControllerKind = controller.Kind
	// ControllerEffort is how far a command goes to reach one.
	ControllerEffort = controller.Effort
	// ControllerLink is the way to its server.
	ControllerLink = controller.Link
)

// The kinds of controller, the efforts to reach one, and what its server shares with its node.
const (
	JobsController  = controller.Jobs
	ServeController = controller.Serve

	Glance = controller.Glance
	Wake   = controller.Wake
	Renew  = controller.Renew

	ControllerTokenVar = controller.TokenVar
	ControllerRests    = wire.ResidentRests
	MemoryLimitVar     = provider.MemoryLimitVar
)

// IsController reports whether a cluster's name is a controller's.
func IsController(name string) bool { return cluster.IsController(name) }

// CheckControllerKeys refuses the keys that place a controller and would have no effect.
func CheckControllerKeys(call Call, kind ControllerKind) error {
	return controller.CheckKeys(call.Config, kind)
}

// refuseControllers keeps an operation for clusters away from controllers.
func refuseControllers(verb string, names ...string) error {
	if i := slices.IndexFunc(names, IsController); i >= 0 {
		return errorf(Invalid, "%s is a controller, which `%s` does not act on; the config's jobs.controller and serve.controller set it up", names[i], verb)
	}
	return nil
}

// PlacedController is the caller's controller on a cluster of its own. It is no operation, as only their own machine launches one.
type PlacedController struct {
	service *Service
	call    Call
	cluster *controller.Cluster
}

// ControllerOf returns the caller's controller of a kind, whether or not it has been launched.
func ControllerOf(ctx context.Context, s *Service, call Call, kind ControllerKind) (*PlacedController, error) {
	m, err := s.manager(ctx, call)
	if err != nil {
		return nil, err
	}
	kits, _ := s.agents.(controller.Kits)
	return &PlacedController{s, call, &controller.Cluster{Kind: kind, Manager: m, Kits: kits, NewToken: NewSecret}}, nil
}

// Name is that of its cluster.
func (p *PlacedController) Name() string { return p.cluster.Name() }

// Open returns the way to the controller. That is nil if there is none, or if it is stopped and effort is Glance.
func (p *PlacedController) Open(ctx context.Context, effort ControllerEffort, events event.Sink) (*ControllerLink, error) {
	record, err := p.cluster.Record(ctx)
	if record == nil {
		return nil, err
	}
	if effort == Renew {
		if err := p.cluster.NoteDrift(record, events); err != nil {
			return nil, err
		}
	}
	link, err := p.cluster.Open(ctx, record, effort, events)
	if lost, ok := errors.AsType[*controller.LostError](err); ok && lost.Idle {
		return nil, nil
	} else if errors.Is(err, controller.ErrStopped) {
		events.Notef("The controller %s is stopped, and was not asked.", record.Name)
		return nil, nil
	}
	return link, err
}

// Launch makes the controller's cluster, if agree accepts the plan.
func (p *PlacedController) Launch(ctx context.Context, agree func(Plan) error, events event.Sink) error {
	source := controller.Source(p.cluster.Placement())
	req := LaunchRequest{Cluster: p.Name(), Source: task.Secret(source)}
	m, err := p.service.admit(ctx, p.call, &req, LocalFiles{Vars: p.call.Vars}, policyAction{name: "launch"})
	if err != nil {
		return err
	}
	choices, err := p.cluster.Choices(ctx, req.Task)
	if err != nil {
		return err
	}
	shown, err := planOf(ctx, m, p.Name(), choices, nil)
	if err != nil {
		return err
	}
	if err := agree(shown); err != nil {
		return err
	}
	return p.cluster.Launch(ctx, req.Task, choices, events)
}

// KnownVolumes is the request of KnowVolumes.
type KnownVolumes struct {
	Volumes []provider.Volume `json:"volumes"`
}

// Volumes lists the volumes that are on record here, for the controller to know.
func (p *PlacedController) Volumes(ctx context.Context) (known KnownVolumes, _ error) {
	records, err := p.cluster.Manager.Store.Volumes(ctx)
	for _, record := range records {
		known.Volumes = append(known.Volumes, record.Volume)
	}
	return known, err
}

// KnowVolumes gives a controller its owner's records of volumes, in place of any of the same names. It makes no volume.
func (s *Service) KnowVolumes(ctx context.Context, call Call, req KnownVolumes, _ event.Sink) (None, error) {
	if s.hosting == nil || s.hosting.ControllerOn == "" {
		return None{}, errorf(Invalid, "only a controller takes records of volumes; `aloft volumes apply` makes one")
	}
	state, err := s.Store(ctx)
	if err != nil {
		return None{}, err
	}
	for _, v := range req.Volumes {
		if have, err := state.Volume(ctx, v.Name); err == nil && reflect.DeepEqual(have.Volume, v) {
			continue
		}
		record := store.Volume{
			Volume: v, OwnerID: call.Caller.ID, OwnerName: call.Caller.Name, Workspace: call.Config.ActiveWorkspace(), Created: time.Now(),
		}
		if err := errors.Join(state.RemoveVolume(ctx, v.Name), state.AddVolume(ctx, record)); err != nil {
			return None{}, fmt.Errorf("the volume %s: %w", v.Name, err)
		}
	}
	return None{}, nil
}

// ServiceAddresses says where the endpoints of services are.
type ServiceAddresses struct {
	// Controller is set if they are not on the host that the server was reached at, but behind the ports of this cluster.
	Controller string `json:"controller,omitempty"`
	// Ports maps those ports to their addresses, unless Problem says why these are not known.
	Ports   map[int]string `json:"ports,omitempty"`
	Problem string         `json:"problem,omitempty"`
}

// ServiceAddresses asks the provider of a controller's cluster how that is reached from outside.
func (s *Service) ServiceAddresses(ctx context.Context, call Call, _ None, _ event.Sink) (ServiceAddresses, error) {
	const patience = 3 * time.Second
	if s.hosting == nil || s.hosting.ControllerOn == "" {
		return ServiceAddresses{}, nil
	}
	var own provider.Ref
	if err := json.Unmarshal([]byte(s.hosting.Vars[controller.ClusterVar]), &own); err != nil {
		return ServiceAddresses{}, fmt.Errorf("reading the controller's cluster from %s: %w", controller.ClusterVar, err)
	}
	m, err := s.manager(ctx, call)
	if err != nil {
		return ServiceAddresses{}, err
	}
	p, err := m.Provider(own.Provider)
	if err != nil {
		return ServiceAddresses{}, err
	}
	found := ServiceAddresses{Controller: own.Name}
	if opener, ok := p.(provider.PortOpener); ok {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if found.Ports, err = opener.Endpoints(ctx, own); err != nil {
			found.Problem = err.Error()
		}
	}
	return found, nil
}
