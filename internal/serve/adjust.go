package serve

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/balancer"
	"github.com/aloft-run/aloft/internal/store"
)

// adjust routes traffic, retires replicas and launches others.
func (rc *reconciler) adjust(ctx context.Context, active *Version, count int) error {
	rc.mu.Lock()
	canary := rc.service.Progress.Canary
	g := goal{count: count, mode: active.Mode, spot: active.wantsSpot(), canary: canary.Version == active.Number, shared: canary.Shared}
	if g.spot {
		g.onDemand, g.fallback = active.Task.Service.Replicas.BaseOnDemand, active.Task.Service.Replicas.DynamicOnDemand
	}
	var members []replicaState
	launching := 0
	for _, id := range slices.Sorted(maps.Keys(rc.replicas)) {
		r := rc.replicas[id]
		if r.version.RolledBack() {
			r.retire("its version was rolled back")
		}
		if r.record.Status.Ended() {
			continue
		} else if r.record.Status == store.ReplicaProvisioning {
			launching++
		}
		if r.version != active && r.version.replicaHash == active.replicaHash {
			r.moveToVersion(active)
		}
		members = append(members, replicaState{
			id: id, version: r.version.Number, current: r.version == active, proven: rc.isProven(r.version), spot: r.record.Spot,
			busy: rc.busy[id], status: r.record.Status,
		})
	}
	d := decide(members, g)
	rc.routeTo(d.serving)
	for _, id := range d.retire {
		rc.replicas[id].retire("it is no longer needed")
	}
	replacements := rc.replacements(active, oldShortfall(members, g))
	var launches []launchKind
	if active.Failure == "" {
		launches = slices.Concat(rc.dueLaunches(launchKind{active.Number, false}, d.onDemand),
			rc.dueLaunches(launchKind{active.Number, true}, d.spot))
	}
	rc.mu.Unlock()
	// Replacements have room of their own, as the launches that they stand in for may wait for hours.
	for _, kind := range slices.Concat(replacements, launches[:min(len(launches), max(0, maxLaunches-launching))]) {
		if err := rc.launch(ctx, kind, kind.version != active.Number); err != nil {
			return err
		}
	}
	return rc.forgetFailures(ctx, keptFailures)
}

// dueLaunches is so many launches of a kind, unless that is being held back. The caller holds the lock.
func (rc *reconciler) dueLaunches(kind launchKind, count int) []launchKind {
	if time.Now().Before(rc.pauses[kind].until) {
		return nil
	}
	return slices.Repeat([]launchKind{kind}, count)
}

// replacements are the launches that make up for lost replicas of an earlier version, as far as they are still missed.
// The caller holds the lock.
func (rc *reconciler) replacements(active *Version, missed int) []launchKind {
	lost := &rc.service.Progress.Lost
	if lost.Count = min(lost.Count, missed); lost.Count == 0 || lost.Version >= active.Number ||
		rc.versions[lost.Version-1].replicaHash == active.replicaHash {
		*lost = store.LostReplicas{}
		return nil
	}
	v := rc.versions[lost.Version-1]
	return rc.dueLaunches(launchKind{v.Number, v.wantsSpot() && !v.Task.Service.Replicas.DynamicOnDemand}, min(lost.Count, maxLaunches))
}

// routeTo is called with the lock held.
func (rc *reconciler) routeTo(serving []int) {
	if len(serving) == 0 {
		rc.service.Progress.ReadySince = time.Time{}
	} else if rc.service.Progress.ReadySince.IsZero() {
		rc.service.Progress.ReadySince = time.Now()
	}
	var backends []*balancer.Backend
	for _, id := range serving {
		r := rc.replicas[id]
		backends = append(backends, r.backend)
		if r.backend != nil { // a pool's worker has none
			r.backend.SetVersion(r.version.Number)
		}
	}
	if rc.balancer != nil {
		rc.balancer.SetBackends(backends)
	}
	for id, r := range rc.replicas {
		r.routed = slices.Contains(serving, id)
	}
}

func (rc *reconciler) readyCount() (count int) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	for _, r := range rc.replicas {
		if r.record.Status == store.ReplicaReady {
			count++
		}
	}
	return count
}

// launch records a replica, under an ID that no other has had, and starts it.
func (rc *reconciler) launch(ctx context.Context, kind launchKind, replacesLost bool) error {
	rc.mu.Lock()
	rc.service.Progress.LastReplica++
	if replacesLost {
		rc.service.Progress.Lost.Count--
	}
	id := rc.service.Progress.LastReplica
	rc.mu.Unlock()
	record := store.Replica{
		Service: rc.name, ID: id, Cluster: fmt.Sprintf("%s-%d", rc.name, id), Status: store.ReplicaProvisioning, Version: kind.version,
		Spot: kind.spot, Launched: time.Now(),
	}
	if err := rc.saveProgress(ctx); err != nil {
		return err
	}
	if err := rc.Store.SaveReplica(ctx, record); err != nil {
		return err
	}
	rc.mu.Lock()
	defer rc.mu.Unlock()
	rc.start(ctx, record)
	return nil
}

// delayLaunches lengthens the pause before the next launch of a kind. The caller holds the lock.
func (rc *reconciler) delayLaunches(kind launchKind, reason string) {
	p := rc.pauses[kind]
	if time.Now().After(p.until) { // replicas that were launched together count once
		p.length = min(max(2*p.length, firstPause), longestPause)
		p.until = time.Now().Add(p.length/2 + rand.N(p.length/2))
	}
	p.reason = reason
	rc.pauses[kind] = p
}
