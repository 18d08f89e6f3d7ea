package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

func summarise(refusals []provider.Refusal) (lines []string) {
	describe := func(p provider.Place) string { return strings.TrimSpace(p.Provider + " " + p.Region) }
	for _, e := range plan.Summarise(refusals, describe) {
		lines = append(lines, e.Infra+": "+e.Reason)
	}
	return lines
}

func TestThousandsOfZonesTakeOneLine(t *testing.T) {
	var offers []provider.Offer
	for i := range 5000 {
		offers = append(offers, provider.Offer{
			Place: provider.Place{Provider: "p", Region: "r", Zone: fmt.Sprint("z", i)}, HourlyCost: float64(i),
		})
	}
	kept, refusals := plan.Affordable(offers, 2)
	refuse := func(cloud, region, reason string) provider.Refusal {
		return provider.Refusal{Place: provider.Place{Provider: cloud, Region: region}, Reason: reason}
	}
	got := summarise(append(refusals, refuse("a", "", "not set up"), refuse("b", "", "not set up"), refuse("a", "", "not set up"),
		refuse("k", "lab", "too small")))
	want := []string{
		"p (z3, z4, z5 and 4994 more): it costs $3.00 to $4999.00 an hour, and max_hourly_cost is 2", "a, b: not set up", "k lab: too small",
	}
	if len(kept) != 3 || !slices.Equal(got, want) {
		t.Errorf("kept %d, and got %q", len(kept), got)
	}
}

func TestASummaryIsShortButNeverHidesABrokenPlace(t *testing.T) {
	var refusals []provider.Refusal
	for i := range 100 {
		refusals = append(refusals, provider.Refusal{
			Place: provider.Place{Provider: "p", Region: "r"}, Reason: fmt.Sprint("reason ", i), Broken: i == 99,
		})
	}
	if got := summarise(refusals); len(got) != 7 || got[5] != "p r: reason 99" || !strings.HasPrefix(got[6], "p: and 94 more") {
		t.Errorf("got %q", got)
	}
}

func TestLeaders(t *testing.T) {
	choice := func(cloud, region, gpu string) plan.Choice {
		return plan.Choice{
			Listed: cloud != "k8s", Offer: provider.Offer{
				Place: provider.Place{Provider: cloud, Region: region}, Accelerator: task.Accelerator{Name: gpu},
			},
		}
	}
	got := plan.BestOfEach([]plan.Choice{
		choice("k8s", "a", "L4"), choice("k8s", "b", "L4"), choice("p", "a", "L4"), choice("p", "b", "L4"), choice("q", "a", "L4"),
		choice("p", "b", "T4"),
	})
	if !slices.Equal(got, []int{0, 1, 2, 4, 5}) {
		t.Errorf("got %v", got)
	}
}
