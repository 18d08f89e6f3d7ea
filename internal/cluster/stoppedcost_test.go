package cluster

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

func TestAStoppedClusterIsBilledAtItsOwnRate(t *testing.T) {
	m := newManager(t, &fakeCloud{})
	c := &store.Cluster{
		Name: "c", ID: "1", CloudName: "c", Status: store.Init, Request: provider.Request{NumNodes: 2},
		Offer: provider.Offer{HourlyCost: 3, StoppedCost: 0.25, Accelerator: task.Accelerator{Name: "L4", Count: 1}},
	}
	if err := m.Store.AddCluster(t.Context(), c, newKeys()); err != nil {
		t.Fatal(err)
	}
	for _, status := range []store.Status{store.Up, store.Stopped, store.Up, store.Stopped} {
		if err := m.setStatus(t.Context(), c, status, ""); err != nil {
			t.Fatal(err)
		}
	}
	usages, err := m.Store.Usages(t.Context(), time.Time{})
	var spans []string
	for _, u := range usages {
		spans = append(spans, fmt.Sprintf("$%v gpus=%v open=%t", u.HourlyCost(), u.GPUs(), u.Ended.IsZero()))
	}
	slices.Sort(spans) // they may have begun in the same millisecond
	want := []string{"$0.5 gpus=0 open=false", "$0.5 gpus=0 open=true", "$6 gpus=2 open=false", "$6 gpus=2 open=false"}
	if !slices.Equal(spans, want) || c.HourlyCost() != 0.5 {
		t.Errorf("it costs %v, and its spans are %q: %v", c.HourlyCost(), spans, err)
	}
}
