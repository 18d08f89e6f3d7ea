// Package plan ranks the places that can run a task, and remembers which have failed.
package plan

import (
	"cmp"
	"slices"

	"github.com/aloft-run/aloft/internal/provider"
)

// Choice is one way to run a task.
type Choice struct {
	Offer   provider.Offer   `json:"offer"`
	Request provider.Request `json:"request"`
	// Candidate is the index of the task's resources that Request came from.
	Candidate int `json:"candidate"`
	// OnClient means the user's own machine.
	OnClient bool `json:"on_client,omitempty"`
}

// Rank returns the choices in the order in which to try them: by candidate if
// those are ordered, then by price, then as given. The user's own machine comes
// after its equals, and stays only if that still makes it first: it is never failed over to.
func Rank(choices []Choice, ordered bool) []Choice {
	ranked := slices.Clone(choices)
	slices.SortStableFunc(ranked, func(a, b Choice) int {
		if ordered && a.Candidate != b.Candidate {
			return cmp.Compare(a.Candidate, b.Candidate)
		}
		if a.OnClient != b.OnClient {
			if a.OnClient {
				return 1
			}
			return -1
		}
		return cmp.Compare(a.Offer.HourlyCost, b.Offer.HourlyCost)
	})
	if len(ranked) == 0 {
		return nil
	}
	return append(ranked[:1], slices.DeleteFunc(ranked[1:], func(c Choice) bool { return c.OnClient })...)
}

// Blocklist is the failures of one launch. The zero value blocks nothing.
type Blocklist struct {
	entries []blocked
}

type blocked struct {
	offer provider.Offer
	reach provider.Reach
}

// Add records that an offer failed, with a cause of that reach.
func (b *Blocklist) Add(offer provider.Offer, reach provider.Reach) {
	b.entries = append(b.entries, blocked{offer, reach})
}

// Blocks reports whether an offer would meet the cause of an earlier failure.
func (b *Blocklist) Blocks(offer provider.Offer) bool {
	return slices.ContainsFunc(b.entries, func(failed blocked) bool {
		f := failed.offer
		sameProvider := f.Provider == offer.Provider
		sameRegion := sameProvider && f.Region == offer.Region
		sameZone := sameRegion && f.Zone == offer.Zone
		switch failed.reach {
		case provider.ThisOffer:
			return sameZone && f.InstanceType == offer.InstanceType && f.Accelerator == offer.Accelerator && f.Spot == offer.Spot
		case provider.ThisZone:
			return sameZone
		case provider.ThisRegion:
			return sameRegion
		case provider.ThisProvider:
			return sameProvider
		default:
			return true
		}
	})
}
