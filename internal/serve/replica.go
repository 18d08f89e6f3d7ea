package serve

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/balancer"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// drainFor is how long the requests on a retired replica have to end.
	drainFor = 2 * time.Minute
	// keptLines and keptBytes bound what is kept of a failed replica's log.
	keptLines, keptBytes = 1000, 1 << 20
	askTimeout           = 10 * time.Second
)

// replica is one cluster, from its launch to its removal.
type replica struct {
	*reconciler
	// interrupt ends its launch or its watch.
	interrupt context.CancelFunc
	route     route
	saving    sync.Mutex

	// The reconciler's lock guards these.
	record  store.Replica
	version *Version
	backend *balancer.Backend
	// routed means that the balancer may pick it, and finished that its goroutine has nothing left to do.
	routed, finished, dirty bool
}

// adopt takes up a replica of an earlier controller. The caller holds the lock.
func (rc *reconciler) adopt(ctx context.Context, record store.Replica) {
	if record.Status == store.ReplicaProvisioning {
		if c, err := rc.Store.Cluster(ctx, record.Cluster); err != nil || !cluster.IsQueued(c) {
			record.Status, record.Reason = store.ReplicaShuttingDown, "the controller stopped in the middle of its launch"
		}
	}
	if record.Machine != "" && !record.Removed {
		rc.ports.claims.Store(portClaim{record.Machine, portOf(record)}, true)
	}
	rc.start(ctx, record)
}

func portOf(record store.Replica) int {
	_, text, _ := net.SplitHostPort(record.Address)
	port, _ := strconv.Atoi(text) // a worker has none
	return port
}

// start is called with the lock held.
func (rc *reconciler) start(ctx context.Context, record store.Replica) {
	living, interrupt := context.WithCancel(ctx)
	r := &replica{reconciler: rc, record: record, version: rc.versions[record.Version-1], interrupt: interrupt, finished: record.Removed}
	r.route.replica, rc.replicas[record.ID] = r, r
	if record.Status == store.ReplicaReady { // it gets traffic at once, as it did a moment ago
		r.newBackend()
	}
	rc.work.Go(func() {
		defer interrupt()
		if record.Status == store.ReplicaProvisioning {
			r.provision(living)
		} else if !record.Status.Ended() {
			rc.work.Go(func() { r.setAdoptedTimer(living) })
		}
		watching, stopWatching := context.WithCancel(ctx)
		defer stopWatching()
		if !record.Removed {
			rc.work.Go(func() { r.hold(watching) })
		}
		if !r.currentRecord().Status.Ended() {
			r.watch(living, watching)
		}
		if ctx.Err() == nil && !record.Removed {
			r.remove(ctx, stopWatching)
		}
	})
}

// newBackend is called with the lock held.
func (r *replica) newBackend() {
	if service := r.version.Task.Service; service != nil && r.backend == nil {
		r.backend = balancer.NewBackend(r.route.dial, cmp.Or(capacity(service.Replicas, r.record.Offer.Accelerator), 1))
	}
}

func (r *replica) currentRecord() store.Replica {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.record
}

func (r *replica) currentVersion() *Version {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.version
}

func (r *replica) open(ctx context.Context, purpose OpenMode) (Clusters, error) {
	r.mu.Lock()
	service, spec := r.service, &r.version.Spec
	r.mu.Unlock()
	return r.Backend.Open(ctx, service, spec, purpose)
}

// retire is called with the lock held.
func (r *replica) retire(reason string) {
	if !r.record.Status.Ended() {
		r.record.Status, r.record.Reason = store.ReplicaShuttingDown, reason
		r.interrupt()
	}
}

// moveToVersion makes it one of a version that differs only in its service section. The caller holds the lock.
func (r *replica) moveToVersion(v *Version) {
	r.version, r.record.Version, r.dirty = v, v.Number, true
	r.route.recheck.Broadcast()
}

// update changes the record under the lock, and saves it.
func (r *replica) update(ctx context.Context, change func(*store.Replica)) {
	r.saving.Lock()
	defer r.saving.Unlock()
	r.mu.Lock()
	before := r.record.Status
	change(&r.record)
	record := r.record
	r.mu.Unlock()
	r.changed.Broadcast()
	err := r.Store.SaveReplica(context.WithoutCancel(ctx), record)
	r.mu.Lock()
	r.dirty = err != nil
	r.mu.Unlock()
	if record.Status != before {
		r.log.printf(ctx, "%s is %s. %s", r.title(), record.Status, record.Reason)
	}
}

func (r *replica) title() string {
	if r.currentVersion().Task.Pool != nil {
		return fmt.Sprint("Worker ", r.currentRecord().ID)
	}
	return fmt.Sprint("Replica ", r.currentRecord().ID)
}

