package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// Once a cloud has refused, the network of its next region is made while the present one is tried, as that takes as long as a refusal.

const prepareTimeout = time.Minute

// nextApart returns the cluster as it would be in the next such region, or nil if there is none to prepare.
func (s *search) nextApart(ctx context.Context, now *store.Cluster, later []plan.Choice) *provider.Spec {
	i := slices.IndexFunc(later, func(c plan.Choice) bool { return !s.m.overlap(c.Offer.Place, now.Offer.Place) })
	if !s.isOnRecord || i < 0 || later[i].Offer.Provider != now.Offer.Provider {
		return nil
	}
	isNear := func(place provider.Place) bool { return s.m.overlap(place, later[i].Offer.Place) }
	if isNear(s.c.Offer.Place) || slices.ContainsFunc(s.c.Tried, isNear) {
		return nil
	}
	offer, err := s.m.resolve(ctx, later[i])
	if err != nil {
		return nil
	}
	there := *now
	there.Offer = offer
	p, _ := s.m.Provider(offer.Provider) // it has made the offer
	if s.m.checkVacant(ctx, p, &there) != nil {
		return nil
	}
	return &provider.Spec{Ref: launchRef(&there), Offer: offer, Request: later[i].Request}
}

// prepareAhead must follow the record of the place. An attempt there waits for it, as it would for a withdrawal.
func (s *search) prepareAhead(ctx context.Context, spec *provider.Spec) {
	if spec == nil {
		return
	}
	p, _ := s.m.Provider(spec.Ref.Provider) // only a Withdrawer has places that do not overlap
	w := &placeWork{place: spec.Ref.Place}
	// It is not cancelled, as the clean-up could then miss what a call that was under way went on to make.
	s.inBackground(ctx, w, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), prepareTimeout)
		defer cancel()
		p.(provider.Withdrawer).PrepareAhead(ctx, *spec)
		return nil
	})
}
