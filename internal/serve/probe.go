package serve

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/balancer"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// A replica that is not ready is probed this often at first, so that it serves the moment that it can.
	firstProbeInterval = 100 * time.Millisecond
	// askProviderEvery spaces out the questions to a provider about a replica that is out of reach.
	askProviderEvery = 2 * time.Second
	// trustClustersFor is how long a caller's rights and credentials are used before they are looked up again.
	trustClustersFor = time.Minute
)

// workerProbe is how a pool's worker is watched.
var workerProbe = task.Probe{
	InitialDelay: 365 * 24 * time.Hour, Timeout: askTimeout, Interval: 5 * time.Second, FailureTimeout: 5 * time.Minute,
}

// route is the way to a replica: straight to its address where that is known to work, and otherwise through its agent.
type route struct {
	replica *replica
	direct  atomic.Bool
	// recheck asks for a probe now.
	recheck wake.Signal

	mu       sync.Mutex
	clusters Clusters
	opened   time.Time
}

func (rt *route) open(ctx context.Context) (Clusters, error) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if time.Since(rt.opened) > trustClustersFor {
		if clusters, err := rt.replica.open(ctx, ToWatch); err == nil {
			rt.clusters, rt.opened = clusters, time.Now()
		} else if rt.clusters == nil { // otherwise a database that is away would stop the traffic
			return nil, err
		}
	}
	return rt.clusters, nil
}

func (rt *route) dial(ctx context.Context) (net.Conn, error) {
	record := rt.replica.currentRecord()
	if rt.direct.Load() {
		return dialDirect(ctx, record.Address)
	}
	clusters, err := rt.open(ctx)
	if err != nil {
		return nil, err
	}
	return clusters.Tunnel(ctx, record.Cluster, portOf(record))
}

func dialDirect(ctx context.Context, address string) (net.Conn, error) {
	var dialer net.Dialer
	return dialer.DialContext(ctx, "tcp", address)
}

// tryDirect goes direct if the address is the replica's own from here too, and its server listens on that.
func (rt *route) tryDirect(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	record := rt.replica.currentRecord()
	if clusters, err := rt.open(ctx); err == nil && clusters.IsDirectlyReachable(ctx, record.Cluster) {
		if conn, err := dialDirect(ctx, record.Address); err == nil {
			rt.direct.Store(conn.Close() == nil)
		}
	}
}

func (rt *route) probe(ctx context.Context, p task.Probe) error {
	method := http.MethodGet
	if p.PostData != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("http://localhost:%d%s", portOf(rt.replica.currentRecord()), p.Path),
		bytes.NewReader(p.PostData))
	if err != nil {
		return errors.New("readiness_probe.path is not a valid path")
	}
	if p.PostData != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	for name, value := range p.Headers {
		req.Header.Set(name, value)
	}
	req.Host = req.Header.Get("Host")
	transport := &http.Transport{
		DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return rt.dial(ctx) },
	}
	res, err := transport.RoundTrip(req)
	if withURL, ok := errors.AsType[*url.Error](err); ok { // the path may hold a secret
		err = withURL.Err
	}
	// A tunnel passes on only the text of the node's error.
	if err != nil && strings.Contains(err.Error(), "connection refused") && strings.Contains(err.Error(), ":"+req.URL.Port()+":") {
		return fmt.Errorf("the probe got no answer: nothing listens on port %s", req.URL.Port())
	} else if err != nil {
		return fmt.Errorf("the probe got no answer: %w", err)
	}
	_ = res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return fmt.Errorf("the probe got status %d", res.StatusCode)
	}
	return nil
}

// watcher is what one replica's probes have shown so far.
type watcher struct {
	*replica
	failingSince, askedJob, askedProvider time.Time
	backend                               *balancer.Backend
	triedDirect                           bool
}

// watch probes a replica until it has ended or ctx does. Its connections last until serving ends.
func (r *replica) watch(ctx, serving context.Context) {
	w := watcher{replica: r}
	for pause := firstProbeInterval; ctx.Err() == nil; {
		p := workerProbe
		service := r.currentVersion().Task.Service
		if service != nil {
			p = service.Probe
		}
		recheck := r.route.recheck.Next()
		var doubted <-chan struct{}
		w.watchBackend(serving, service)
		if w.backend != nil {
			doubted = w.backend.Unreachable.Next()
		}
		status := w.probeOnce(ctx, p)
		if w.backend == nil && w.watchBackend(serving, service) {
			doubted = w.backend.Unreachable.Next()
		}
		pause = min(pause*5/4, time.Second, p.Interval)
		if status.Ended() {
			return
		}
		wait := pause
		if status == store.ReplicaReady {
			wait, pause = max(p.Interval, firstProbeInterval), firstProbeInterval
		} else {
			doubted = nil
		}
		select {
		case <-ctx.Done():
		case <-recheck:
		case <-doubted:
		case <-time.After(wait):
		}
	}
}

