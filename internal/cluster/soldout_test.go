package cluster

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

// pricedCloud is a fakeCloud whose offers come from a price list.
type pricedCloud struct {
	*fakeCloud
	provider.PriceLister
}

func (pricedCloud) ResolveOffer(_ context.Context, offer provider.Offer) (provider.Offer, error) {
	return offer, nil
}

func TestASoldOutZoneIsTriedLastForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := &fakeCloud{ensure: func(_ context.Context, spec provider.Spec) error {
			if spec.Ref.Region == "a" {
				return provider.Errorf(provider.ThisOffer, "sold out")
			}
			return provider.Errorf(provider.ThisRegion, "no network")
		}}
		m := newManager(t, cloud)
		m.Providers = []provider.Provider{pricedCloud{fakeCloud: cloud}}
		for _, launched := range []struct {
			after time.Duration
			order string
		}{{0, "abc"}, {soldOutFor - time.Second, "bca"}, {soldOutFor + time.Second, "abc"}} {
			time.Sleep(launched.after)
			cloud.calls = nil
			_ = launch(t.Context(), m)
			var order string
			for _, call := range cloud.calls {
				if region, isTry := strings.CutPrefix(call, "ensure "); isTry {
					order += region
				}
			}
			if order != launched.order {
				t.Errorf("after %s the order is %s, want %s", launched.after, order, launched.order)
			}
		}
	})
}
