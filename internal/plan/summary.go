package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// A summary has at most so many names in a line, and lines for a provider.
const namesShown, reasonsShown = 3, 5

// BestOfEach returns the indexes of the ranked choices that are worth comparing: the best for each accelerator
// on each cloud, and in each place that has its own machines.
func BestOfEach(ranked []Choice) []int {
	type group struct {
		place       provider.Place
		accelerator task.Accelerator
		spot        bool
	}
	var best []int
	seen := map[group]bool{}
	for i, choice := range ranked {
		g := group{choice.Offer.Place, choice.Offer.Accelerator, choice.Offer.Spot}
		if choice.Listed {
			g.place = provider.Place{Provider: g.place.Provider}
		}
		if !seen[g] {
			seen[g], best = true, append(best, i)
		}
	}
	return best
}

// Exclusion is one reason, with all the places that it rules out.
type Exclusion struct {
	Infra  string `json:"infra"`
	Reason string `json:"reason"`
	// Broken means that the place itself is at fault, and not the task's fit to it.
	Broken bool `json:"broken,omitempty"`
}

// Summarise merges the refusals that have the same reason, so that thousands of zones take a few lines.
// Describe names a place.
func Summarise(refusals []provider.Refusal, describe func(provider.Place) string) []Exclusion {
	// Refusals of whole providers are merged with each other, and so have no provider in their cause.
	type cause struct {
		provider, reason string
		broken           bool
	}
	var causes []cause
	places, firstHeard := map[cause][]provider.Place{}, map[string]int{}
	for _, r := range refusals {
		if _, heard := firstHeard[r.Provider]; !heard {
			firstHeard[r.Provider] = len(firstHeard)
		}
		c := cause{r.Provider, r.Reason, r.Broken}
		if r.Region == "" {
			c.provider = ""
		}
		if places[c] == nil {
			causes = append(causes, c)
		}
		places[c] = append(places[c], r.Place)
	}

	slices.SortStableFunc(causes, func(a, b cause) int { return firstHeard[places[a][0].Provider] - firstHeard[places[b][0].Provider] })

	var summary []Exclusion
	var crowded []string
	lines := map[string]int{}
	for _, c := range causes {
		name := places[c][0].Provider
		if !c.broken {
			if lines[name]++; lines[name] == reasonsShown+1 {
				crowded = append(crowded, name)
			}
		}
		if c.broken || lines[name] <= reasonsShown {
			summary = append(summary, Exclusion{Infra: nameAll(places[c], describe), Reason: c.reason, Broken: c.broken})
		}
	}
	for _, name := range crowded {
		summary = append(summary, Exclusion{
			Infra:  describe(provider.Place{Provider: name}),
			Reason: fmt.Sprintf("and %d more; name one place or one accelerator to see its own reason", lines[name]-reasonsShown),
		})
	}
	return summary
}

// nameAll names whole providers, or else the places of one provider.
func nameAll(places []provider.Place, describe func(provider.Place) string) string {
	first := places[0]
	var names []string
	seen := map[string]bool{}
	for _, place := range places {
		name := place.Zone
		switch {
		case first.Region == "":
			name = describe(place)
		case name == "":
			name = place.Region
		}
		if !seen[name] {
			seen[name], names = true, append(names, name)
		}
	}
	switch more := len(names) - namesShown; {
	case first.Region == "":
		return strings.Join(names, ", ")
	case len(names) == 1:
		return describe(first)
	case more > 1:
		names = append(slices.Clip(names[:namesShown-1]), fmt.Sprintf("%s and %d more", names[namesShown-1], more))
	}
	return describe(provider.Place{Provider: first.Provider}) + " (" + strings.Join(names, ", ") + ")"
}
