package serve

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/aloft-run/aloft/internal/balancer"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv/seeded"
)

// members reads a word for each, with IDs from 1: R is ready, P provisioning, S starting and N not ready; then o is old, s spot and b busy.
func members(words string) (all []replicaState) {
	for i, word := range strings.Fields(words) {
		status := map[byte]store.ReplicaStatus{'R': store.ReplicaReady, 'P': store.ReplicaProvisioning, 'S': store.ReplicaStarting,
			'N': store.ReplicaNotReady}[word[0]]
		all = append(all, replicaState{
			id: i + 1, status: status, current: !strings.Contains(word, "o"), spot: strings.Contains(word, "s"), busy: strings.Contains(word, "b"),
		})
	}
	return all
}

func TestDecide(t *testing.T) {
	two, blueGreen := goal{count: 2}, goal{count: 2, mode: BlueGreen}
	backed := goal{count: 3, spot: true, onDemand: 1, fallback: true}
	for _, c := range []struct {
		has  string
		goal goal
		want string // spot and on-demand to launch, those to retire, those that serve
	}{
		{"", two, "{0 2 [] []}"},
		{"R S N R", two, "{0 0 [2 3] [1 4]}"},
		{"Rb R Rb", goal{}, "{0 0 [2] [1 3]}"},
		{"Ro Ro", two, "{0 2 [] [1 2]}"},
		{"Ro Ro R S", two, "{0 0 [2] [1 3]}"},
		{"No Ro S S S", goal{count: 3}, "{0 0 [] [2]}"},
		{"Ro Ro R S", blueGreen, "{0 0 [] [1 2]}"},
		{"No No R S", blueGreen, "{0 0 [] [3]}"},
		{"Ro Ro R R", blueGreen, "{0 0 [2 1] [3 4]}"},
		{"", backed, "{2 3 [] []}"},
		{"Rs Ss R R R", backed, "{0 0 [5] [1 3 4]}"},
		{"Rs Rs R", backed, "{0 0 [] [1 2 3]}"},
		{"Rs R", backed, "{1 1 [] [1 2]}"},
	} {
		if got := fmt.Sprint(decide(members(c.has), c.goal)); got != c.want {
			t.Errorf("%q toward %+v: got %s, want %s", c.has, c.goal, got, c.want)
		}
	}
}

func TestOldShortfall(t *testing.T) {
	for has, want := range map[string][2]int{ // toward three: rolling, and blue-green
		"Ro Ro Ro P P P": {0, 0},
		"Ro Ro P P P":    {1, 1},
		"Ro Po P P P":    {1, 1},
		"Ro R S P":       {0, 2},
		"R P P":          {2, 0},
		"Ro S S S":       {0, 0},
	} {
		if got := [2]int{oldShortfall(members(has), goal{count: 3}), oldShortfall(members(has), goal{count: 3, mode: BlueGreen})}; got != want {
			t.Errorf("%q: got %v, want %v", has, got, want)
		}
	}
}

func TestNoDecisionCostsCapacity(t *testing.T) {
	seeded.Check(t, func(r *rapid.T) {
		all := members(strings.Join(rapid.SliceOfN(rapid.StringMatching(`[RSN]o?s?`), 0, 8).Draw(r, "members"), " "))
		g := goal{
			count: rapid.IntRange(0, 5).Draw(r, "count"), mode: rapid.SampledFrom([]Mode{Rolling, BlueGreen}).Draw(r, "mode"),
			spot: rapid.Bool().Draw(r, "spot"), fallback: rapid.Bool().Draw(r, "fallback"), onDemand: rapid.IntRange(0, 2).Draw(r, "base"),
		}
		d, ready := decide(all, g), pick(all, isReady)
		left := pick(ready, func(m replicaState) bool { return !slices.Contains(d.retire, m.id) })
		if len(left) < min(len(ready), g.count) || len(left) > 0 && len(d.serving) == 0 {
			r.Fatalf("of %d ready replicas, %+v leaves %d", len(ready), d, len(left))
		}
	})
}

func TestNeeds(t *testing.T) {
	now := time.Now()
	perGPU := task.ReplicaPolicy{TargetQPSByAccelerator: map[string]float64{"H100": 4, "L4:2": 1}}
	if h100, l4 := capacity(perGPU, task.Accelerator{Name: "h100", Count: 2}),
		capacity(perGPU, task.Accelerator{Name: "L4", Count: 2}); h100 != 8 || l4 != 1 {
		t.Errorf("the capacities are %v and %v", h100, l4)
	}
	for _, c := range []struct {
		policy     task.ReplicaPolicy
		traffic    balancer.Traffic
		age        time.Duration
		capacities []float64
		want       int
	}{
		{task.ReplicaPolicy{TargetQPS: 2}, balancer.Traffic{Requests: 300}, 30 * time.Second, []float64{2}, 3},
		{task.ReplicaPolicy{TargetQPS: 2}, balancer.Traffic{Requests: 300}, time.Minute, nil, 0},
		{task.ReplicaPolicy{TargetQPS: 2}, balancer.Traffic{Peak: 50}, 0, nil, 1},
		{task.ReplicaPolicy{TargetInFlight: 4}, balancer.Traffic{Peak: 18}, 0, nil, 3}, // the mean of 18 and 0
		{perGPU, balancer.Traffic{Requests: 360}, 0, []float64{1, 1}, 3},
		{perGPU, balancer.Traffic{Requests: 240}, 0, []float64{1, 4, 1}, 1},
	} {
		var d demand
		d.add(now.Add(-c.age), c.traffic)
		d.add(now, balancer.Traffic{})
		if got := d.needs(now, c.policy, c.capacities); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestTargetWaitsOutItsDelays(t *testing.T) {
	var follower target
	var got []int
	for second, need := range []int{2, 9, 9, 2, 9, 9, 9, 0, 0, 0, 0} {
		follower.follow(time.Unix(int64(second), 0), need, bounds{most: 5, up: 2 * time.Second, down: 3 * time.Second})
		got = append(got, follower.count)
	}
	if want := []int{2, 2, 2, 2, 2, 2, 5, 5, 5, 5, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestZonesAreFilledInTurn(t *testing.T) {
	var choices []plan.Choice
	for _, zone := range []string{"a", "b", "c"} {
		choices = append(choices, plan.Choice{Offer: provider.Offer{Place: provider.Place{Zone: zone}}})
	}
	first := func(preempted string, used map[provider.Place]int) string {
		z := zones{map[provider.Place]bool{}}
		for zone := range strings.FieldsSeq(preempted) {
			z.preempted[provider.Place{Zone: zone}] = true
		}
		return z.order(choices, used)[0].Offer.Zone
	}
	one := map[provider.Place]int{{Zone: "a"}: 1}
	if got := first("", nil) + first("", one) + first("b", one) + first("a b", nil); got != "abca" {
		t.Errorf("got %s, want abca", got)
	}
}
