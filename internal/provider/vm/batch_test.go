package vm

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
)

// batchCloud knows a repeated request only by all its names, and lists the machines of one request a second apart.
type batchCloud struct {
	slowCloud
	requests []string
	// lost is the number of replies to lose.
	lost int
}

func (c *batchCloud) Facts() Facts { return Facts{Name: "batch", Idempotent: true} }

func (c *batchCloud) PrepareBatch(context.Context, Order) (CreateBatch, error) {
	return func(_ context.Context, names []string) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		request := fmt.Sprint(names)
		for i := 0; i < len(names) && !slices.Contains(c.requests, request); i++ {
			c.made++
			c.machines = append(c.machines, Machine{
				ID: fmt.Sprint(c.made), Name: names[i], State: Running, Hosts: []Host{{PublicIP: "192.0.2.1"}},
				Created: time.Now().Add(time.Duration(i) * time.Second),
			})
		}
		c.requests = append(c.requests, request)
		if c.lost--; c.lost >= 0 {
			return errLost
		}
		return nil
	}, nil
}

func TestABatchIsRepeatedWholeAndARepairAsksOnlyForWhatIsMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := &batchCloud{lost: 2}
		p, ref := New(provider.Env{Config: &config.Config{}}, cloud), provider.Ref{CloudName: "a"}
		want := slices.Repeat([]string{"[aloft-a-0 aloft-a-1 aloft-a-2 aloft-a-3]"}, 3)
		if _, err := raise(t.Context(), p, ref, 4); err != nil || cloud.made != 4 || !slices.Equal(cloud.requests, want) {
			t.Fatalf("the requests %q made %d machines: %v", cloud.requests, cloud.made, err)
		}

		cloud.requests, cloud.machines = nil, cloud.machines[1:2]
		_, err := raise(t.Context(), p, ref, 4)
		slices.Sort(cloud.requests)
		if want := []string{"[aloft-a-0]", "[aloft-a-2 aloft-a-3]"}; err != nil || !slices.Equal(cloud.requests, want) {
			t.Fatalf("the repair asked for %q, want %q: %v", cloud.requests, want, err)
		}
	})
}