// setStatus records a new status, unless the replica has ended. It also marks the version as ready or failed, avoids the zone of a
// preempted replica, and delays the next launch after a failure.
func (r *replica) setStatus(ctx context.Context, status store.ReplicaStatus, reason string) {
	var verdict *store.ServiceVersion
	r.update(ctx, func(record *store.Replica) {
		if record.Status.Ended() {
			return
		}
		record.Status, record.Reason = status, reason
		kind := launchKind{record.Version, record.Spot}
		if progress := &r.service.Progress; status.Ended() && r.version.EverReady && record.Version < progress.Active {
			progress.Lost = store.LostReplicas{Version: record.Version, Count: progress.Lost.Count + 1}
		}
		switch v := r.version; {
		case status == store.ReplicaReady:
			r.newBackend()
			delete(r.pauses, kind)
			if !v.EverReady {
				v.EverReady, v.Failure = true, ""
				verdict = new(v.ServiceVersion)
			}
		case status == store.ReplicaPreempted:
			r.zones.preempted[zoneOf(record.Offer)] = record.Spot
		case status.Failed() && status != store.ReplicaFailedProvision && !v.EverReady:
			v.Failure = fmt.Sprintf("%s (ID %d)", reason, record.ID)
			verdict = new(v.ServiceVersion)
		case status.Failed():
			if status != store.ReplicaFailedProvision {
				r.noteCrash(v)
			}
			r.delayLaunches(kind, fmt.Sprintf("%s (ID %d)", reason, record.ID))
		}
	})
	if verdict != nil {
		if err := r.Store.SaveVersionOutcome(context.WithoutCancel(ctx), r.name, *verdict); err != nil {
			r.log.printf(ctx, "%v", err)
		}
	}
}

// remove lets the replica finish its work, and removes its cluster, however many tries that takes.
func (r *replica) remove(ctx context.Context, cutOff func()) {
	r.update(ctx, func(*store.Replica) {})
	record := r.currentRecord()
	switch {
	case record.Status == store.ReplicaShuttingDown:
		r.log.printf(ctx, "%s is shutting down: %s.", r.title(), record.Reason)
		r.drain(ctx)
	case record.Status == store.ReplicaPreempted && r.currentVersion().Task.Pool != nil:
		// The worker may have released itself, and its jobs' outcomes go with its cluster.
		collecting, cancel := context.WithTimeout(ctx, drainFor)
		r.drain(collecting)
		cancel()
	case record.Status.Failed() && record.JobID != 0:
		r.saveLastLog(ctx, record)
	}
	cutOff()
	for pause := time.Second; ; pause = min(2*pause, time.Minute) {
		asked := r.Asked.Next()
		r.mu.Lock()
		purge := r.service.Purge
		r.mu.Unlock()
		clusters, err := r.open(ctx, ToWatch)
		if err == nil {
			err = clusters.Release(ctx, record.Cluster, cluster.Down{Purge: purge}, nil)
		}
		if ctx.Err() != nil {
			return
		} else if err == nil || purge {
			break
		}
		r.update(ctx, func(record *store.Replica) { record.CleanupError = err.Error() })
		select {
		case <-ctx.Done():
		case <-asked:
		case <-time.After(pause):
		}
	}
	r.ports.release(record.Machine, portOf(record))
	r.update(ctx, func(record *store.Replica) { record.Removed, record.Gone, record.CleanupError = true, time.Now(), "" })
	r.mu.Lock()
	r.finished = true
	r.mu.Unlock()
	r.changed.Broadcast()
}

// drain waits until the balancer has no request on the replica, or a worker has no job.
func (r *replica) drain(ctx context.Context) {
	for deadline, pause := time.Now().Add(drainFor), 20*time.Millisecond; ; pause = min(2*pause, pollInterval) {
		r.mu.Lock()
		pool, closing := r.service.Pool, r.service.Closing
		inUse := r.routed || r.backend != nil && r.backend.InFlight() > 0 && time.Now().Before(deadline)
		r.mu.Unlock()
		if pool { // asked afresh, as a job may have been placed just before the worker's state was saved
			_, busy, err := r.Backend.Load(ctx, r.name)
			inUse = !closing && (err != nil || busy[r.currentRecord().ID])
		}
		if !inUse || wake.After(ctx, pause) != nil {
			return
		}
	}
}

func (r *replica) saveLastLog(ctx context.Context, record store.Replica) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var log lastBytes
	if clusters, err := r.open(ctx, ToWatch); err == nil {
		_ = clusters.Tail(ctx, record.Cluster, record.JobID, keptLines, &log) // what came is still worth keeping
	}
	if log.Len() > 0 {
		if err := r.Store.SaveLastLog(context.WithoutCancel(ctx), record, log.Bytes()); err != nil {
			r.log.printf(ctx, "%v", err)
		}
	}
}

type lastBytes struct{ bytes.Buffer }

func (b *lastBytes) Write(p []byte) (int, error) {
	b.Buffer.Write(p)
	b.Next(max(0, b.Len()-keptBytes))
	return len(p), nil
}
