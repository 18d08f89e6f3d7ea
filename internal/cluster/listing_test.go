package cluster

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// lateCloud has a machine in each of some regions, which it can find only from a time on.
type lateCloud struct {
	fakeCloud
	listed map[string]time.Time
}

func (*lateCloud) Traits() provider.Traits {
	return provider.Traits{Name: "fake", ListingLag: 30 * time.Second}
}

func (c *lateCloud) Inspect(_ context.Context, ref provider.Ref) (found provider.Inventory, _ error) {
	if from, exists := c.listed[ref.Region]; exists && !time.Now().Before(from) {
		found.Nodes = []provider.Node{{}}
	}
	return found, nil
}

func (c *lateCloud) Terminate(_ context.Context, ref provider.Ref, _ event.Sink) error {
	if !time.Now().Before(c.listed[ref.Region]) {
		delete(c.listed, ref.Region)
	}
	return nil
}

func (*lateCloud) Withdraw(context.Context, provider.Ref) error { return nil }
func (*lateCloud) PrepareAhead(context.Context, provider.Spec)  {}
func (*lateCloud) Overlap(a, b provider.Place) bool             { return a == b }

func TestDownFindsAMachineThatIsListedLate(t *testing.T) {
	for name, test := range map[string]struct {
		reason    string
		tried     []provider.Place
		refreshes bool
	}{
		"killed while it cleaned up":     {reason: terminating},
		"its provider did not answer":    {reason: "Fake (b) could not be asked"},
		"killed after failover":          {reason: launching, tried: []provider.Place{place("a")}},
		"killed after it, and refreshed": {reason: launching, tried: []provider.Place{place("a")}, refreshes: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			cloud := &lateCloud{listed: map[string]time.Time{"b": time.Now()}}
			cloud.listed[slices.Concat(test.tried, []provider.Place{place("b")})[0].Region] = time.Now().Add(20 * time.Second)
			m := newManager(t, &cloud.fakeCloud)
			m.Providers = []provider.Provider{cloud}
			c := &store.Cluster{Name: "c", Status: store.Init, StatusReason: test.reason, Launched: time.Now(), Tried: test.tried}
			c.Offer.Place, c.Request.NumNodes = place("b"), 1
			err := m.Store.AddCluster(t.Context(), c, store.Keys{})
			if err == nil && test.refreshes {
				_, err = m.Refresh(t.Context(), c, nil)
			}
			if err == nil {
				err = m.Down(t.Context(), "c", Down{}, nil)
			}
			if err != nil || len(cloud.listed) > 0 {
				t.Errorf("%s: down left %v: %v", name, cloud.listed, err)
			}
		})
	}
}
