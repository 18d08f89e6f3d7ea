package serve

import (
	"context"
	"encoding/json"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/balancer"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/managed"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// pipes is a listener with no network, which would keep made-up time from passing.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newPipes() *pipes { return &pipes{conns: make(chan net.Conn), closed: make(chan struct{})} }

func (*pipes) Addr() net.Addr { return &net.TCPAddr{Port: firstPort} }
func (p *pipes) Close() error { p.once.Do(func() { close(p.closed) }); return nil }

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) dial() (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case p.conns <- far:
		return near, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// servedWorld is a fakeWorld whose service has a real balancer. Every replica passes its probe. Those of a task named "bad" fail
// all other requests, or hang at /slow, and the rest fail during an outage. Those of a task named "crashing" exit once ready.
type servedWorld struct {
	*fakeWorld
	good, bad      *pipes
	tasks          sync.Map
	endpoint       atomic.Pointer[pipes]
	outage         atomic.Bool
	stopController func()
}

func inServedWorld(t *testing.T, work func(*servedWorld)) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		state, err := store.Open(t.Context(), dir)
		if err != nil {
			t.Fatal(err)
		}
		defer state.Close()
		y := &servedWorld{fakeWorld: &fakeWorld{t: t, state: state, retention: Retention{-1, -1}}, good: newPipes(), bad: newPipes()}
		for _, listener := range []*pipes{y.good, y.bad} {
			server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if req.URL.Path == "/slow" && listener == y.bad {
					<-req.Context().Done()
				}
				if req.URL.Path != "/health" && (listener == y.bad || y.outage.Load()) {
					w.WriteHeader(http.StatusInternalServerError)
				}
			})}
			go server.Serve(listener) //nolint:errcheck // it ends when it is closed
			defer server.Close()
		}
		y.check(state.AddService(t.Context(), store.Service{Name: "p"}))
		y.startController()
		defer func() { y.stopController(); time.Sleep(time.Minute) }() // for the timers of idle connections
		y.update("good", Rolling)
		y.settles(2*time.Second, "v1 v1")
		y.send(time.Second)
		work(y)
	})
}

func (y *servedWorld) startController() {
	ctx, stop := context.WithCancel(y.t.Context())
	var running sync.WaitGroup
	y.endpoint.Store(newPipes())
	c := &Controller{Store: y.state, Backend: y, Asked: &wake.Signal{}, listener: func() net.Listener { return y.endpoint.Load() }}
	running.Go(func() { _ = c.Run(ctx) })
	y.stopController = func() { stop(); running.Wait() }
}

func (y *servedWorld) restartController() {
	y.stopController()
	y.startController()
}

func (y *servedWorld) update(name string, mode Mode) {
	spec, _ := json.Marshal(Spec{Mode: mode, Task: &task.Task{Name: name, Resources: []task.Resources{{}}, Service: &task.Service{
		Port: 8080, Replicas: task.ReplicaPolicy{Min: 2, Max: 2}, LoadBalancing: "round_robin", StreamTimeout: time.Minute,
		Probe: task.Probe{Path: "/health", InitialDelay: time.Minute, Timeout: time.Second, Interval: time.Minute},
	}}})
	_, err := y.state.AddServiceVersion(y.t.Context(), "p", spec)
	y.check(err)
}

// send makes twenty requests a second, and returns how many failed.
func (y *servedWorld) send(lasting time.Duration) (failed int) {
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return y.endpoint.Load().dial() }}
	defer transport.CloseIdleConnections()
	for range int(lasting / (50 * time.Millisecond)) {
		time.Sleep(50 * time.Millisecond)
		req, _ := http.NewRequestWithContext(y.t.Context(), http.MethodGet, "http://endpoint/", nil)
		res, err := transport.RoundTrip(req)
		y.check(err)
		_ = res.Body.Close()
		if res.StatusCode != http.StatusOK {
			failed++
		}
	}
	return failed
}

func (y *servedWorld) progress() store.Progress {
	service, err := y.state.Service(y.t.Context(), "p")
	y.check(err)
	return service.Progress
}

