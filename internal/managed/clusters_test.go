package managed

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// fakeCloud never gets as far as an agent.
type fakeCloud struct {
	provider.Provider
	ensure func(context.Context, provider.Spec) error
	calls  []string
}

func (*fakeCloud) Traits() provider.Traits { return provider.Traits{Name: "fake"} }
func (*fakeCloud) Configured() bool        { return true }

func (*fakeCloud) Offers(context.Context, provider.Request) ([]provider.Offer, []provider.Refusal) {
	return []provider.Offer{{Place: provider.Place{Provider: "fake"}}}, nil
}

func (*fakeCloud) Inspect(context.Context, provider.Ref) (provider.Inventory, error) {
	return provider.Inventory{}, nil
}

func (f *fakeCloud) Ensure(ctx context.Context, spec provider.Spec, _ event.Sink) ([]provider.Node, error) {
	f.calls = append(f.calls, "ensure")
	return nil, f.ensure(ctx, spec)
}

func (f *fakeCloud) Terminate(context.Context, provider.Ref, event.Sink) error {
	f.calls = append(f.calls, "terminate")
	return nil
}

func (f *fakeCloud) want(t *testing.T, calls string) {
	t.Helper()
	if got := strings.Join(f.calls, " "); got != calls {
		t.Errorf("the provider got %q, want %q", got, calls)
	}
}

func newManager(t *testing.T) (*cluster.Manager, *fakeCloud) {
	state, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = state.Close() })
	cloud := &fakeCloud{}
	return &cluster.Manager{
		Store: state, Connections: &cluster.Connections{}, Providers: []provider.Provider{cloud}, Config: &config.Config{},
	}, cloud
}

// interrupt provisions the cluster c, and stops the controller once the provider has been asked.
func interrupt(t *testing.T, clusters Clusters, cloud *fakeCloud, queued bool) error {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	cloud.ensure = func(_ context.Context, spec provider.Spec) error {
		if queued {
			spec.Queued()
		}
		stop()
		return context.Canceled
	}
	_, err := clusters.Provision(ctx, cluster.Launch{Name: "c", Task: &task.Task{NumNodes: 1, Resources: []task.Resources{{}}}}, 0, nil)
	return err
}

func TestOnlyAQueuedClusterOutlastsItsLaunch(t *testing.T) {
	for queued, calls := range map[bool]string{true: "ensure ensure terminate", false: "ensure terminate ensure terminate"} {
		m, cloud := newManager(t)
		clusters := New(m, ServiceOwner("s", false), nil)
		for range 2 {
			if err := interrupt(t, clusters, cloud, queued); !errors.Is(err, context.Canceled) {
				t.Fatal(err)
			}
		}
		if err := clusters.Release(t.Context(), "c", cluster.Down{}, nil); err != nil {
			t.Fatal(err)
		}
		cloud.want(t, calls)
	}
}

func TestAnotherOwnersClusterIsLeftAlone(t *testing.T) {
	m, cloud := newManager(t)
	_ = interrupt(t, New(m, ServiceOwner("s", true), nil), cloud, true)
	other := New(m, ServiceOwner("s", false), nil)
	if err := interrupt(t, other, cloud, true); !strings.Contains(fmt.Sprint(err), "belongs to pool s") {
		t.Errorf("provisioning gave %v", err)
	}
	if err := other.Release(t.Context(), "c", cluster.Down{}, nil); err != nil {
		t.Error(err)
	}
	cloud.want(t, "ensure")
}

func TestAReplacedControllerChangesNothing(t *testing.T) {
	m, cloud := newManager(t)
	owner := ServiceOwner("s", false)
	var fence func(context.Context) error
	err := m.Store.WithLease(t.Context(), "daemon", "services", func(ctx context.Context) error {
		fence = m.Store.LeaseFence(ctx)
		return interrupt(t, New(m, owner, fence), cloud, true)
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	replaced := New(m, owner, fence)
	for _, err := range []error{interrupt(t, replaced, cloud, true), replaced.Release(t.Context(), "c", cluster.Down{}, nil)} {
		if !errors.Is(err, store.ErrLeaseLost) {
			t.Errorf("got %v", err)
		}
	}
	cloud.want(t, "ensure")
}
