package balancer

import (
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

const buckets = 16

// Bounds are the upper ends of the buckets of latency, from 2 ms to a minute. One more bucket takes the rest.
func Bounds() (bounds [buckets]time.Duration) {
	for i := range bounds {
		bounds[i] = 2 * time.Millisecond << i
	}
	return bounds
}

// Traffic is what a balancer has done in some span of time.
type Traffic struct {
	Requests int64 `json:"requests"`
	// Errors are the answers with a status of 500 or more, the replicas' and the balancer's own.
	Errors int64 `json:"errors"`
	// Latency counts answers by the time until their headers. Waited is the sum of those times.
	Latency [buckets + 1]int64 `json:"latency"`
	Waited  time.Duration      `json:"waited"`
	// Peak is the most requests that were open at once, held ones included.
	Peak int64 `json:"peak"`
}

// Add counts in a later span.
func (t *Traffic) Add(more Traffic) {
	t.Requests, t.Errors, t.Waited, t.Peak = t.Requests+more.Requests, t.Errors+more.Errors, t.Waited+more.Waited, max(t.Peak, more.Peak)
	for i, count := range more.Latency {
		t.Latency[i] += count
	}
}

// Quantile estimates the latency that a share of the answers stayed within.
func (t *Traffic) Quantile(share float64) time.Duration {
	var rank float64
	for _, count := range t.Latency {
		rank += share * float64(count)
	}
	var lower time.Duration
	for i, upper := range Bounds() {
		if count := float64(t.Latency[i]); rank <= count {
			return lower + time.Duration(float64(upper-lower)*rank/max(count, 1))
		}
		rank, lower = rank-float64(t.Latency[i]), upper
	}
	return lower
}

type meter struct {
	requests, errors, waited, peak atomic.Int64
	latency                        [buckets + 1]atomic.Int64
	inFlight, held                 atomic.Int64
}

func (m *meter) begin() {
	m.requests.Add(1)
	if open := m.inFlight.Add(1); open > m.peak.Load() {
		m.peak.Store(open) // a race loses little
	}
}

func (m *meter) answer(status int, after time.Duration) {
	if status >= http.StatusInternalServerError {
		m.errors.Add(1)
	}
	bounds := Bounds()
	bucket, _ := slices.BinarySearch(bounds[:], after)
	m.latency[bucket].Add(1)
	m.waited.Add(int64(after))
}

// Take returns the traffic since the last call.
func (b *Balancer) Take() Traffic {
	m := &b.meter
	t := Traffic{Requests: m.requests.Swap(0), Errors: m.errors.Swap(0), Waited: time.Duration(m.waited.Swap(0))}
	t.Peak = max(m.peak.Swap(0), m.inFlight.Load())
	for i := range t.Latency {
		t.Latency[i] = m.latency[i].Swap(0)
	}
	return t
}
