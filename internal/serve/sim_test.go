package serve

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/managed"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv/sim"
)

// The production controller, balancer, cluster.Manager and store keep a service through updates and faults, and then remove it.
func TestServiceSimulation(t *testing.T) {
	sim.Run(t, 1, func(s *sim.Schedule) { simulate(s, false) }, "kills", "updates")
}

func TestPoolSimulation(t *testing.T) {
	sim.Run(t, 1, func(s *sim.Schedule) { simulate(s, true) }, "kills", "updates", "jobs")
}

const simulated = "s"

type simWorld struct {
	*sim.Cloud
	isPool bool
	// version is the latest, and wanted is its number of replicas.
	wanted, version int
	endpoint        atomic.Pointer[pipes]
	// busyUntil says, by a worker's ID, when its job ends.
	busyUntil sync.Map
}

func simulate(s *sim.Schedule, isPool bool) {
	const storm = time.Minute
	w := &simWorld{Cloud: sim.NewCloud(s), isPool: isPool}
	w.OnRemove = func(m sim.Machine) {
		for id := range w.busy() {
			if m.Name == fmt.Sprint(simulated, "-", id) {
				s.Breachf("worker %d was removed in the middle of a job", id)
			}
		}
	}
	w.check(w.Process().Store.AddService(s.T.Context(), store.Service{Name: simulated, Pool: isPool}))
	w.update()
	var controllers sync.WaitGroup
	controllers.Go(w.keepControllerRunning)
	for stop := time.Now().Add(storm); time.Now().Before(stop); time.Sleep(s.UpTo(10 * time.Second)) {
		w.Disturb()
		if s.IntN(5) == 0 {
			w.update()
		}
		w.placeJob()
		w.CheckRecords()
	}
	if s.Seed%3 > 0 { // the others are removed in the middle of the storm
		w.CalmDown()
		w.await("it never came to rest", w.whyNotAtRest)
	}

	w.busyUntil.Clear()
	w.check(w.Process().Store.CloseService(s.T.Context(), simulated, false))
	defer time.AfterFunc(storm, w.CalmDown).Stop()
	w.await("it was never removed", func() string {
		left, err := w.Process().Store.Services(s.T.Context())
		w.check(err)
		if len(left) > 0 {
			return fmt.Sprintf("%+v", w.replicas())
		}
		return ""
	})
	for _, m := range w.Machines() {
		if !m.IsGone {
			s.Breachf("%s of %s is leaked: its owner is gone", m.ID, m.Name)
		} else if len(m.Scripts) > 1 {
			s.Breachf("%s ran its script %d times", m.Name, len(m.Scripts))
		}
	}
	w.Close()
	controllers.Wait()
	time.Sleep(5 * time.Minute) // lets the timers of the dead run out
}

func (w *simWorld) check(err error) {
	if err != nil {
		w.Breachf("the test's own call failed: %v", err)
	}
}

func (w *simWorld) keepControllerRunning() {
	for p := w.Process(); p.Life.Err() == nil; p = w.Process() {
		manager := &cluster.Manager{
			Store: p.Store, Connections: &cluster.Connections{}, Providers: []provider.Provider{p}, Agents: p.Env().Agents, Env: p.Env(),
			Config: &config.Config{}, Caller: auth.Caller{ID: "u"},
		}
		listener := func() net.Listener { w.endpoint.Store(newPipes()); return w.endpoint.Load() }
		c := &Controller{Store: p.Store, Backend: simBackend{w, manager}, Asked: &wake.Signal{}, listener: listener}
		_ = c.Run(p.Life)
		manager.Connections.Close()
		time.Sleep(w.UpTo(5 * time.Second))
	}
}

