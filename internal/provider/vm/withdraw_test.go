package vm

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
)

// regionalCloud has a slowCloud in each region.
type regionalCloud struct {
	slowCloud
	regions map[string]*slowCloud
}

func (c *regionalCloud) Facts() Facts { return Facts{Name: "regional", SharesByRegion: true} }

func (c *regionalCloud) List(ctx context.Context, place provider.Place, prefix string) ([]Machine, error) {
	return c.regions[place.Region].List(ctx, place, prefix)
}

func (c *regionalCloud) Delete(ctx context.Context, ref provider.Ref, m Machine) error {
	return c.regions[ref.Region].Delete(ctx, ref, m)
}

func (c *regionalCloud) Prepare(ctx context.Context, order Order) (Create, error) {
	return c.regions[order.Ref.Region].Prepare(ctx, order)
}

func TestAMachineInTheNextRegionIsNotTakenForOneThatIsListedLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		left, next := &slowCloud{lag: time.Minute}, &slowCloud{made: 100}
		p := New(provider.Env{Config: &config.Config{}}, &regionalCloud{regions: map[string]*slowCloud{"left": left, "next": next}})
		in := func(region string) provider.Ref {
			return provider.Ref{Place: provider.Place{Region: region}, CloudName: "a"}
		}
		briefly, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := raise(briefly, p, in("left"), 1); err == nil || len(left.machines) != 1 {
			t.Fatalf("the first region has %d machines: %v", len(left.machines), err)
		}

		began := time.Now()
		var withdrawal sync.WaitGroup
		withdrawal.Go(func() {
			if err := p.Withdraw(t.Context(), in("left")); err != nil {
				t.Error(err)
			}
		})
		if _, err := raise(t.Context(), p, in("next"), 1); err != nil || time.Since(began) > 10*time.Second {
			t.Errorf("the next region took %s: %v", time.Since(began), err)
		}
		withdrawal.Wait()
		if len(left.machines) != 0 || len(next.machines) != 1 {
			t.Errorf("%d machines are left behind, and the cluster has %d", len(left.machines), len(next.machines))
		}
	})
}
