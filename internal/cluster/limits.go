package cluster

import (
	"cmp"
	"context"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// dropOverLimits rules out the choices of a plan that would take the caller past a limit. For a launch that will wait
// for room, what the caller has now does not count.
func (m *Manager) dropOverLimits(ctx context.Context, p Plan, waits bool) (Plan, error) {
	limits := m.Config.Server.LimitsFor(m.Caller.Name)
	if limits == (config.Limits{}) {
		return p, nil
	}
	held, err := auth.UsageOf(ctx, m.Store, m.Caller.ID, p.Name)
	if waits {
		held = auth.Usage{}
	}
	choices := p.Choices
	p.Choices = nil
	var cheapest error
	for _, choice := range choices {
		if over := held.Check(limits, auth.UsageOfOffer(choice.Offer, choice.Request.NumNodes)); over == nil {
			p.Choices = append(p.Choices, choice)
		} else if cheapest == nil {
			cheapest = over
			p.Refusals = append(p.Refusals, provider.Refusal{Place: choice.Offer.Place, Reason: over.Error()})
		}
	}
	return p, err
}

// withinLimits runs record, which makes a cluster count, if its owner has room for it under the given limits or the config's.
// One owner's launches take turns here, so two cannot both fit into the same room.
func (m *Manager) withinLimits(ctx context.Context, c *store.Cluster, given *config.Limits, record func() error) error {
	limits := *cmp.Or(given, new(m.Config.Server.LimitsFor(c.OwnerName)))
	if limits == (config.Limits{}) {
		return record()
	}
	// No cluster can have this name.
	return m.withLease(ctx, "limits/"+c.OwnerID, "check of limits", nil, func(ctx context.Context) error {
		held, err := auth.UsageOf(ctx, m.Store, c.OwnerID, c.CountsAs())
		if err != nil {
			return err
		}
		if err := held.Check(limits, auth.UsageOfOffer(c.Offer, c.Request.NumNodes)); err != nil {
			return provider.Errorf(provider.ThisOffer, "%w", err)
		}
		return record()
	})
}