// update adds a version with new replicas, and perhaps another number of them.
func (w *simWorld) update() {
	w.wanted, w.version = 1+w.IntN(2), w.version+1
	t := &task.Task{NumNodes: 1, Resources: []task.Resources{{}}}
	if w.isPool {
		t.Setup, t.Pool = fmt.Sprint("v", w.version), &task.Pool{Workers: w.wanted, Min: w.wanted, Max: w.wanted}
	} else {
		t.Run, t.Service = fmt.Sprint("v", w.version), &task.Service{
			Port: 8080, Replicas: task.ReplicaPolicy{Min: w.wanted, Max: w.wanted}, LoadBalancing: "round_robin", StreamTimeout: time.Minute,
			Probe: task.Probe{
				Path: "/", InitialDelay: time.Hour, Timeout: 5 * time.Second, Interval: 10 * time.Second, FailureTimeout: time.Minute,
			},
		}
	}
	spec, _ := json.Marshal(Spec{Mode: []Mode{Rolling, BlueGreen}[w.IntN(2)], Task: t})
	_, err := w.Process().Store.AddServiceVersion(w.T.Context(), simulated, spec)
	w.check(err)
	w.Count("updates", min(1, w.version-1))
}

func (w *simWorld) replicas() []store.Replica {
	replicas, err := w.Process().Store.Replicas(w.T.Context(), simulated)
	w.check(err)
	w.Note("replicas", replicas)
	return replicas
}

// placeJob stands for the controller of managed jobs, which puts them on the workers that are on record as ready.
func (w *simWorld) placeJob() {
	for _, r := range w.replicas() {
		if w.isPool && r.Status == store.ReplicaReady && !w.busy()[r.ID] {
			w.busyUntil.Store(r.ID, time.Now().Add(w.UpTo(time.Minute)))
			w.Count("jobs", 1)
			return
		}
	}
}

func (w *simWorld) busy() map[int]bool {
	busy := map[int]bool{}
	for id, until := range w.busyUntil.Range {
		if time.Now().Before(until.(time.Time)) {
			busy[id.(int)] = true
		}
	}
	return busy
}

func (w *simWorld) await(breach string, whyNot func() string) {
	for stop := time.Now().Add(20 * time.Minute); ; time.Sleep(w.UpTo(10 * time.Second)) {
		if reason := whyNot(); reason == "" {
			return
		} else if time.Now().After(stop) {
			w.Breachf("%s: %s", breach, reason)
			return
		}
	}
}

// whyNotAtRest is empty once the latest version has as many ready replicas as it wants, and no other machine is billed.
func (w *simWorld) whyNotAtRest() string {
	replicas := slices.DeleteFunc(w.replicas(), func(r store.Replica) bool { return r.Removed })
	running := w.Running()
	isAmiss := func(r store.Replica) bool {
		hasRun := func(m sim.Machine) bool { return m.Name == r.Cluster && len(m.Scripts) == 1 }
		return r.Status != store.ReplicaReady || r.Version != w.version || !slices.ContainsFunc(running, hasRun)
	}
	if len(replicas) != w.wanted || len(running) != w.wanted || slices.ContainsFunc(replicas, isAmiss) {
		return fmt.Sprintf("version %d wants %d, and there are %+v on %+v", w.version, w.wanted, replicas, running)
	} else if w.isPool {
		return ""
	}
	if answer, err := w.askEndpoint(); answer != fmt.Sprint("v", w.version) {
		return fmt.Sprintf("the endpoint answers %q (%v)", answer, err)
	}
	return ""
}

func (w *simWorld) askEndpoint() (string, error) {
	dial := func(context.Context, string, string) (net.Conn, error) { return w.endpoint.Load().dial() }
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true, DialContext: dial}}
	req, _ := http.NewRequestWithContext(w.T.Context(), http.MethodGet, "http://endpoint/", nil)
	res, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer res.Body.Close()
	answer, err := io.ReadAll(res.Body)
	return string(answer), err
}

// simBackend is RealBackend without accounts and uploads.
type simBackend struct {
	world   *simWorld
	manager *cluster.Manager
}

func (b simBackend) Open(_ context.Context, service store.Service, _ *Spec, _ OpenMode) (Clusters, error) {
	return RealClusters{Clusters: managed.New(b.manager, managed.ServiceOwner(service.Name, service.Pool), nil)}, nil
}

func (b simBackend) Load(context.Context, string) (int, map[int]bool, error) {
	return 0, b.world.busy(), nil
}
func (simBackend) ReleaseFiles(context.Context, store.Service) error { return nil }
func (simBackend) Retention() Retention                              { return Retention{-1, -1} }
