package auth

import (
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// Usage is what a user's clusters add up to.
type Usage struct {
	HourlyCost float64 `json:"hourly_cost"`
	GPUs       float64 `json:"gpus"`
	Clusters   float64 `json:"clusters"`
}

// UsageOfOffer is what a new cluster would add.
func UsageOfOffer(offer provider.Offer, numNodes int) Usage {
	return Usage{HourlyCost: offer.HourlyCost * float64(numNodes), GPUs: offer.Accelerator.Count * float64(numNodes), Clusters: 1}
}

// UsageOf adds up an owner's clusters, leaving out those that count as except. Clusters that count as one count as their largest.
func UsageOf(ctx context.Context, state *store.Store, ownerID, except string) (total Usage, err error) {
	records, err := state.ClustersOf(ctx, ownerID)
	counted := map[string]Usage{}
	for _, c := range records {
		if key := c.CountsAs(); key != except {
			counted[key] = Usage{max(counted[key].HourlyCost, c.HourlyCost()), max(counted[key].GPUs, c.GPUs()), 1}
		}
	}
	for _, one := range counted {
		total = Usage{total.HourlyCost + one.HourlyCost, total.GPUs + one.GPUs, total.Clusters + 1}
	}
	return total, err
}

// Check says which limit a new cluster would break.
func (u Usage) Check(limits config.Limits, more Usage) error {
	for _, amount := range []struct {
		key        string
		limit      *float64
		held, more float64
	}{
		{"clusters", limits.Clusters, u.Clusters, more.Clusters},
		{"gpus", limits.GPUs, u.GPUs, more.GPUs},
		{"hourly_cost", limits.HourlyCost, u.HourlyCost, more.HourlyCost},
	} {
		const rounding = 1e-9
		if amount.limit != nil && amount.more > 0 && amount.held+amount.more > *amount.limit+rounding {
			if amount.held == 0 {
				return fmt.Errorf("your limits.%s is %s, and this needs %s; ask for less, or for a higher limit",
					amount.key, task.FormatNumber(*amount.limit), task.FormatNumber(amount.more))
			}
			return fmt.Errorf("your limits.%s is %s; you have %s, and this would add %s; take a cluster down, or ask for a higher limit",
				amount.key, task.FormatNumber(*amount.limit), task.FormatNumber(amount.held), task.FormatNumber(amount.more))
		}
	}
	return nil
}
