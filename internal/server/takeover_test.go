package server

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// leftovers is a cloud that has no room, and counts its removals.
type leftovers struct {
	provider.Provider
	terminated atomic.Int32
}

func (*leftovers) Traits() provider.Traits { return provider.Traits{Name: "fake"} }
func (*leftovers) Configured() bool        { return true }

func (*leftovers) Offers(context.Context, provider.Request) ([]provider.Offer, []provider.Refusal) {
	return nil, []provider.Refusal{{Reason: "no room"}}
}

func (l *leftovers) Terminate(context.Context, provider.Ref, event.Sink) error {
	l.terminated.Add(1)
	return nil
}

// leave records a request about the cluster dev as a server had accepted it. That server's requests are held back until die is called.
func (f *fixture) leave(user store.User, operation, request string) (die func()) {
	ctx, die := context.WithCancel(f.t.Context())
	alive := make(chan struct{})
	go func() {
		_ = f.state.WithLease(ctx, store.ServerLease("team-dead"), store.ServerPurpose, func(ctx context.Context) error {
			close(alive)
			<-ctx.Done()
			return nil
		})
	}()
	<-alive
	payload := must(json.Marshal(api.QueuedRequest{Origin: auth.Origin{UserID: user.ID}, Request: json.RawMessage(request)}))
	left := store.Request{ID: "left", Operation: operation, UserID: user.ID, Targets: []string{"dev"}, Server: "team-dead"}
	must(0, errors.Join(f.state.AddRequest(ctx, left, payload), f.state.StartRequest(ctx, left.ID, left.Server)))
	return die
}

func (f *fixture) awaitEnd(id string) api.Outcome {
	follow := api.RequestLogRequest{OnRequest: api.OnRequest{ID: id}, Follow: true}
	return must(f.Service.RequestLog(f.t.Context(), api.Call{}, follow, nil))
}

func TestALaunchThatIsNotRepeatedLeavesNoMachines(t *testing.T) {
	t.Parallel()
	for name, prevent := range map[string]func(*fixture, store.User) error{
		"cancelled": func(f *fixture, _ store.User) error { return f.state.CancelRequest(t.Context(), "left", "") },
		"refused": func(f *fixture, user store.User) error {
			return f.state.SetUserAccess(t.Context(), user.ID, user.Role, true)
		},
		"given up": func(f *fixture, _ store.User) error {
			return errors.Join(f.state.StartRequest(t.Context(), "left", "team-dead"),
				f.state.StartRequest(t.Context(), "left", "team-dead"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cloud := &leftovers{}
			f := start(t, "", func(provider.Env) provider.Provider { return cloud })
			ann := f.member("ann", auth.User).User
			die := f.leave(ann, "clusters/launch", `{"cluster": "dev", "source": "run: 'true'"}`)
			c := &store.Cluster{Name: "dev", ID: "id", OwnerID: ann.ID, Workspace: "default", Status: store.Init}
			c.Offer.Provider = "fake"
			must(0, f.state.AddCluster(t.Context(), c, store.Keys{}))
			must(0, prevent(f, ann))
			die()
			outcome := f.awaitEnd("left")
			if left := must(f.state.Clusters(t.Context())); outcome.Error == nil || len(left) > 0 || cloud.terminated.Load() != 1 {
				t.Errorf("it ended with %v, after %d removals, and left %d records", outcome.Error, cloud.terminated.Load(), len(left))
			}
		})
	}
}

func TestALaunchWaitsForAnEarlierDown(t *testing.T) {
	t.Parallel()
	cloud := &leftovers{}
	f := start(t, "", func(provider.Env) provider.Provider { return cloud })
	ann := f.member("ann", auth.User)
	die := f.leave(ann.User, "clusters/down", `{"clusters": ["dev"]}`)
	launched := make(chan string, 1)
	go func() {
		_, text := f.post(ann.Secret, "clusters/launch", `{"request": {"cluster": "dev", "source": "run: 'true'"}}`)
		launched <- text
	}()
	select {
	case text := <-launched:
		t.Fatalf("the launch ran ahead of the down, which would remove its cluster: %s", text)
	case <-time.After(time.Second):
	}
	die()
	if text := <-launched; !strings.Contains(text, "no room") || f.awaitEnd("left").Error != nil {
		t.Errorf("after the down, the launch gave %s", text)
	}
}
