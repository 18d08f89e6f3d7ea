package api

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/upload"
	"github.com/aloft-run/aloft/internal/wire"
)

// keyedNodes remembers the client's key that each of its nodes was last given.
type keyedNodes struct {
	provider.Provider
	mu          sync.Mutex
	keys        map[int]wire.PublicKey
	unreachable int
}

func (*keyedNodes) Traits() provider.Traits { return provider.Traits{Name: "fake"} }

func (p *keyedNodes) StartAgent(_ context.Context, _ provider.Ref, n provider.Node, boot wire.Boot) (wire.Booted, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n.Index == p.unreachable {
		return wire.Booted{}, errors.New("no answer")
	}
	p.keys[n.Index] = boot.Client
	return wire.Booted{}, nil
}

func TestKeysAreReplacedOnceAndInstalledUntilEveryNodeHasThem(t *testing.T) {
	const lab = "workspaces: {lab: {private: true, allowed_users: "
	for name, shutOut := range map[string]func(*team){
		"disabled": func(s *team) {
			must(s.SetUser(s.t.Context(), Call{}, SetUserRequest{Name: "ann", Disabled: new(true)}, nil))
		},
		"a viewer": func(s *team) {
			must(s.SetUser(s.t.Context(), Call{}, SetUserRequest{Name: "ann", Role: auth.Viewer}, nil))
		},
		"off the workspace": func(s *team) { s.configure(lab + "[]}}") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				nodes := &keyedNodes{keys: map[int]wire.PublicKey{}, unreachable: 1}
				s, ctx := newTeam(t, lab+"[ann]}}", func(provider.Env) provider.Provider { return nodes }), t.Context()
				c := &store.Cluster{Name: "dev", ID: "id", OwnerID: s.ann.ID, Workspace: "lab"}
				c.Offer.Provider, c.Request.NumNodes, c.Nodes = "fake", 3, []provider.Node{{Index: 1}, {Index: 2}}
				if err := s.state.AddCluster(ctx, c, store.Keys{Client: wire.NewKey()}); err != nil {
					t.Fatal(err)
				}
				old := must(s.Access(ctx, s.call("lab"), AccessRequest{Host: "dev"}, nil)).Key
				runFor := func(span time.Duration) {
					ctx, cancel := context.WithTimeout(ctx, span)
					defer cancel()
					_ = s.Admitter.RotateKeys(ctx) // it may be cut short in a query
				}
				runFor(time.Minute)
				if len(nodes.keys) > 0 {
					t.Fatal("the keys of someone in good standing were replaced")
				}

				shutOut(s)
				runFor(3 * time.Minute)
				fresh := must(s.state.Keys(ctx, c)).Client
				if bytes.Equal(fresh, old) || !bytes.Equal(nodes.keys[2], fresh.Public()) {
					t.Fatal("the node that answers has no new key")
				}
				nodes.unreachable = 0
				runFor(time.Minute) // as on the next server
				if !bytes.Equal(nodes.keys[1], fresh.Public()) || len(must(s.state.ClustersWithPendingKeys(ctx))) > 0 {
					t.Error("the node that came back did not get the same new key")
				}
			})
		})
	}
}

func TestAJobsTokenEndsWithTheTokenThatSubmittedIt(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	parent, call := must(s.Accounts.Mint(ctx, auth.Grant{UserID: s.ann.ID})), s.call("")
	call.Origin.Lineage = parent.ChildLineage()
	job := LaunchJobRequest{Tasks: []JobTaskRequest{{Source: "run: 'true'"}}, Endpoint: "http://server.test"}
	must(s.LaunchJob(ctx, call, JobSubmission{job}, upload.LocalFiles{}, nil))
	before := must(s.state.Tokens(ctx, ""))
	must(s.RevokeToken(ctx, call, RevokeTokenRequest{ID: parent.ID}, nil))
	if after := must(s.state.Tokens(ctx, "")); len(before) != 2 || len(after) != 0 {
		t.Errorf("of %d tokens, these are left: %+v", len(before), after)
	}
}
