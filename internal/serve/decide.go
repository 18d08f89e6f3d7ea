package serve

import (
	"cmp"
	"slices"

	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// replicaState is a replica that has not ended.
type replicaState struct {
	id, version int
	// current means that it is of the version to be launched, and proven that its version awaits no canary.
	current, proven, spot, busy bool
	status                      store.ReplicaStatus
}

// goal is the replicas that there should be.
type goal struct {
	count int
	mode  Mode
	// With spot, onDemand of them are not spot, and with fallback one more for each spot one that is not ready.
	spot, fallback bool
	onDemand       int
	// canary keeps the old replicas, and shared gives both them and the current ones traffic in any mode.
	canary, shared bool
}

// decision is the steps from some replicas toward a goal.
type decision struct {
	spot, onDemand int
	retire         []int
	// serving are the replicas that get traffic.
	serving []int
}

func pick(members []replicaState, fits func(replicaState) bool) []replicaState {
	return slices.DeleteFunc(slices.Clone(members), func(m replicaState) bool { return !fits(m) })
}

func isReady(m replicaState) bool { return m.status == store.ReplicaReady }

func decide(members []replicaState, g goal) decision {
	current, old := pick(members, func(m replicaState) bool { return m.current }),
		pick(members, func(m replicaState) bool { return !m.current })
	spot, onDemand := pick(current, func(m replicaState) bool { return m.spot }), pick(current, func(m replicaState) bool { return !m.spot })
	wantSpot, wantOnDemand := 0, g.count
	if g.spot {
		wantOnDemand = min(g.onDemand, g.count)
		wantSpot = g.count - wantOnDemand
		if g.fallback {
			wantOnDemand += max(0, wantSpot-len(pick(spot, isReady)))
		}
	}
	d := decision{spot: max(0, wantSpot-len(spot)), onDemand: max(0, wantOnDemand-len(onDemand))}

	// A surplus one of either kind stays until those that are to stay can do without it.
	surplus := slices.Concat(leastUseful(spot, len(spot)-wantSpot), leastUseful(onDemand, len(onDemand)-wantOnDemand))
	ready := len(pick(current, isReady))
	for _, m := range surplus {
		if !isReady(m) {
			d.retire = append(d.retire, m.id)
		} else if ready > g.count {
			d.retire, ready = append(d.retire, m.id), ready-1
		}
	}
	switched, keepOld := ready >= g.count, g.count-ready
	if g.canary || g.mode == BlueGreen && !switched {
		keepOld = g.count
	}
	for _, m := range leastUseful(old, len(old)-max(keepOld, 0)) {
		d.retire = append(d.retire, m.id)
	}

	serving := pick(members, func(m replicaState) bool { return isReady(m) && !slices.Contains(d.retire, m.id) })
	if side := pick(serving, func(m replicaState) bool { return m.current == switched }); g.mode == BlueGreen && !g.shared && len(side) > 0 {
		serving = side
	}
	for _, m := range serving {
		d.serving = append(d.serving, m.id)
	}
	return d
}

// oldShortfall is how many more replicas of earlier versions it takes to meet a goal while current ones wait for machines.
func oldShortfall(members []replicaState, g goal) int {
	old := len(pick(members, func(m replicaState) bool { return !m.current }))
	placed := pick(members, func(m replicaState) bool { return m.current && m.status != store.ReplicaProvisioning })
	switch {
	case len(placed) >= g.count:
		return 0
	case g.mode != BlueGreen:
		return max(0, g.count-len(placed)-old)
	case old == 0 && len(pick(placed, isReady)) > 0: // traffic has moved, and one old replica would take it all back
		return 0
	}
	return max(0, g.count-old)
}

// leastUseful returns up to count members, those furthest from serving first. A busy worker of the current version is never one.
func leastUseful(members []replicaState, count int) []replicaState {
	order := []store.ReplicaStatus{store.ReplicaProvisioning, store.ReplicaStarting, store.ReplicaNotReady, store.ReplicaReady}
	rank := func(m replicaState) int {
		switch {
		case m.busy:
			return len(order) + 1
		case m.proven && isReady(m): // it is what a new version is compared with
			return len(order)
		}
		return slices.Index(order, m.status)
	}
	members = pick(members, func(m replicaState) bool { return !m.busy || !m.current })
	slices.SortFunc(members, func(a, b replicaState) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.version, b.version), cmp.Compare(b.id, a.id))
	})
	return members[:min(max(count, 0), len(members))]
}

// zones spreads spot replicas, and steers them away from where one was preempted.
type zones struct{ preempted map[provider.Place]bool }

func zoneOf(offer provider.Offer) provider.Place {
	return provider.Place{Provider: offer.Provider, Region: offer.Region, Zone: offer.Zone}
}

// order puts first the zones that have preempted none, and of those the ones with the fewest replicas. Price decides the rest.
func (z *zones) order(choices []plan.Choice, used map[provider.Place]int) []plan.Choice {
	unmarked := map[provider.Place]bool{}
	for _, choice := range choices {
		if zone := zoneOf(choice.Offer); !z.preempted[zone] {
			unmarked[zone] = true
		}
	}
	if len(unmarked) < 2 {
		clear(z.preempted)
	}
	rank := func(choice plan.Choice) int {
		if z.preempted[zoneOf(choice.Offer)] {
			return len(used) + 1<<20
		}
		return used[zoneOf(choice.Offer)]
	}
	return slices.SortedStableFunc(slices.Values(choices), func(a, b plan.Choice) int { return cmp.Compare(rank(a), rank(b)) })
}
