package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// soldOutFor is how long launches try a zone last after it has had no machines. It is still tried, as it may be the only one.
const soldOutFor = 5 * time.Minute

func soldOutKey(o provider.Offer) string {
	return fmt.Sprint([]string{o.Provider, o.Scope, o.Region, o.Zone, o.InstanceType + o.Reservation}, o.Accelerator, o.Spot)
}

// rememberSoldOut records that a cloud had no machines for a choice, if that is why its launch failed.
func (m *Manager) rememberSoldOut(ctx context.Context, choice plan.Choice, failure error) {
	now := time.Now()
	if choice.Listed && provider.ScopeOf(failure) == provider.ThisOffer {
		failed := store.SoldOut{Offer: soldOutKey(choice.Offer), Nodes: choice.Request.NumNodes, At: now}
		_ = m.Store.AddSoldOut(ctx, failed, now.Add(-soldOutFor)) // without it, the next launch is only slower
	}
}

// soldOutLast moves the choices that were lately sold out behind the others.
func (m *Manager) soldOutLast(ctx context.Context, choices []plan.Choice) []plan.Choice {
	if !slices.ContainsFunc(choices, func(c plan.Choice) bool { return c.Listed }) {
		return choices
	}
	recent, _ := m.Store.SoldOutSince(ctx, time.Now().Add(-soldOutFor)) // without it, the launch is only slower
	if len(recent) == 0 {
		return choices
	}
	failedNodes := map[string]int{}
	for _, failed := range recent {
		failedNodes[failed.Offer] = failed.Nodes
	}
	var last []plan.Choice
	choices = slices.DeleteFunc(choices, func(c plan.Choice) bool {
		if nodes, failed := failedNodes[soldOutKey(c.Offer)]; !failed || c.Request.NumNodes < nodes {
			return false
		}
		c.Offer.Notes = append(slices.Clip(c.Offer.Notes), "It was sold out in the last few minutes.")
		last = append(last, c)
		return true
	})
	return append(choices, last...)
}
