package vm

import (
	"context"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

// vacantFor is how long an empty list answers for the next steps of the same launch.
const vacantFor = 5 * time.Second

// Withdraw implements provider.Withdrawer. What the machines share is free, and the next place may be able to use it.
func (p *Provider) Withdraw(ctx context.Context, ref provider.Ref) error {
	if p.isVacant(ref) && !p.mayYetList(ref) {
		return nil
	}
	return p.driveToGoal(ctx, ref, nil, goal{
		verb: "deleting", ask: p.cloud.Delete,
		reached:  func(m Machine) bool { return m.State >= Deleting || p.isRivals(ref, m) },
		underWay: func(m Machine) bool { return m.Held },
	})
}

// Overlap implements provider.Withdrawer.
func (p *Provider) Overlap(a, b provider.Place) bool {
	return !p.facts().SharesByRegion || a.Region == b.Region
}

// PrepareAhead implements provider.Withdrawer.
func (p *Provider) PrepareAhead(ctx context.Context, spec provider.Spec) {
	if order, err := p.order(ctx, spec); err == nil && p.facts().SharesByRegion {
		order.Ahead = true
		_, _ = (&machineStarter{p: p, order: order}).prepareCreate(ctx) // Ensure will meet any failure again
	}
}

// vacancies has the time of the latest list that found no machine of a new cluster, by what that list covered.
// Failover looks before and after each place, and would otherwise spend as long on those lists as on the refusals.
type vacancies = sync.Map

// listedWith returns the part of a ref on which the answer of List depends.
func (p *Provider) listedWith(ref provider.Ref) provider.Ref {
	if p.facts().SharesByRegion {
		ref.Zone = ""
	} else if p.facts().ListsEverywhere {
		ref.Region, ref.Zone = "", ""
	}
	return ref
}

func (p *Provider) setVacant(ref provider.Ref, isVacant bool) {
	if isVacant && ref.Launch != "" {
		p.vacancies.Store(p.listedWith(ref), time.Now())
	} else {
		p.vacancies.Delete(p.listedWith(ref))
	}
}

func (p *Provider) isVacant(ref provider.Ref) bool {
	at, found := p.vacancies.Load(p.listedWith(ref))
	return found && time.Since(at.(time.Time)) < vacantFor
}

// listUnlessVacant is list for a launch that has asked for nothing since it last looked.
func (p *Provider) listUnlessVacant(ctx context.Context, ref provider.Ref) ([]Machine, error) {
	if p.isVacant(ref) {
		return nil, nil
	}
	return p.list(ctx, ref)
}
