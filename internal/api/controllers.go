package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// What a controller's server shares with its node.
const (
	ControllerRests = wire.DaemonIdleExit
	MemoryLimitVar  = provider.MemoryLimitVar
)

// IsController reports whether a cluster's name is a controller's.
func IsController(name string) bool { return cluster.IsController(name) }

// refuseControllers keeps an operation for clusters away from controllers.
func refuseControllers(verb string, names ...string) error {
	if i := slices.IndexFunc(names, IsController); i >= 0 {
		return errcode.Errorf(errcode.Invalid,
			"%s is a controller, which `%s` does not act on; the config's jobs.controller and serve.controller set it up", names[i], verb)
	}
	return nil
}

// KnownVolumes is the request of KnowVolumes.
type KnownVolumes struct {
	Volumes []provider.Volume `json:"volumes"`
}

// KnowVolumes gives a controller its owner's records of volumes, in place of any of the same names. It makes no volume.
func (s *Service) KnowVolumes(ctx context.Context, call Call, req KnownVolumes, _ event.Sink) (None, error) {
	if s.Accounts.Hosting == nil || s.Accounts.Hosting.ControllerOn == "" {
		return None{}, errcode.Errorf(errcode.Invalid, "only a controller takes records of volumes; `aloft volumes apply` makes one")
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
	if s.Accounts.Hosting == nil || s.Accounts.Hosting.ControllerOn == "" {
		return ServiceAddresses{}, nil
	}
	var own provider.Ref
	if err := json.Unmarshal([]byte(s.Accounts.Hosting.Vars[controller.ClusterVar]), &own); err != nil {
		return ServiceAddresses{}, fmt.Errorf("reading the controller's cluster from %s: %w", controller.ClusterVar, err)
	}
	m, err := s.Admitter.Manager(ctx, call)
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