func (y *servedWorld) Open(context.Context, store.Service, *Spec, OpenMode) (Clusters, error) {
	return y, nil
}
func (*servedWorld) IsDirectlyReachable(context.Context, string) bool { return false }

func (y *servedWorld) Provision(_ context.Context, l cluster.Launch, _ int, _ event.Sink) (managed.Provisioned, error) {
	y.tasks.Store(l.Name, l.Task.Name)
	return managed.Provisioned{Cluster: &store.Cluster{Nodes: []provider.Node{{Login: provider.Login{Host: l.Name}}}}}, nil
}

func (y *servedWorld) Tunnel(_ context.Context, name string, _ int) (net.Conn, error) {
	if taskName, _ := y.tasks.Load(name); taskName == "bad" {
		return y.bad.dial()
	}
	return y.good.dial()
}

func (y *servedWorld) Job(_ context.Context, name string, _ int) (wire.Job, error) {
	if taskName, _ := y.tasks.Load(name); taskName == "crashing" {
		return wire.Job{Status: wire.Failed}, nil
	}
	return wire.Job{Status: wire.Running}, nil
}

func (*servedWorld) FindLoss(context.Context, string, time.Time) (*provider.Loss, error) {
	return nil, nil
}

func (y *servedWorld) wantRollback(why string) {
	y.t.Helper()
	y.settles(0, "v1 v1")
	if problem := y.progress().Problem; !strings.Contains(problem, "version 2 was rolled back") || !strings.Contains(problem, why) {
		y.t.Errorf("the problem is %q", problem)
	}
}

func TestAVersionThatHangsIsRolledBack(t *testing.T) {
	inServedWorld(t, func(y *servedWorld) {
		y.update("bad", Rolling)
		y.settles(3*time.Second, "v1 v1 v2 v2")
		dial := func(context.Context, string, string) (net.Conn, error) { return y.endpoint.Load().dial() }
		client := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
		for range 80 {
			req, _ := http.NewRequestWithContext(y.t.Context(), http.MethodGet, "http://endpoint/slow", nil)
			if res, err := client.Do(req); err == nil {
				_ = res.Body.Close()
			}
		}
		y.wantRollback("it failed")
	})
}

func TestAVersionWhoseReplicasKeepFailingIsRolledBack(t *testing.T) {
	inServedWorld(t, func(y *servedWorld) {
		y.update("crashing", Rolling)
		time.Sleep(30 * time.Second)
		y.wantRollback("of its replicas failed")
	})
}

func TestFewRequestsCanStillRejectAVersion(t *testing.T) {
	for _, c := range []struct {
		name       string
		shared     bool
		fresh, old balancer.Answers
		want       verdict
	}{
		{"it fails all of a few", true, balancer.Answers{Count: 3, Errors: 3}, balancer.Answers{Count: 2}, rejected},
		{"it fails most of a few", true, balancer.Answers{Count: 8, Errors: 7}, balancer.Answers{Count: 8}, rejected},
		{"it fails a burst in blue-green", false, balancer.Answers{Count: 50, Errors: 50}, balancer.Answers{}, rejected},
		{"it fails little of a burst in blue-green", false, balancer.Answers{Count: 50, Errors: 2}, balancer.Answers{}, passed},
		{"both fail some", true, balancer.Answers{Count: 8, Errors: 3}, balancer.Answers{Count: 8, Errors: 1}, passed},
		{"both fail all", true, balancer.Answers{Count: 3, Errors: 3}, balancer.Answers{Count: 2, Errors: 2}, passed},
	} {
		began, serving := time.Unix(1, 0), side{live: true, routed: true}
		canary := store.Canary{Shared: c.shared}
		outcome := advance(&canary, side{c.fresh, true, true}, side{c.old, true, c.shared}, began, began)
		for now := began; outcome == undecided && now.Sub(began) <= suspectFor; now = now.Add(time.Second) {
			outcome = advance(&canary, serving, serving, now, began)
		}
		if outcome != c.want {
			t.Errorf("%s: the verdict is %d, want %d", c.name, outcome, c.want)
		}
	}
}

