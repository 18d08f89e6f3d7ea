package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// slowCloud sells a machine in zones, of which those with the same letter overlap. Each refuses, and leaves a machine and a network.
type slowCloud struct {
	fakeCloud
	provider.PriceLister
	// zones are in order of price: $4, $5, $6 and so on.
	zones                     []string
	withdrawTakes, sweepTakes time.Duration
	noStock, stuck            []string
	// onEnsure, if it returns an error, replaces the refusal.
	onEnsure func(provider.Ref) error

	began time.Time
	mu    sync.Mutex
	left  map[string]bool
	asked []string
}

func place(zone string) provider.Place {
	return provider.Place{Provider: "fake", Region: zone[:1], Zone: zone}
}

func (c *slowCloud) Offers(context.Context, provider.Request) (offers []provider.Offer, _ []provider.Refusal) {
	for i, zone := range c.zones {
		offers = append(offers, provider.Offer{Place: place(zone), HourlyCost: float64(4 + i)})
	}
	return offers, nil
}

func (*slowCloud) ResolveOffer(_ context.Context, offer provider.Offer) (provider.Offer, error) {
	return offer, nil
}

func (c *slowCloud) CheckStock(_ context.Context, offer provider.Offer, _ int) error {
	if slices.Contains(c.noStock, offer.Zone) {
		return provider.Errorf(provider.ThisOffer, "out of stock")
	}
	return nil
}

func (c *slowCloud) Ensure(_ context.Context, spec provider.Spec, _ event.Sink) ([]provider.Node, error) {
	c.mu.Lock()
	c.asked = append(c.asked, fmt.Sprint(spec.Ref.Zone, "@", time.Since(c.began)))
	c.left["machine "+spec.Ref.Zone], c.left["network "+spec.Ref.Zone] = true, true
	c.mu.Unlock()
	if c.onEnsure != nil {
		if err := c.onEnsure(spec.Ref); err != nil {
			return nil, err
		}
	}
	return nil, provider.Errorf(provider.ThisOffer, "sold out")
}

func (c *slowCloud) remove(ctx context.Context, object string, takes time.Duration) error {
	if !slices.Contains(c.leftovers(), object) {
		return nil
	}
	select {
	case <-time.After(takes):
	case <-ctx.Done():
		return ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.stuck, object) {
		return errors.New(object + " is stuck")
	}
	delete(c.left, object)
	return nil
}

func (c *slowCloud) leftovers() (objects []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for object := range c.left {
		objects = append(objects, object)
	}
	slices.Sort(objects)
	return objects
}

func (c *slowCloud) Withdraw(ctx context.Context, ref provider.Ref) error {
	return c.remove(ctx, "machine "+ref.Zone, c.withdrawTakes)
}

func (c *slowCloud) Terminate(ctx context.Context, ref provider.Ref, _ event.Sink) error {
	if err := c.Withdraw(ctx, ref); err != nil {
		return err
	}
	return c.remove(ctx, "network "+ref.Zone, c.sweepTakes)
}

func (c *slowCloud) PrepareAhead(_ context.Context, spec provider.Spec) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.left["network "+spec.Ref.Zone] = true
}

func (*slowCloud) Overlap(a, b provider.Place) bool { return a.Region == b.Region }

func simulate(t *testing.T, cloud *slowCloud, test func(*testing.T, *Manager)) {
	synctest.Test(t, func(t *testing.T) {
		cloud.began, cloud.left = time.Now(), map[string]bool{}
		m := newManager(t, &cloud.fakeCloud)
		m.Providers = []provider.Provider{cloud}
		test(t, m)
	})
}

