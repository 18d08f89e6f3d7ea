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
func (k *keeper) adjust(ctx context.Context, active *Version, count int) error {
	k.mu.Lock()
	g := goal{count: count, mode: active.Mode, spot: active.wantsSpot()}
	if g.spot {
		g.onDemand, g.fallback = active.Task.Service.Replicas.BaseOnDemand, active.Task.Service.Replicas.DynamicOnDemand
	}
	var members []member
	launching := 0
	for _, id := range slices.Sorted(maps.Keys(k.replicas)) {
		r := k.replicas[id]
		if r.record.Status.Ended() {
			continue
		} else if r.record.Status == store.ReplicaProvisioning {
			launching++
		}
		if r.version != active && r.version.shape == active.shape {
			r.relabel(active)
		}
		members = append(members, member{id, r.version.Number, r.version == active, r.record.Spot, k.busy[id], r.record.Status})
	}
	d := decide(members, g)
	k.route(d.serving)
	for _, id := range d.retire {
		k.replicas[id].retire("it is no longer needed")
	}
	replacements := k.replacements(active, oldShortfall(members, g))
	var launches []launchKind
	if active.Failure == "" || active.EverReady {
		launches = slices.Concat(k.due(launchKind{active.Number, false}, d.onDemand), k.due(launchKind{active.Number, true}, d.spot))
	}
	k.mu.Unlock()
	// Replacements have room of their own, as the launches that they stand in for may wait for hours.
	for _, kind := range slices.Concat(replacements, launches[:min(len(launches), max(0, maxLaunches-launching))]) {
		if err := k.launch(ctx, kind, kind.version != active.Number); err != nil {
			return err
		}
	}
	return k.forgetFailures(ctx, keptFailures)
}

// due is so many launches of a kind, unless that is being held back. It needs the lock.
func (k *keeper) due(kind launchKind, count int) []launchKind {
	if time.Now().Before(k.pauses[kind].until) {
		return nil
	}
	return slices.Repeat([]launchKind{kind}, count)
}

// replacements are the launches that make up for lost replicas of an earlier version, as far as they are still missed. It needs the lock.
func (k *keeper) replacements(active *Version, missed int) []launchKind {
	lost := &k.service.Progress.Lost
	if lost.Count = min(lost.Count, missed); lost.Count == 0 || lost.Version >= active.Number ||
		k.versions[lost.Version-1].shape == active.shape {
		*lost = store.LostReplicas{}
		return nil
	}
	v := k.versions[lost.Version-1]
	return k.due(launchKind{v.Number, v.wantsSpot() && !v.Task.Service.Replicas.DynamicOnDemand}, min(lost.Count, maxLaunches))
}

// route needs the lock.
func (k *keeper) route(serving []int) {
	if len(serving) == 0 {
		k.service.Progress.ReadySince = time.Time{}
	} else if k.service.Progress.ReadySince.IsZero() {
		k.service.Progress.ReadySince = time.Now()
	}
	var backends []*balancer.Backend
	for _, id := range serving {
		backends = append(backends, k.replicas[id].backend)
	}
	if k.balancer != nil {
		k.balancer.SetBackends(backends)
	}
	for id, r := range k.replicas {
		r.routed = slices.Contains(serving, id)
	}
}

func (k *keeper) ready() (count int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, r := range k.replicas {
		if r.record.Status == store.ReplicaReady {
			count++
		}
	}
	return count
}

// launch records a replica, under an ID that no other has had, and starts it.
func (k *keeper) launch(ctx context.Context, kind launchKind, replacesLost bool) error {
	k.mu.Lock()
	k.service.Progress.LastReplica++
	if replacesLost {
		k.service.Progress.Lost.Count--
	}
	id := k.service.Progress.LastReplica
	k.mu.Unlock()
	record := store.Replica{
		Service: k.name, ID: id, Cluster: fmt.Sprintf("%s-%d", k.name, id), Status: store.ReplicaProvisioning, Version: kind.version,
		Spot: kind.spot, Launched: time.Now(),
	}
	if err := k.saveProgress(ctx); err != nil {
		return err
	}
	if err := k.Store.SaveReplica(ctx, record); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.start(ctx, record)
	return nil
}

// holdBack lengthens the pause before the next launch of a kind. It needs the lock.
func (k *keeper) holdBack(kind launchKind, reason string) {
	p := k.pauses[kind]
	if time.Now().After(p.until) { // replicas that were launched together count once
		p.length = min(max(2*p.length, firstPause), longestPause)
		p.until = time.Now().Add(p.length/2 + rand.N(p.length/2))
	}
	p.reason = reason
	k.pauses[kind] = p
}
