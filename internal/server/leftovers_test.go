package server

import (
	"testing"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

func TestWhatFailoverLeftOfAManagedClusterIsCleared(t *testing.T) {
	t.Parallel()
	cloud := &leftovers{}
	f := start(t, "", func(provider.Env) provider.Provider { return cloud })
	ann := f.member("ann", auth.Viewer) // a user who may no longer launch still has machines to remove
	must(0, f.state.AddCluster(t.Context(), &store.Cluster{
		Name: "train-1", ID: "1", OwnerID: ann.User.ID, OwnerName: "ann", Workspace: "default", ManagedBy: "job 1", Status: store.Up,
		EverUp: true, Offer: provider.Offer{Place: provider.Place{Provider: "another"}}, Tried: []provider.Place{{Provider: "fake"}},
	}, store.Keys{}))
	for range 2 {
		must(0, f.clearTried(t.Context()))
	}
	if c := must(f.state.Cluster(t.Context(), "train-1")); cloud.terminated.Load() != 1 || len(c.Tried) > 0 || c.Status != store.Up {
		t.Errorf("after %d removals, the cluster is %s and has something left in %v", cloud.terminated.Load(), c.Status, c.Tried)
	}
}
