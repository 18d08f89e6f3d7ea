package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/managed"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// fakeWorld is the world of one pool, in made-up time. Each version's task is named for what it needs, which may be sold out.
type fakeWorld struct {
	Clusters
	t             *testing.T
	state         *store.Store
	retention     Retention
	soldOut, lost sync.Map
	disowned      atomic.Bool
}

func inFakeWorld(t *testing.T, retention Retention, work func(*fakeWorld)) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		state, err := store.Open(t.Context(), dir)
		if err != nil {
			t.Fatal(err)
		}
		defer state.Close()
		y := &fakeWorld{t: t, state: state, retention: retention}
		y.check(state.AddService(t.Context(), store.Service{Name: "p", Pool: true}))
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { _ = (&Controller{Store: state, Backend: y, Asked: &wake.Signal{}}).Run(ctx) })
		work(y)
	})
}

func (y *fakeWorld) check(err error) {
	y.t.Helper()
	if err != nil {
		y.t.Fatal(err)
	}
}

func (y *fakeWorld) apply(needs string) {
	spec, _ := json.Marshal(Spec{Mode: Rolling, Task: &task.Task{Name: needs, Pool: &task.Pool{Workers: 2, Min: 2, Max: 2}}})
	_, err := y.state.AddServiceVersion(y.t.Context(), "p", spec)
	y.check(err)
}

// settles lets time pass, and checks the versions of the workers that are then ready.
func (y *fakeWorld) settles(after time.Duration, want string) (replicas []store.Replica) {
	y.t.Helper()
	time.Sleep(after)
	replicas, err := y.state.Replicas(y.t.Context(), "p")
	y.check(err)
	var ready []string
	for _, r := range replicas {
		if r.Status == store.ReplicaReady {
			ready = append(ready, fmt.Sprint("v", r.Version))
		}
	}
	if got := strings.Join(ready, " "); got != want {
		y.t.Fatalf("%q are ready, want %q: %+v", got, want, replicas)
	}
	return replicas
}

func (y *fakeWorld) Open(_ context.Context, _ store.Service, _ *Spec, purpose OpenMode) (Clusters, error) {
	if purpose == ToLaunch && y.disowned.Load() {
		return nil, errors.New("no such user")
	}
	return y, nil
}

func (*fakeWorld) ReleaseFiles(context.Context, store.Service) error               { return nil }
func (*fakeWorld) Load(context.Context, string) (int, map[int]bool, error)         { return 0, nil, nil }
func (y *fakeWorld) Retention() Retention                                          { return y.retention }
func (*fakeWorld) Release(context.Context, string, cluster.Down, event.Sink) error { return nil }
func (*fakeWorld) EnsureOrphanTimer(context.Context, string, int) error            { return nil }
func (*fakeWorld) Hold(ctx context.Context, _ string) error                        { <-ctx.Done(); return nil }

func (*fakeWorld) Choices(context.Context, *task.Task) ([]plan.Choice, error) {
	return []plan.Choice{{}}, nil
}

func (*fakeWorld) FindLoss(context.Context, string, time.Time) (*provider.Loss, error) {
	return &provider.Loss{Cause: "preempted"}, nil
}

func (y *fakeWorld) Provision(_ context.Context, l cluster.Launch, _ int, _ event.Sink) (managed.Provisioned, error) {
	if _, soldOut := y.soldOut.Load(l.Task.Name); soldOut {
		return managed.Provisioned{}, errors.New("sold out")
	}
	return managed.Provisioned{Cluster: &store.Cluster{Nodes: []provider.Node{{}}}}, nil
}

func (*fakeWorld) Submit(context.Context, *store.Cluster, cluster.Launch) (*wire.Job, error) {
	return &wire.Job{}, nil
}

func (y *fakeWorld) Job(_ context.Context, name string, _ int) (wire.Job, error) {
	if _, lost := y.lost.Load(name); lost {
		return wire.Job{}, errors.New("no answer")
	}
	return wire.Job{Status: wire.Succeeded}, nil
}

func TestLostOldReplicasAreReplacedWhileAnUpdateWaits(t *testing.T) {
	inFakeWorld(t, Retention{-1, -1}, func(y *fakeWorld) {
		const moment = 15 * time.Second
		y.apply("L4")
		y.settles(moment, "v1 v1")
		y.soldOut.Store("H100", true)
		y.apply("H100")
		y.settles(moment, "v1 v1")

		y.lost.Store("p-1", true)
		y.settles(moment, "v1 v1")
		if pool, _ := y.state.Service(y.t.Context(), "p"); !strings.Contains(pool.Progress.Problem, "sold out") {
			y.t.Errorf("the replacement hides why the update waits: %+v", pool.Progress)
		}
		y.check(y.state.RequestReplicaRemoval(y.t.Context(), "p", 2)) // as one does to make room for the new version
		y.settles(moment, "v1")

		y.soldOut.Clear()
		y.settles(2*time.Minute, "v2 v2")
	})
}

func TestReplicasAreTendedButNotReplacedWithoutTheirOwner(t *testing.T) {
	inFakeWorld(t, Retention{-1, -1}, func(y *fakeWorld) {
		y.apply("L4")
		y.settles(time.Minute, "v1 v1")
		y.disowned.Store(true)
		y.settles(10*time.Minute, "v1 v1")

		y.lost.Store("p-1", true)
		for _, r := range y.settles(time.Minute, "v1") {
			if r.Status == store.ReplicaShuttingDown || r.Status == store.ReplicaFailedCleanup {
				y.t.Errorf("a replica cannot be removed: %+v", r)
			}
		}
		if pool, _ := y.state.Service(y.t.Context(), "p"); !strings.Contains(pool.Progress.Problem, "no such user") {
			y.t.Errorf("it is not said why a worker is missing: %+v", pool.Progress)
		}
	})
}

func TestLogsAreKeptForAsLongAsTheConfigSays(t *testing.T) {
	for kept, remain := range map[time.Duration]bool{-1: true, time.Hour: true, time.Minute: false} {
		inFakeWorld(t, Retention{kept, kept}, func(y *fakeWorld) {
			y.check(y.state.AddServiceLine(y.t.Context(), "p", BalancerLog, store.Line{Time: time.Now().Add(-2 * time.Minute)}))
			y.soldOut.Store("L4", true)
			y.apply("L4")
			y.settles(5*time.Second, "")
			y.soldOut.Clear()
			failures := len(y.settles(2*time.Minute, "v1 v1")) - 2
			lines, err := y.state.ServiceLines(y.t.Context(), "p", BalancerLog, 0)
			y.check(err)
			if (failures > 0) != remain || (len(lines) > 0) != remain {
				y.t.Errorf("kept for %s, %d failed replicas and %d lines remain", kept, failures, len(lines))
			}
		})
	}
}