func TestAVersionThatAnswers500IsRolledBack(t *testing.T) {
	for _, mode := range []Mode{Rolling, BlueGreen} {
		inServedWorld(t, func(y *servedWorld) {
			y.update("bad", mode)
			y.settles(5*time.Second, "v1 v1 v2 v2")
			y.restartController() // in the middle of the canary
			if failed := y.send(10 * time.Second); failed == 0 || failed > 80 {
				y.t.Errorf("%s: %d of 200 requests failed", mode, failed)
			}
			y.restartController() // after the verdict
			if failed := y.send(3 * time.Second); failed > 0 {
				y.t.Errorf("%s: %d requests failed after the rollback", mode, failed)
			}
			if left := y.settles(0, "v1 v1"); len(left) != 2 || left[1].ID != 2 || y.progress().LastReplica != 4 {
				y.t.Errorf("%s: the old replicas were not kept, or the bad version was launched again: %+v", mode, left)
			}
			lines, err := y.state.ServiceLines(y.t.Context(), "p", ControllerLog, 0)
			y.check(err)
			log, _ := json.Marshal(lines)
			if problem := y.progress().Problem; !strings.HasPrefix(problem, "version 1 goes on, as version 2 was rolled back: it failed") ||
				!strings.Contains(string(log), "Version 2 is rolled back: it failed") {
				y.t.Errorf("%s: the problem is %q, and the log %s", mode, problem, log)
			}

			y.update("mended", mode)
			y.send(30 * time.Second)
			y.settles(0, "v3 v3")
		})
	}
}

func TestAnOutageIsNotBlamedOnTheNewVersion(t *testing.T) {
	for _, mode := range []Mode{Rolling, BlueGreen} {
		inServedWorld(t, func(y *servedWorld) {
			y.update("also good", mode)
			y.settles(3*time.Second, "v1 v1 v2 v2")
			y.outage.Store(true)
			y.send(30 * time.Second)
			y.settles(0, "v2 v2")
		})
	}
}

func TestAnUpdateDuringACanaryIsComparedWithTheProvenVersion(t *testing.T) {
	inServedWorld(t, func(y *servedWorld) {
		y.update("bad", Rolling)
		y.settles(3*time.Second, "v1 v1 v2 v2")
		y.update("bad", BlueGreen) // the same replicas
		y.send(10 * time.Second)
		y.settles(0, "v1 v1")
	})
}

func TestAQuietServiceIsUpdatedWithoutEvidence(t *testing.T) {
	inServedWorld(t, func(y *servedWorld) {
		y.update("also good", Rolling)
		y.settles(quietFor+5*time.Second, "v2 v2")
	})
}

func TestHowOftenCanariesReject(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	draw := func(requests int, errorRate float64) side {
		s := side{live: true, routed: true, Answers: balancer.Answers{Count: int64(requests)}}
		for range requests {
			if dice.Float64() < errorRate {
				s.Errors++
			}
		}
		return s
	}
	for _, c := range []struct {
		fresh, old             float64
		perSecond, least, most int
	}{
		{0.3, 0.3, 1, 0, 3}, {0.3, 0.3, 50, 0, 3}, {0.01, 0.01, 10, 0, 0}, {0, 0.5, 1, 0, 0},
		{1, 0, 1, 1000, 1000}, {0.1, 0, 1, 1000, 1000}, {0.5, 0.3, 10, 995, 1000},
	} {
		rejections := 0
		for range 1000 {
			canary, outcome := store.Canary{Shared: true}, undecided
			for now := time.Unix(1, 0); outcome == undecided; now = now.Add(time.Second) {
				outcome = advance(&canary, draw(c.perSecond, c.fresh), draw(c.perSecond, c.old), now, now)
			}
			if outcome == rejected {
				rejections++
			}
		}
		if rejections < c.least || rejections > c.most {
			t.Errorf("%+v: %d of 1000 canaries rejected the version", c, rejections)
		}
	}
	// Of the 12,870 ways to place 8 errors among 16 answers, one gives them all to the first 8.
	if got := chanceOf(balancer.Answers{Count: 8, Errors: 8}, balancer.Answers{Count: 8}); math.Abs(got*12870-1) > 1e-6 {
		t.Errorf("the chance is %v", got)
	}
}
