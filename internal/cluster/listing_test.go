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
	"github.com/aloft-run/aloft/internal/task"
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

// Ensure stands for a repair that is interrupted just after it has asked for a node.
func (c *lateCloud) Ensure(_ context.Context, spec provider.Spec, _ event.Sink) ([]provider.Node, error) {
	if _, exists := c.listed[spec.Ref.Region]; exists && time.Now().Before(c.listed[spec.Ref.Region]) {
		c.listed["a second machine"] = time.Time{}
	} else if !exists {
		c.listed[spec.Ref.Region] = time.Now().Add(20 * time.Second)
	}
	return nil, context.Canceled
}

func TestDownFindsTheMachineOfAnInterruptedRepair(t *testing.T) {
	for repairs := 1; repairs <= 2; repairs++ {
		synctest.Test(t, func(t *testing.T) {
			cloud := &lateCloud{listed: map[string]time.Time{}}
			m := newManager(t, &cloud.fakeCloud)
			m.Providers = []provider.Provider{cloud}
			c := &store.Cluster{Name: "c", Status: store.Up, EverUp: true, Launched: time.Now().Add(-time.Hour)}
			c.Offer.Place, c.Request.NumNodes = place("b"), 1
			if err := m.Store.AddCluster(t.Context(), c, store.Keys{}); err != nil {
				t.Fatal(err)
			}
			for range repairs {
				_ = m.repair(t.Context(), c, &task.Task{}, c.Request, nil)
			}
			asked := len(cloud.listed)
			if err := m.Down(t.Context(), "c", Down{}, nil); err != nil || asked != 1 || len(cloud.listed) > 0 {
				t.Errorf("%d repairs asked for %d machines, and down left %v: %v", repairs, asked, cloud.listed, err)
			}
		})
	}
}
