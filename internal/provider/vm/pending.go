package vm

import (
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

// latestListing is how long after a create its machine is still looked for, before it counts as never made.
const latestListing = 4 * listingLag

// pendingCreates is the creates whose machines no list has shown yet. It counts each, since
// the machine of a create that was repeated says nothing about the other's.
type pendingCreates struct {
	mu sync.Mutex
	// deadlines has, by the machine's name, the time to give up on each create, oldest first.
	deadlines map[string][]time.Time
	// known has the id of each machine that has been listed.
	known map[string]bool
}

// pendingIn returns the creates that a list of a place could show. Failover may be leaving one region while it asks
// another for machines of the same names, and a machine in the one says nothing about a create in the other.
func (p *Provider) pendingIn(place provider.Place) *pendingCreates {
	var region string
	if p.facts().SharesByRegion {
		region = place.Region
	}
	pending, _ := p.pending.LoadOrStore(region, &pendingCreates{deadlines: map[string][]time.Time{}, known: map[string]bool{}})
	return pending.(*pendingCreates)
}

// expect notes a create that may have worked.
func (a *pendingCreates) expect(name string, within time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.deadlines[name] = append(a.deadlines[name], time.Now().Add(within))
}

// markListed forgets one pending create for each machine that is new. Where names are unique, a machine answers for all of its name.
func (a *pendingCreates) markListed(listed []Machine, uniqueNames bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range listed {
		isNew := !a.known[m.ID]
		a.known[m.ID] = true
		open := a.deadlines[m.Name]
		if uniqueNames && (isNew || m.State < Deleting) {
			delete(a.deadlines, m.Name)
		} else if isNew && len(open) > 0 {
			a.deadlines[m.Name] = open[1:]
		}
	}
}

// hasAny reports whether a machine whose name fits may yet be listed.
func (a *pendingCreates) hasAny(fits func(name string) bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, deadlines := range a.deadlines {
		if fits(name) && slices.ContainsFunc(deadlines, time.Now().Before) {
			return true
		}
	}
	return false
}

// has reports whether a machine of that name may yet be listed.
func (a *pendingCreates) has(name string) bool {
	return a.hasAny(func(other string) bool { return other == name })
}
