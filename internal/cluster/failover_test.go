package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// fakeCloud has three regions, cheapest first, and never gets as far as an agent.
type fakeCloud struct {
	provider.Provider
	ensure       func(context.Context, provider.Spec) error
	terminateErr error
	inspectErr   error
	calls        []string
}

func (*fakeCloud) Traits() provider.Traits { return provider.Traits{Name: "fake", Title: "Fake"} }
func (*fakeCloud) Configured() bool        { return true }

func (*fakeCloud) Offers(context.Context, provider.Request) (offers []provider.Offer, _ []provider.Refusal) {
	for i, region := range []string{"a", "b", "c"} {
		offers = append(offers, provider.Offer{Place: provider.Place{Provider: "fake", Region: region}, HourlyCost: float64(i)})
	}
	return offers, nil
}

func (f *fakeCloud) Ensure(ctx context.Context, spec provider.Spec, _ event.Sink) ([]provider.Node, error) {
	f.calls = append(f.calls, "ensure "+spec.Ref.Region)
	return nil, f.ensure(ctx, spec)
}

func (f *fakeCloud) Inspect(context.Context, provider.Ref) (provider.Inventory, error) {
	return provider.Inventory{}, f.inspectErr
}

func (f *fakeCloud) Terminate(ctx context.Context, ref provider.Ref, _ event.Sink) error {
	f.calls = append(f.calls, "terminate "+ref.Region)
	return errors.Join(ctx.Err(), f.terminateErr)
}

func newManager(t *testing.T, cloud *fakeCloud) *Manager {
	s, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return &Manager{
		Store: s, Connections: &Connections{}, Providers: []provider.Provider{cloud}, Config: &config.Config{}, Caller: auth.Caller{ID: "u"},
	}
}

func launch(ctx context.Context, m *Manager) error {
	_, err := m.Launch(ctx, Launch{Name: "c", Task: &task.Task{NumNodes: 1, Resources: []task.Resources{{}}}}, nil)
	return err
}

func onRecord(t *testing.T, m *Manager) bool {
	_, err := m.Get(t.Context(), "c")
	return err == nil
}

func TestFailover(t *testing.T) {
	for name, test := range map[string]struct {
		reach     provider.FailureScope
		calls     string
		lastPlace string
	}{
		"a sold-out region":   {provider.ThisRegion, "ensure a, terminate a, ensure b, terminate b, ensure c, terminate c", "Fake (c): no"},
		"refused credentials": {provider.ThisProvider, "ensure a, terminate a", "Fake (a): no"},
		"a bad request":       {provider.TheRequest, "ensure a, terminate a", "no"},
	} {
		cloud := &fakeCloud{}
		m := newManager(t, cloud)
		cloud.ensure = func(ctx context.Context, spec provider.Spec) error {
			if c, err := m.Get(ctx, "c"); err != nil || launchRef(c) != spec.Ref {
				t.Errorf("%s: the intent was not recorded before the call: %+v, %v", name, c, err)
			}
			return provider.Errorf(test.reach, "no")
		}
		err := launch(t.Context(), m)
		if got := strings.Join(cloud.calls, ", "); got != test.calls || err == nil || !strings.HasSuffix(err.Error(), test.lastPlace) ||
			onRecord(t, m) {
			t.Errorf("%s: calls %q, error %v", name, got, err)
		}
		if history, _ := m.History(t.Context(), "c"); !slices.ContainsFunc(history, func(e event.Event) bool { return e.Text == err.Error() }) {
			t.Errorf("%s: the history lacks the cause: %+v", name, history)
		}
	}
}

func TestInterruptedLaunchCleansUp(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	cloud := &fakeCloud{ensure: func(context.Context, provider.Spec) error {
		interrupt()
		return provider.Errorf(provider.ThisRegion, "interrupted")
	}}
	m := newManager(t, cloud)
	if err := launch(ctx, m); !errors.Is(err, context.Canceled) || len(cloud.calls) != 2 || onRecord(t, m) {
		t.Errorf("calls %q, error %v", cloud.calls, err)
	}
}

