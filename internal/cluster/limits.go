package cluster

import (
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// Holding is what a user's clusters add up to.
type Holding struct {
	HourlyCost float64 `json:"hourly_cost"`
	GPUs       float64 `json:"gpus"`
	Clusters   float64 `json:"clusters"`
}

func holdingOf(offer provider.Offer, numNodes int) Holding {
	return Holding{HourlyCost: offer.HourlyCost * float64(numNodes), GPUs: offer.Accelerator.Count * float64(numNodes), Clusters: 1}
}

// Held adds up an owner's clusters, but for the one with a name.
func Held(ctx context.Context, state *store.Store, ownerID, except string) (total Holding, err error) {
	records, err := state.ClustersOf(ctx, ownerID)
	for _, c := range records {
		if c.Name != except {
			total = Holding{total.HourlyCost + c.HourlyCost(), total.GPUs + c.GPUs(), total.Clusters + 1}
		}
	}
	return total, err
}

// exceeds says which limit a new cluster would break.
func (h Holding) exceeds(limits config.Limits, more Holding) error {
	for _, amount := range []struct {
		key        string
		limit      *float64
		held, more float64
	}{
		{"clusters", limits.Clusters, h.Clusters, more.Clusters},
		{"gpus", limits.GPUs, h.GPUs, more.GPUs},
		{"hourly_cost", limits.HourlyCost, h.HourlyCost, more.HourlyCost},
	} {
		const rounding = 1e-9
		if amount.limit != nil && amount.more > 0 && amount.held+amount.more > *amount.limit+rounding {
			return fmt.Errorf("your limits.%s is %s; you have %s, and this would add %s; take a cluster down, or ask for a higher limit",
				amount.key, task.FormatNumber(*amount.limit), task.FormatNumber(amount.held), task.FormatNumber(amount.more))
		}
	}
	return nil
}

// affordable rules out the choices of a plan that would take the caller past a limit.
func (m *Manager) affordable(ctx context.Context, p Plan) (Plan, error) {
	limits := m.Config.Server.LimitsFor(m.Caller.Name)
	if limits == (config.Limits{}) {
		return p, nil
	}
	held, err := Held(ctx, m.Store, m.Caller.ID, p.Name)
	choices := p.Choices
	p.Choices = nil
	var cheapest error
	for _, choice := range choices {
		if over := held.exceeds(limits, holdingOf(choice.Offer, choice.Request.NumNodes)); over == nil {
			p.Choices = append(p.Choices, choice)
		} else if cheapest == nil {
			cheapest = over
			p.Refusals = append(p.Refusals, provider.Refusal{Place: choice.Offer.Place, Reason: over.Error()})
		}
	}
	return p, err
}

// withinLimits runs record, which makes a cluster count, if its owner has room for it.
// One owner's launches take turns here, so two cannot both fit into the same room.
func (m *Manager) withinLimits(ctx context.Context, c *store.Cluster, record func() error) error {
	limits := m.Config.Server.LimitsFor(c.OwnerName)
	if limits == (config.Limits{}) {
		return record()
	}
	// No cluster can have this name.
	return m.exclusively(ctx, "limits/"+c.OwnerID, "check of limits", nil, func(ctx context.Context) error {
		held, err := Held(ctx, m.Store, c.OwnerID, c.Name)
		if err != nil {
			return err
		}
		if err := held.exceeds(limits, holdingOf(c.Offer, c.Request.NumNodes)); err != nil {
			return provider.Errorf(provider.ThisOffer, "%w", err)
		}
		return record()
	})
}