// watchBackend begins to watch the replica's connections once it has a backend, and reports whether it has just done so.
func (w *watcher) watchBackend(serving context.Context, service *task.Service) bool {
	w.mu.Lock()
	backend := w.replica.backend
	w.mu.Unlock()
	if backend == nil || w.backend != nil {
		return false
	}
	w.backend = backend
	w.work.Go(func() { backend.Watch(serving, max(service.StreamTimeout, time.Second)) })
	return true
}

// probeOnce probes once, and returns the state that the replica is then in.
func (w *watcher) probeOnce(ctx context.Context, p task.Probe) store.ReplicaStatus {
	record := w.currentRecord()
	probing, cancel := context.WithTimeout(ctx, max(p.Timeout, firstProbeInterval))
	defer cancel()
	var failure error
	if record.Address != "" {
		failure = w.route.probe(probing, p)
	}
	status, reason := store.ReplicaReady, ""
	switch {
	case ctx.Err() != nil:
		return w.currentRecord().Status
	case failure != nil && record.Status == store.ReplicaReady: // at once, as the questions below take time
		w.setStatus(ctx, store.ReplicaNotReady, failure.Error())
	case failure == nil && record.Address != "":
		w.markReady(ctx, record)
	}
	if record.Address == "" || time.Since(w.askedJob) >= min(time.Second, p.Interval) {
		var jobErr error
		status, reason, jobErr = w.checkJob(ctx, record)
		if record.Address == "" {
			failure = jobErr
		}
	}
	if failure == nil {
		w.failingSince = time.Time{}
	} else if w.failingSince.IsZero() {
		w.failingSince = time.Now()
	}
	switch {
	case status.Ended(), failure == nil:
	case record.Status != store.ReplicaStarting && time.Since(w.failingSince) >= p.FailureTimeout:
		status, reason = store.ReplicaFailedProbing, fmt.Sprintf("for %s, %v", p.FailureTimeout, failure)
	case record.Status != store.ReplicaStarting:
		status, reason = store.ReplicaNotReady, failure.Error()
	case time.Since(record.Started) >= p.InitialDelay:
		status, reason = store.ReplicaFailedInitialDelay, fmt.Sprintf("after initial_delay_seconds (%s), %v", p.InitialDelay, failure)
	default:
		status = store.ReplicaStarting
	}
	w.mu.Lock()
	news := w.dirty || status != w.record.Status
	w.mu.Unlock()
	if news && ctx.Err() == nil {
		w.setStatus(ctx, status, reason)
	}
	return w.currentRecord().Status
}

// markReady lets traffic to a replica whose probe has passed.
func (w *watcher) markReady(ctx context.Context, record store.Replica) {
	if w.backend != nil {
		w.backend.MarkReachable()
		w.changed.Broadcast()
	}
	if record.Status != store.ReplicaReady {
		w.setStatus(ctx, store.ReplicaReady, "")
	}
	if !w.triedDirect {
		w.triedDirect = true
		w.route.tryDirect(ctx)
	}
}

// checkJob returns the state of a replica that has ended, and otherwise READY. The error says why a worker is not that.
func (w *watcher) checkJob(ctx context.Context, record store.Replica) (_ store.ReplicaStatus, reason string, _ error) {
	w.askedJob = time.Now()
	clusters, err := w.route.open(ctx)
	if err != nil {
		return store.ReplicaReady, "", err
	}
	asking, cancel := context.WithTimeout(ctx, askTimeout/2)
	defer cancel()
	job, err := clusters.Job(asking, record.Cluster, record.JobID)
	failed := err == nil && job.Status.Ended() && job.Status != wire.Succeeded
	if failed || err != nil && time.Since(w.askedProvider) >= askProviderEvery {
		w.askedProvider = time.Now()
		asking, cancel := context.WithTimeout(ctx, 3*askTimeout)
		defer cancel()
		if loss, _ := clusters.FindLoss(asking, record.Cluster, time.Now()); loss != nil { // "could not ask" is not "lost"
			return store.ReplicaPreempted, loss.Cause, nil
		}
	}
	switch {
	case failed && (job.Disrupted || job.Status == wire.FailedDriver):
		return store.ReplicaPreempted, job.Reason, nil
	case failed:
		return store.ReplicaFailed, fmt.Sprintf("its job ended as %s: %s", job.Status, job.Reason), nil
	case err == nil && job.Status != wire.Succeeded:
		err = errors.New("its setup has not ended")
	}
	return store.ReplicaReady, "", err
}