func TestDownEndsALaunchThatIsWaiting(t *testing.T) {
	waiting := make(chan struct{})
	m := newManager(t, &fakeCloud{ensure: func(ctx context.Context, _ provider.Spec) error {
		close(waiting)
		<-ctx.Done()
		return ctx.Err()
	}})
	launched := make(chan error)
	go func() { launched <- launch(t.Context(), m) }()
	<-waiting
	if err := m.Down(t.Context(), "c", Down{}, nil); err != nil || onRecord(t, m) {
		t.Errorf("down gave %v", err)
	}
	if err := <-launched; !errors.Is(err, store.ErrLeaseRecalled) {
		t.Errorf("the launch gave %v", err)
	}
}

func TestRecordStaysUntilRemovalIsConfirmed(t *testing.T) {
	cloud := &fakeCloud{terminateErr: errors.New("network down"), ensure: func(context.Context, provider.Spec) error {
		return provider.Errorf(provider.ThisRegion, "sold out")
	}}
	m := newManager(t, cloud)
	// What may be running in the first place would be taken for the nodes of the next.
	if err := launch(t.Context(), m); err == nil || !strings.Contains(err.Error(), "aloft down c") ||
		strings.Contains(err.Error(), "nothing behind") || slices.Contains(cloud.calls, "ensure b") || !onRecord(t, m) {
		t.Fatalf("calls %q, error %v", cloud.calls, err)
	}
	if err := m.Down(t.Context(), "c", Down{}, nil); err == nil || !onRecord(t, m) {
		t.Fatalf("a failed down gave %v", err)
	}
	cloud.terminateErr = nil
	if err := m.Down(t.Context(), "c", Down{}, nil); err != nil || onRecord(t, m) {
		t.Fatalf("a repeated down gave %v", err)
	}
}

func TestRefreshForgetsOnlyWhatIsSurelyGone(t *testing.T) {
	unreachable := errors.New("timed out")
	for name, test := range map[string]struct {
		cloud  fakeCloud
		everUp bool
		age    time.Duration
		kept   bool
	}{
		"gone":                        {everUp: true},
		"the provider does not reply": {cloud: fakeCloud{inspectErr: unreachable}, everUp: true, kept: true},
		"its remains cannot be swept": {cloud: fakeCloud{terminateErr: unreachable}, everUp: true, kept: true},
		"asked for, not yet listed":   {kept: true},
		"asked for long ago":          {age: 2 * listingLag},
	} {
		m := newManager(t, &test.cloud)
		c := &store.Cluster{Name: "c", Status: store.Init, EverUp: test.everUp, Launched: time.Now().Add(-test.age)}
		c.Offer.Provider, c.Request.Autostop = "fake", &task.Autostop{IdleMinutes: 30, Down: true}
		if err := m.Store.AddCluster(t.Context(), c, store.Keys{}); err != nil {
			t.Fatal(err)
		}
		var said string
		now, err := m.Refresh(t.Context(), c, func(e event.Event) { said = e.Text })
		if strings.Contains(said, "most likely by its autodown of 30") == test.kept {
			t.Errorf("%s: the user was told %q", name, said)
		}
		if onRecord(t, m) != test.kept || isNotFound(err) == test.kept || test.kept && now.StatusReason == "" {
			t.Errorf("%s: got %+v, %v", name, now, err)
		}
	}
}

func TestCloudName(t *testing.T) {
	long := strings.Repeat("a", 60)
	if got := cloudName("My.Cluster_1", "ab12cd34"); got != "my-cluster-1-ab12cd34" {
		t.Errorf("got %s", got)
	}
	if a, b := cloudName(long+"x", "ab12cd34"), cloudName(long+"y", "ab12cd34"); a == b || len(a) != maxCloudName {
		t.Errorf("long names became %s and %s", a, b)
	}
}
