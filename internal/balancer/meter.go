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
	// Spread counts the same answers as Latency, finely enough for percentiles.
	Spread Spread `json:"spread,omitzero"`
	// Peak is the most requests that were open at once, held ones included.
	Peak int64 `json:"peak"`
}

// Add counts in a later span.
func (t *Traffic) Add(more Traffic) {
	t.Requests, t.Errors, t.Waited, t.Peak = t.Requests+more.Requests, t.Errors+more.Errors, t.Waited+more.Waited, max(t.Peak, more.Peak)
	for i, count := range more.Latency {
		t.Latency[i] += count
	}
	for i, count := range more.Spread {
		t.Spread[i] += count
	}
}

type meter struct {
	requests, errors, waited, peak atomic.Int64
	latency                        [buckets + 1]atomic.Int64
	spread                         [steps]atomic.Uint32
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
	m.spread[stepOf(after)].Add(1)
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
	for i := range t.Spread {
		t.Spread[i] = m.spread[i].Swap(0)
	}
	return t
}

// Answers counts the requests that replicas have dealt with, and those of them that were errors.
type Answers struct {
	Count  int64 `json:"count"`
	Errors int64 `json:"errors"`
}

// Add counts in more answers.
func (a *Answers) Add(more Answers) { a.Count, a.Errors = a.Count+more.Count, a.Errors+more.Errors }

// ErrorRate is 0 if there were no answers.
func (a Answers) ErrorRate() float64 { return float64(a.Errors) / float64(max(a.Count, 1)) }

func (b *Backend) countAnswer(failed bool) {
	if failed {
		b.failed.Add(1)
	} else {
		b.succeeded.Add(1)
	}
}

// TakeAnswers returns the replica's answers since the last call. An error is a status of 500 or more, or a request that
// the replica took and then dropped or left unanswered.
func (b *Backend) TakeAnswers() Answers {
	failed := b.failed.Swap(0)
	return Answers{Count: b.succeeded.Swap(0) + failed, Errors: failed}
}