func TestFailoverWaitsOnlyForMachinesThatShareThePlace(t *testing.T) {
	cloud := &slowCloud{
		zones: []string{"a1", "b1", "c1", "a2", "d1"}, noStock: []string{"c1"}, withdrawTakes: time.Minute, sweepTakes: time.Hour / 4,
	}
	simulate(t, cloud, func(t *testing.T, m *Manager) {
		var recorded []provider.Place
		cloud.onEnsure = func(provider.Ref) error {
			c, err := m.Get(t.Context(), "c")
			if err == nil {
				recorded = append(slices.Clone(c.Tried), c.Offer.Place)
			}
			return err
		}
		_ = launch(t.Context(), m) // it is sold out everywhere
		if got, want := strings.Join(cloud.asked, " "), "a1@0s b1@0s a2@1m0s d1@1m0s"; got != want {
			t.Errorf("machines were asked for as %s, want %s", got, want)
		}
		if want := []provider.Place{place("a1"), place("b1"), place("a2"), place("d1")}; !slices.Equal(recorded, want) {
			t.Errorf("during the last attempt the record had %v, want %v", recorded, want)
		}
	})
}

func TestALaunchThatFailsEverywhereLeavesNothing(t *testing.T) {
	for name, interrupts := range map[string]bool{"sold out": false, "interrupted": true} {
		cloud := &slowCloud{zones: []string{"a1", "b1", "a2", "c1"}, withdrawTakes: time.Second, sweepTakes: 3 * time.Minute}
		simulate(t, cloud, func(t *testing.T, m *Manager) {
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			cloud.onEnsure = func(ref provider.Ref) error {
				if interrupts && ref.Zone == "a2" { // c1 has then only been prepared
					interrupt()
				}
				return nil
			}
			if err := launch(ctx, m); errors.Is(err, context.Canceled) != interrupts || len(cloud.leftovers()) > 0 || onRecord(t, m) {
				t.Errorf("%s: the launch left %q: %v", name, cloud.leftovers(), err)
			}
		})
	}
}

func TestAMachineThatCannotBeRemovedStaysOnRecord(t *testing.T) {
	cloud := &slowCloud{zones: []string{"a1", "a2", "b1"}, stuck: []string{"machine a1"}}
	simulate(t, cloud, func(t *testing.T, m *Manager) {
		err := launch(t.Context(), m)
		if got := strings.Join(cloud.asked, " "); got != "a1@0s b1@7s" || err == nil || !strings.Contains(err.Error(), "aloft down c") {
			t.Fatalf("machines were asked for as %s: %v", got, err)
		}
		cloud.stuck = nil
		if err := m.Down(t.Context(), "c", Down{}, nil); err != nil || len(cloud.leftovers()) > 0 || onRecord(t, m) {
			t.Errorf("down left %q: %v", cloud.leftovers(), err)
		}
	})
}

// The search is driven by hand here, as no agent could answer in simulated time.
func TestALaunchThatSucceedsWaitsOnlyForWhatIsBilled(t *testing.T) {
	cloud := &slowCloud{
		zones: []string{"a1", "b1", "c1", "c2"}, stuck: []string{"machine b1"}, withdrawTakes: 5 * time.Second, sweepTakes: 8 * time.Second,
	}
	simulate(t, cloud, func(t *testing.T, m *Manager) {
		var warnings []string
		c, own := &store.Cluster{Name: "c", ID: "ID"}, &task.Task{NumNodes: 1, Resources: []task.Resources{{}}}
		s := &search{m: m, c: c, launch: Launch{Task: own}, events: func(e event.Event) {
			if e.Kind == event.Warning {
				warnings = append(warnings, e.Text)
			}
		}}
		choices, _ := m.Choices(t.Context(), own, nil)
		_ = s.tryEach(t.Context(), choices) // the last place stands for one that worked
		finish, _ := s.end(t.Context(), nil)
		finish()
		wantLeft := func(when string, want ...string) {
			t.Helper()
			if got := cloud.leftovers(); !slices.Equal(got, want) {
				t.Fatalf("%s the cloud has %q, want %q", when, got, want)
			}
		}
		wantLeft("after the launch", "machine b1", "machine c2", "network a1", "network b1", "network c1", "network c2")
		if last := warnings[len(warnings)-1]; !strings.Contains(last, "may still be billed in Fake (b1)") {
			t.Errorf("the last warning is %q", last)
		}

		cloud.stuck = nil
		c, err := m.Refresh(t.Context(), c, nil)
		wantLeft("after a refresh", "machine c2", "network c1", "network c2")
		if err != nil || len(c.Tried) != 1 {
			t.Fatalf("the record is %+v: %v", c, err)
		}
		if err := m.Down(t.Context(), "c", Down{}, nil); err != nil {
			t.Fatal(err)
		}
		wantLeft("after down")
	})
}

