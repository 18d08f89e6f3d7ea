package serve

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/balancer"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	// rateWindow is the time over which requests a second are measured, and loadWindow that for requests in flight.
	rateWindow = time.Minute
	loadWindow = 10 * time.Second
)

// demand is a service's recent traffic.
type demand struct {
	// since is when measuring began.
	since time.Time
	ticks []trafficSample
}

type trafficSample struct {
	at             time.Time
	requests, peak int64
}

func (d *demand) add(now time.Time, traffic balancer.Traffic) {
	d.ticks = slices.DeleteFunc(d.ticks, func(t trafficSample) bool { return now.Sub(t.at) >= rateWindow })
	d.ticks = append(d.ticks, trafficSample{now, traffic.Requests, traffic.Peak})
}

// needs returns the replicas that the traffic calls for, given what each ready one can take.
func (d *demand) needs(now time.Time, policy task.ReplicaPolicy, capacities []float64) int {
	var requests, load, loads float64
	for _, t := range d.ticks {
		requests += float64(t.requests)
		if now.Sub(t.at) < loadWindow {
			load, loads = load+float64(t.peak), loads+1
		}
	}
	count := 0
	if best := slices.Max(append(slices.Collect(maps.Values(policy.TargetQPSByAccelerator)), policy.TargetQPS)); best > 0 {
		rate := requests / rateWindow.Seconds()
		for _, takes := range slices.Backward(slices.Sorted(slices.Values(capacities))) {
			if rate > 0 && takes > 0 {
				rate, count = rate-takes, count+1
			}
		}
		count += int(math.Ceil(max(rate, 0) / best))
	}
	if load > 0 { // also keeps one replica for a long stream or a held request
		count = max(count, 1)
		if policy.TargetInFlight > 0 {
			count = max(count, int(math.Ceil(load/loads/policy.TargetInFlight)))
		}
	}
	return count
}

// complete reports whether it has measured for long enough to justify fewer replicas.
func (d *demand) complete(now time.Time, policy task.ReplicaPolicy) bool {
	if policy.TargetQPS == 0 && policy.TargetQPSByAccelerator == nil {
		return now.Sub(d.since) >= loadWindow
	}
	return now.Sub(d.since) >= rateWindow
}

// poolNeeds moves by one worker at a time.
func poolNeeds(pool *task.Pool, have, pending int) int {
	switch {
	case pending == 0:
		return pool.Min
	case pending > pool.QueueThreshold:
		return have + 1
	case pending < pool.QueueThreshold:
		return max(1, have-1)
	}
	return max(1, have)
}

// bounds is the range of a target, and how long a need must last to move it.
type bounds struct {
	least, most int
	up, down    time.Duration
}

// target is a number of replicas that follows a need with delays.
type target struct {
	count int
	// direction is the sign of the need's difference from count, which it has had since a time.
	direction int
	since     time.Time
}

func (t *target) follow(now time.Time, need int, b bounds) {
	t.count, need = min(max(t.count, b.least), b.most), min(max(need, b.least), b.most)
	if direction := min(max(need-t.count, -1), 1); direction != t.direction {
		t.direction, t.since = direction, now
	}
	if lasted := now.Sub(t.since); t.direction > 0 && (t.count == 0 || lasted >= b.up) || t.direction < 0 && lasted >= b.down {
		t.count, t.direction = need, 0
	}
}
