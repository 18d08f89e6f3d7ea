package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/serve"
	"github.com/aloft-run/aloft/internal/store"
)

// serviceWorld is serve.World.
type serviceWorld struct{ *Service }

func (w serviceWorld) Open(ctx context.Context, service store.Service, spec *serve.Spec, purpose serve.Purpose) (serve.Clusters, error) {
	var m *cluster.Manager
	var bundle Bundle
	call, err := w.Thaw(ctx, spec.Caller)
	if purpose == serve.ToTend {
		m, err = w.caretaker(ctx, Caller{ID: service.OwnerID, Name: service.OwnerName}, service.Workspace, call, err)
	} else if err = cmp.Or(err, call.Needs(User, "launching a replica")); err == nil {
		if err := json.Unmarshal(spec.Files, &bundle); err != nil {
			return nil, fmt.Errorf("reading the list of the service's files: %w", err)
		}
		m, err = w.manager(ctx, call)
	}
	if err != nil {
		return nil, err
	}
	// A replica may pass from an admin's version to its owner's, and is still the admin's cluster.
	guard := m.Guard
	m.Guard = func(found *store.Cluster) error {
		if found.ManagedBy == serve.ManagedBy(service) {
			return nil
		}
		return guard(found)
	}
	files, err := w.OpenFiles(ctx, call.Caller, bundle)
	return serve.Managed{Manager: m, Files: files}, err
}

func (w serviceWorld) Release(ctx context.Context, service store.Service) error {
	return w.ReleaseFiles(ctx, serviceHolder(service.Name))
}

func serviceHolder(name string) string { return "service/" + name }

func (w serviceWorld) Retention() serve.Retention {
	rules := w.hosting.Config().Server
	return serve.Retention{Lines: rules.ServiceLogRetention, Failures: rules.ReplicaLogRetention}
}

func (s *Service) serviceController() Daemon {
	controller := func(ctx context.Context) (*serve.Controller, error) {
		state, err := s.Store(ctx)
		return &serve.Controller{Store: state, World: serviceWorld{s}, Keeper: s.hosting.OwnerID, Host: s.hosting.Host, Asked: &s.servicesAsked}, err
	}
	return Daemon{
		Name: "services", Exclusive: true,
		Run: func(ctx context.Context) error {
			c, err := controller(ctx)
			if err != nil {
				return err
			}
			return c.Run(ctx)
		},
		Busy: func(ctx context.Context) bool {
			c, err := controller(ctx)
			return err == nil && c.Busy(ctx)
		},
	}
}
