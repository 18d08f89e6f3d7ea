// Package plan ranks the places that can run a task, and rules out those that a failure or a price has.
package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// Choice is one way to run a task.
type Choice struct {
	Offer   provider.Offer   `json:"offer"`
	Request provider.Request `json:"request"`
	// Candidate is the index of the task's resources that Request came from.
	Candidate int `json:"candidate"`
	// OnClient means the user's own machine.
	OnClient bool `json:"on_client,omitempty"`
	// Listed means that the offer comes from a price list, as one of many that are alike.
	Listed bool `json:"listed,omitempty"`
}

// HourlyCost is for the whole cluster, in USD.
func (c Choice) HourlyCost() float64 { return c.Offer.HourlyCost * float64(max(c.Request.NumNodes, 1)) }

// CompareCost orders choices by what their clusters add to the bill, and then by what they cost.
func (c Choice) CompareCost(other Choice) int {
	return cmp.Or(cmp.Compare(c.addedCost(), other.addedCost()), cmp.Compare(c.HourlyCost(), other.HourlyCost()))
}

// addedCost is 0 for reserved machines, which are paid for anyway.
func (c Choice) addedCost() float64 {
	if c.Offer.Reservation != "" {
		return 0
	}
	return c.HourlyCost()
}

// Rank returns the choices in the order in which to try them: by candidate if
// those are ordered, then by price, then as given. The user's own machine comes
// after its equals, and stays only if that still makes it first: it is never failed over to.
func Rank(choices []Choice, ordered bool) []Choice {
	// A choice is large, so it is their indexes that are sorted.
	order := make([]int, len(choices))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int {
		a, b := &choices[i], &choices[j]
		if ordered && a.Candidate != b.Candidate {
			return cmp.Compare(a.Candidate, b.Candidate)
		}
		if a.OnClient != b.OnClient {
			if a.OnClient {
				return 1
			}
			return -1
		}
		return cmp.Or(a.CompareCost(*b), cmp.Compare(i, j))
	})
	ranked := slices.Grow([]Choice(nil), len(choices))
	for position, i := range order {
		if position == 0 || !choices[i].OnClient {
			ranked = append(ranked, choices[i])
		}
	}
	return ranked
}

// Affordable keeps the offers whose nodes cost at most limit an hour, or all if it is 0.
// The others are refused in the same words, so that they take one line of a summary.
func Affordable(offers []provider.Offer, limit float64) (kept []provider.Offer, refused []provider.Refusal) {
	if limit == 0 {
		return offers, nil
	}
	least, most := math.Inf(1), 0.0
	for _, offer := range offers {
		if offer.HourlyCost <= limit {
			kept = append(kept, offer)
			continue
		}
		least, most = min(least, offer.HourlyCost), max(most, offer.HourlyCost)
		refused = append(refused, provider.Refusal{Place: offer.Place})
	}
	cost := fmt.Sprintf("$%.2f", least)
	if highest := fmt.Sprintf("$%.2f", most); highest != cost {
		cost += " to " + highest
	}
	reason := fmt.Sprintf("it costs %s an hour, and max_hourly_cost is %s", cost, task.FormatNumber(limit))
	for i := range refused {
		refused[i].Reason = reason
	}
	return kept, refused
}

// Unaffected returns the choices that would not meet the cause of an offer's failure.
func Unaffected(choices []Choice, failed provider.Offer, reach provider.FailureScope) []Choice {
	return slices.DeleteFunc(slices.Clone(choices), func(c Choice) bool {
		offer := &c.Offer
		sameProvider := failed.Provider == offer.Provider
		sameRegion := sameProvider && failed.Region == offer.Region
		sameZone := sameRegion && failed.Zone == offer.Zone
		sameType := failed.InstanceType == offer.InstanceType && failed.Accelerator == offer.Accelerator && failed.Spot == offer.Spot &&
			failed.Reservation == offer.Reservation
		switch reach {
		case provider.ThisOffer:
			return sameZone && sameType
		case provider.ThisTypeInRegion:
			return sameRegion && sameType
		case provider.ThisTypeAnywhere:
			return sameProvider && sameType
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