// succeedAfterFailover lets the last place stand for one that worked, and records the cluster as up there.
func succeedAfterFailover(t *testing.T, m *Manager) {
	c, own := &store.Cluster{Name: "c", ID: "ID"}, &task.Task{NumNodes: 1, Resources: []task.Resources{{}}}
	s := &search{m: m, c: c, launch: Launch{Task: own}}
	choices, _ := m.Choices(t.Context(), own, nil)
	_ = s.tryEach(t.Context(), choices)
	finish, _ := s.end(t.Context(), nil)
	finish()
	if err := m.setStatus(t.Context(), c, store.Up, ""); err != nil {
		t.Fatal(err)
	}
}

func TestAShortOutageLeavesNoMachineBehind(t *testing.T) {
	cloud := &slowCloud{zones: []string{"a1", "b1"}, stuck: []string{"machine a1"}}
	simulate(t, cloud, func(t *testing.T, m *Manager) {
		time.AfterFunc(2*time.Second, func() {
			cloud.mu.Lock()
			defer cloud.mu.Unlock()
			cloud.stuck = nil
		})
		succeedAfterFailover(t, m)
		if left := cloud.leftovers(); slices.Contains(left, "machine a1") {
			t.Errorf("the cloud has %q", left)
		}
	})
}

func TestWhatALongOutageLeftIsFoundAndCleared(t *testing.T) {
	cloud := &slowCloud{zones: []string{"a1", "b1"}, stuck: []string{"machine a1"}}
	simulate(t, cloud, func(t *testing.T, m *Manager) {
		succeedAfterFailover(t, m)
		cloud.stuck = nil
		found, err := m.Store.ClustersWithTried(t.Context())
		if len(found) != 1 {
			t.Fatalf("%d clusters have something left: %v", len(found), err)
		}
		err = m.ClearTried(t.Context(), found[0], nil)
		if left := cloud.leftovers(); err != nil || !slices.Equal(left, []string{"machine b1", "network b1"}) {
			t.Errorf("the cloud has %q: %v", left, err)
		}
		if found, err = m.Store.ClustersWithTried(t.Context()); len(found) > 0 || err != nil {
			t.Errorf("%d clusters still have something left: %v", len(found), err)
		}
	})
}

func TestFailoverKeepsToTheConfirmedPrice(t *testing.T) {
	for name, test := range map[string]struct {
		ceiling *float64
		limit   float64
		asked   string
	}{
		"confirmed":       {ceiling: new(5.0), asked: "a1@0s b1@0s"},
		"with -y":         {asked: "a1@0s b1@0s c1@0s d1@0s"},
		"max_hourly_cost": {ceiling: new(5.0), limit: 6, asked: "a1@0s b1@0s c1@0s"},
	} {
		cloud := &slowCloud{zones: []string{"a1", "b1", "c1", "d1"}}
		simulate(t, cloud, func(t *testing.T, m *Manager) {
			own := &task.Task{NumNodes: 1, Resources: []task.Resources{{MaxHourlyCost: test.limit}}, PriceCeiling: test.ceiling}
			_, err := m.Launch(t.Context(), Launch{Name: "c", Task: own}, nil)
			explains := strings.Contains(err.Error(), "2 more place(s), from $6.00 an hour, cost more than the $5.00")
			if got := strings.Join(cloud.asked, " "); got != test.asked || explains != (name == "confirmed") {
				t.Errorf("%s: machines were asked for as %s, want %s: %v", name, got, test.asked, err)
			}
			if choices, _ := m.Choices(t.Context(), own, nil); len(choices) != len(cloud.asked) {
				t.Errorf("%s: a controller would be given %d choices", name, len(choices))
			}
		})
	}
}
