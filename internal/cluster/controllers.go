package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// ManagedByController marks the cluster that a controller runs on.
const ManagedByController = "controller"

// ControllerName names the cluster of an owner's controller of a kind: jobs or serve.
func ControllerName(kind, ownerID string) string {
	return cloudName("sky-"+kind+"-controller", ownerID)
}

// IsController reports whether a name is one of those that are kept for controllers.
func IsController(name string) bool {
	return strings.HasPrefix(name, "sky-jobs-controller-") || strings.HasPrefix(name, "sky-serve-controller-")
}

// ControllerIdentity says as whom a controller acts in a place, or why it could not act there.
func (m *Manager) ControllerIdentity(place provider.Place, name string, role provider.Controller) (provider.Identity, error) {
	p, err := m.Provider(place.Provider)
	if err != nil {
		return provider.Identity{}, err
	}
	host, ok := p.(provider.ControllerHost)
	if !ok {
		return provider.Identity{}, errors.New("its nodes cannot have an identity to launch others with")
	}
	return host.ControllerIdentity(place, name, role)
}

// ControllerChoices lists the ways to make a controller's cluster, best first.
func (m *Manager) ControllerChoices(ctx context.Context, name string, t *task.Task, role provider.Controller) ([]plan.Choice, error) {
	if err := m.checkSupport(t); err != nil {
		return nil, err
	}
	reqs, err := m.requests(ctx, t, nil)
	if err != nil {
		return nil, err
	}
	for i := range reqs {
		reqs[i].Controller = &role
	}
	p := m.choose(ctx, t, nil, reqs)
	var choices []plan.Choice
	for _, choice := range p.Choices {
		identity, err := m.ControllerIdentity(choice.Offer.Place, name, role)
		if err == nil {
			choice.Offer.Notes = append(slices.Clip(choice.Offer.Notes), identity.Note)
			choices = append(choices, choice)
			continue
		}
		refusal := provider.Refusal{Place: provider.Place{Provider: choice.Offer.Provider}, Reason: err.Error()}
		if !slices.Contains(p.Refusals, refusal) {
			p.Refusals = append(p.Refusals, refusal)
		}
	}
	if len(choices) == 0 {
		return nil, fmt.Errorf("placing the controller: %w", m.NoPlaceErrorFor(p.Refusals))
	}
	return choices, nil
}

func (m *Manager) isBeyondController(p provider.Provider) bool {
	return m.ControllerOn != "" && p.Traits().Name != m.ControllerOn
}

// WithInstallLease runs work once no other operation holds a controller's cluster.
func (m *Manager) WithInstallLease(ctx context.Context, name string, events event.Sink, work func(context.Context) error) error {
	return m.withLease(ctx, name, "installation", events, work)
}
