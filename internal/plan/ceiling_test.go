package plan_test

import (
	"testing"

	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
)

func priced(region string, candidate int, cost float64) plan.Choice {
	offer := provider.Offer{Place: provider.Place{Region: region}, HourlyCost: cost}
	return plan.Choice{Candidate: candidate, Offer: offer, Request: provider.Request{NumNodes: 2}}
}

func TestCeiling(t *testing.T) {
	limited := priced("a", 1, 50)
	limited.Request.Resources.MaxHourlyCost = 60
	for name, test := range map[string]struct {
		ranked []plan.Choice
		want   float64
	}{
		"one candidate":                {[]plan.Choice{priced("a", 0, 4), priced("b", 0, 9)}, 10},
		"free machines first":          {[]plan.Choice{priced("a", 0, 0), priced("b", 0, 9)}, 0},
		"spot, and on-demand after it": {[]plan.Choice{priced("a", 0, 4), priced("a", 1, 8), priced("b", 1, 20)}, 20},
		"a candidate with a limit":     {[]plan.Choice{priced("a", 0, 4), limited}, 10},
	} {
		if got := plan.Ceiling(test.ranked); got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestAGroupsCeilingsAllowThePlaceThatItsTasksShare(t *testing.T) {
	ranked := [][]plan.Choice{{priced("a", 0, 1), priced("c", 0, 4)}, {priced("b", 0, 1), priced("c", 0, 8)}}
	if first, second := plan.GroupCeiling(ranked, 0), plan.GroupCeiling(ranked, 1); first != 10 || second != 20 {
		t.Errorf("got %v and %v, want 10 and 20", first, second)
	}
}
