package vm

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// reservationsTimeout bounds how long a plan waits for them.
const reservationsTimeout = 20 * time.Second

// ReservationLister is a cloud whose accounts can pay to keep machines in reserve.
type ReservationLister interface {
	// UsesReservations reports, without using the network, whether the config asks for reservations for such a request.
	UsesReservations(req provider.Request) bool
	// Reservations lists those that the config allows and that can be used now, in a region or for "" in all.
	// It returns what it found even when some could not be read.
	Reservations(ctx context.Context, region string) ([]Reservation, error)
}

// Reservation is machines of one type that are kept for the account, and billed whether or not they are used.
type Reservation struct {
	// ID becomes the offer's Reservation.
	ID string
	// Zone is as the price list spells it.
	Region, Zone, InstanceType string
	// Attached is set if its machines have accelerators that their type does not include.
	Attached task.Accelerator
	// Free is how many machines it has room for.
	Free int
	// Note says what else the user should know, such as when it ends.
	Note string
}

// withReserved puts first an offer for each reservation that has room for the whole cluster.
func (p *Provider) withReserved(
	ctx context.Context, req provider.Request, listed []provider.Offer, refusals []provider.Refusal,
) ([]provider.Offer, []provider.Refusal) {
	lister, ok := p.cloud.(ReservationLister)
	if !ok || req.Resources.Spot() || !lister.UsesReservations(req) || p.checkRequest(req) != nil {
		return listed, refusals
	}
	ctx, cancel := context.WithTimeout(ctx, reservationsTimeout)
	defer cancel()
	zone := req.Resources.Zone
	if namer, ok := p.cloud.(ZoneNamer); ok && zone != "" {
		var err error
		if zone, err = namer.ZoneID(ctx, zone); err != nil {
			return listed, refusals // which say so already
		}
	}
	reservations, err := lister.Reservations(ctx, req.Resources.Region)
	if err != nil {
		refusals = append(refusals, provider.Refusal{
			Place: provider.Place{Provider: p.facts().Name}, Reason: fmt.Sprintf("its reservations could not be read: %v", err), Broken: true,
		})
	}
	// The usual table lacks the on-demand prices of the types that only a reservation gives.
	prices, rules := catalog.New(p.env.Vars), p.facts().Catalog
	rules.SpotOnly = nil
	var reserved []provider.Offer
	for _, r := range reservations {
		if r.Free < req.NumNodes || !isAnyOr(req.Resources.Region, r.Region) || !isAnyOr(zone, r.Zone) {
			continue
		}
		m, found := reservedMachine(ctx, prices, rules, req.Resources, r)
		if !found || !suitsUnasked(req.Resources, m, listed) {
			continue
		}
		offers, refused := p.offersOf(ctx, req, catalog.Matches{Machines: []catalog.Machine{m}})
		for _, offer := range offers {
			offer.Reservation = r.ID
			offer.Notes = append(offer.Notes, strings.TrimSpace(fmt.Sprintf(
				"It uses the reservation %s, which you pay for anyway. The cost shown is the list price. %s", r.ID, r.Note)))
			reserved = append(reserved, offer)
		}
		refusals = append(refusals, refused...)
	}
	for i := 0; len(reserved) == 0 && i < len(listed); i++ {
		listed[i].Notes = append(slices.Clip(listed[i].Notes), "No reservation has room for this task, so these machines are billed on demand.")
	}
	return append(reserved, listed...), refusals
}

func isAnyOr(want, have string) bool { return want == "" || strings.EqualFold(want, have) }

// reservedMachine describes a reservation's machine, if it meets the task's bounds. A type that is sold only in reservations
// may be missing from the list in that zone, or have no on-demand price. It then gets the nearest price that there is.
func reservedMachine(
	ctx context.Context, prices *catalog.Catalog, rules catalog.Rules, want task.Resources, r Reservation,
) (catalog.Machine, bool) {
	if !isAnyOr(want.InstanceType, r.InstanceType) {
		return catalog.Machine{}, false
	}
	want.InstanceType = r.InstanceType
	for _, spot := range []bool{false, true} {
		for _, place := range [][2]string{{r.Region, r.Zone}, {r.Region, ""}, {"", ""}} {
			want.Region, want.Zone, want.UseSpot = place[0], place[1], &spot
			matches, err := prices.Match(ctx, rules, want)
			if err != nil {
				continue
			}
			m := matches.Machines[len(matches.Machines)-1] // the dearest
			m.Region, m.Zone, m.Spot = r.Region, r.Zone, false
			isAttached := rules.Attachment != nil && rules.Attachment.BuiltIn(m.InstanceType).Count == 0
			return m, !isAttached || m.Accelerator == r.Attached
		}
	}
	return catalog.Machine{}, false
}

// suitsUnasked keeps a task that names no instance type from reserved GPUs that it has no use for, from Arm,
// and from a machine that is smaller than it would otherwise get.
func suitsUnasked(want task.Resources, m catalog.Machine, listed []provider.Offer) bool {
	switch {
	case want.InstanceType != "", want.Accelerator.Count > 0, want.AcceleratorByMemory.Count > 0:
		return true
	case m.Accelerator.Count > 0 || m.Arch != "amd64":
		return false
	}
	return len(listed) == 0 || m.CPUs >= listed[0].CPUs && m.MemoryGB >= listed[0].MemoryGB
}
