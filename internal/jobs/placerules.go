package jobs

import (
	"slices"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
)

// PlaceRules narrows and orders the places of a launch. Each field may be nil.
type PlaceRules struct {
	// Within is the only place allowed. Prefer and Avoid are regions to try first and last.
	Within, Prefer, Avoid *provider.Place
	// The rest is what the queue has granted: the choices, a machine for each node, and the limits that it went by.
	Accepts  func(plan.Choice) bool
	Machines []string
	Limits   *config.Limits
}

// Arrange drops and reorders choices, and otherwise keeps their order.
func (w PlaceRules) Arrange(choices []plan.Choice) []plan.Choice {
	choices = slices.DeleteFunc(choices, func(c plan.Choice) bool { return !w.allows(c) })
	rank := func(c plan.Choice) int {
		switch {
		case inRegion(c, w.Prefer):
			return -1
		case inRegion(c, w.Avoid):
			return 1
		}
		return 0
	}
	slices.SortStableFunc(choices, func(a, b plan.Choice) int { return rank(a) - rank(b) })
	return choices
}

func (w PlaceRules) allows(c plan.Choice) bool {
	return w.Within == nil || inRegion(c, w.Within) && (c.Offer.Zone == "" || w.Within.Zone == "" || c.Offer.Zone == w.Within.Zone)
}

func inRegion(c plan.Choice, p *provider.Place) bool {
	return p != nil && c.Offer.Provider == p.Provider && c.Offer.Region == p.Region
}
