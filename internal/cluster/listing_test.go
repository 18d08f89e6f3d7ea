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
	// ensure stands for Ensure, and reports whether that asks for a machine before it fails.
	ensure func() (asks bool, _ error)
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

func (c *lateCloud) Ensure(_ context.Context, spec provider.Spec, _ event.Sink) ([]provider.Node, error) {
	asks, err := c.ensure()
	if from, exists := c.listed[spec.Ref.Region]; asks && !exists {
		c.listed[spec.Ref.Region] = time.Now().Add(20 * time.Second)
	} else if asks && time.Now().Before(from) {
		c.listed["a second machine"] = time.Time{}
	}
	return nil, err
}

func (*lateCloud) CanStop(provider.Offer) error { return nil }

// Stop leaves no machine in listed that it could find.
func (c *lateCloud) Stop(ctx context.Context, ref provider.Ref, events event.Sink) error {
	return c.Terminate(ctx, ref, events)
}

// withLostNode runs a test on a cluster named c, which has been up for long and has lost its only node.
func withLostNode(t *testing.T, test func(*testing.T, *Manager, *lateCloud, *store.Cluster)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := &lateCloud{listed: map[string]time.Time{}}
		m := newManager(t, &cloud.fakeCloud)
		m.Providers = []provider.Provider{cloud}
		c := &store.Cluster{Name: "c", Status: store.Init, EverUp: true, Launched: time.Now().Add(-time.Hour)}
		c.Offer.Place, c.Request.NumNodes = place("b"), 1
		if err := m.Store.AddCluster(t.Context(), c, store.Keys{}); err != nil {
			t.Fatal(err)
		}
		test(t, m, cloud, c)
	})
}

func TestTheMachineOfAnInterruptedRepairIsFound(t *testing.T) {
	type ending func(*Manager, context.Context, string, Down, event.Sink) error
	for name, test := range map[string]struct {
		repairs int
		takes   time.Duration
		end     ending
	}{
		"by down":                  {1, 0, (*Manager).Down},
		"by another repair":        {2, 0, (*Manager).Down},
		"by stop":                  {1, 0, (*Manager).Stop},
		"if it was asked for late": {1, 10 * time.Minute, (*Manager).Down},
	} {
		withLostNode(t, func(t *testing.T, m *Manager, cloud *lateCloud, c *store.Cluster) {
			for range test.repairs {
				ctx, interrupt := context.WithCancel(t.Context())
				cloud.ensure = func() (bool, error) {
					time.Sleep(test.takes)
					interrupt()
					return true, ctx.Err()
				}
				_ = m.restart(ctx, c, &task.Task{}, c.Request, false, nil)
			}
			asked := len(cloud.listed)
			if err := test.end(m, t.Context(), "c", Down{}, nil); err != nil || asked != 1 || len(cloud.listed) > 0 {
				t.Errorf("%s: %d machines were asked for, and %v is left: %v", name, asked, cloud.listed, err)
			}
		})
	}
}

// Once it is forgotten, the next launch of that name may go anywhere. Nodes that were made for a forgotten one would be nobody's.
func TestAClusterWithNoNodesStaysOnRecordUntilItsRepairGivesUp(t *testing.T) {
	withLostNode(t, func(t *testing.T, m *Manager, cloud *lateCloud, c *store.Cluster) {
		var wasOnRecord []bool
		cloud.ensure = func() (bool, error) {
			if wasOnRecord = append(wasOnRecord, onRecord(t, m)); len(wasOnRecord) < 3 {
				return false, provider.Errorf(provider.ThisRegion, "sold out")
			}
			return false, provider.Errorf(provider.ThisProvider, "the account is closed")
		}
		err := m.restart(t.Context(), c, &task.Task{}, c.Request, true, nil)
		if !slices.Equal(wasOnRecord, []bool{true, true, true}) || onRecord(t, m) {
			t.Errorf("it was on record at each try: %v; and after %q: %t", wasOnRecord, err, onRecord(t, m))
		}
	})
}
