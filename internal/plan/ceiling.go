package plan

import (
	"fmt"
	"slices"
)

// Margin is how much more than the price that a user confirms failover may pay.
const Margin = 0.25

// Ceiling returns the most that a cluster may cost an hour once a user has confirmed a plan. They have asked for
// each candidate of their task, so it allows the margin above the best choice of the dearest.
func Ceiling(ranked []Choice) (ceiling float64) {
	seen := map[int]bool{}
	for _, c := range ranked {
		if !seen[c.Candidate] && !c.hasOwnLimit() {
			ceiling = max(ceiling, c.HourlyCost()*(1+Margin))
		}
		seen[c.Candidate] = true
	}
	return ceiling
}

// GroupCeiling is Ceiling for one task of a group. The tasks share a place, which is the first task's best of those that suit them all.
func GroupCeiling(ranked [][]Choice, task int) float64 {
	for _, lead := range ranked[0] {
		isElsewhere := func(c Choice) bool {
			a, b := c.Offer.Place, lead.Offer.Place
			return a.Provider != b.Provider || a.Region != b.Region || a.Zone != b.Zone && a.Zone != "" && b.Zone != ""
		}
		lacksPlace := func(own []Choice) bool {
			return !slices.ContainsFunc(own, func(c Choice) bool { return !isElsewhere(c) })
		}
		if !slices.ContainsFunc(ranked, lacksPlace) {
			return Ceiling(slices.DeleteFunc(slices.Clone(ranked[task]), isElsewhere))
		}
	}
	return 0
}

func (c Choice) hasOwnLimit() bool { return c.Request.Resources.MaxHourlyCost > 0 }

// WithinCeiling splits choices by a ceiling, if there is one. A candidate's max_hourly_cost takes the place of the ceiling.
func WithinCeiling(choices []Choice, ceiling *float64) (within, tooDear []Choice) {
	if ceiling == nil {
		return choices, nil
	}
	for _, c := range choices {
		if c.HourlyCost() <= *ceiling || c.hasOwnLimit() {
			within = append(within, c)
		} else {
			tooDear = append(tooDear, c)
		}
	}
	return within, tooDear
}

// DescribeTooDear says why some choices are not tried, and how to allow them.
func DescribeTooDear(tooDear []Choice, ceiling float64) string {
	cheapest := slices.MinFunc(tooDear, Choice.CompareCost)
	return fmt.Sprintf("%d more place(s), from $%.2f an hour, cost more than the $%.2f that was agreed to; "+
		"to allow them, pass -y, or set max_hourly_cost under resources", len(tooDear), cheapest.HourlyCost(), ceiling)
}
