package api

import (
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/store"
)

func TestUsersSeeAndClearOnlyTheirOwnReports(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	ann, bob, cat := s.call(""), s.newMember("bob"), s.newMember("cat")
	report := func(by Call, confirmed bool, lasts time.Duration) {
		now := time.Now()
		if err := s.state.AddBadNode(ctx, store.BadNode{
			Site: "lab", Machine: "node2", OwnerID: by.Caller.ID, Workspace: "default", Fault: "Xid 79", Confirmed: confirmed,
			Found: now, Expires: now.Add(lasts),
		}); err != nil {
			t.Fatal(err)
		}
	}
	report(ann, true, 24*time.Hour)
	report(ann, true, 25*time.Hour)
	report(ann, false, time.Hour)
	report(bob, false, time.Hour)
	if seen := must(s.BadNodes(ctx, cat, None{}, nil)); len(seen) != 0 {
		t.Errorf("one user's driver and another's output hold for everyone: %+v", seen)
	}
	report(bob, true, 24*time.Hour)
	if seen := must(s.BadNodes(ctx, cat, None{}, nil)); len(seen) != 2 || !seen[0].ForEveryone || seen[0].Fault != "" {
		t.Errorf("a third user sees %+v", seen)
	}
	for i, call := range []Call{cat, bob} {
		if cleared := must(s.ClearNodes(ctx, call, ClearNodesRequest{All: true}, nil)); len(cleared) != i {
			t.Errorf("%s has cleared %+v", call.Caller.Name, cleared)
		}
	}
	if seen := must(s.BadNodes(ctx, ann, None{}, nil)); len(seen) != 1 || seen[0].ForEveryone || seen[0].Fault == "" {
		t.Errorf("the first user sees %+v", seen)
	}
}
