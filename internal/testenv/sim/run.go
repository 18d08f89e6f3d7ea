// Package sim runs crash simulations. A schedule is one run of production code in simulated time, with faults that a seed chooses.
// test/simulation builds these tests with a runtime in which a seed also fixes the order of goroutines.
package sim

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"runtime/pprof"
	"strconv"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
)

var (
	schedules = flag.Int("schedules", 0, "how many schedules each simulation runs, if not its usual number")
	firstSeed = flag.Int("seed", 1, "the seed of the first schedule")
	isExact   = flag.Bool("exact", false, "keep the garbage collector and crypto/rand from changing a schedule")
	hashes    = flag.Bool("hashes", false, "print the hash of each schedule's trace")
	traces    = flag.Bool("show", false, "print each schedule's trace")
)

// mostBroken is how many schedules may break a promise before a run gives up. A long run should show more than its first rare fault.
const mostBroken = 5

// Run plays schedules, and reports the promises that they break. In a hundred or more, each of the cases must be counted.
func Run(t *testing.T, usual int, play func(*Schedule), cases ...string) {
	count := usual
	if *schedules > 0 {
		count = *schedules
	}
	r := newRunner(t)
	for seed := *firstSeed; seed < *firstSeed+count && r.counts["broken"] < mostBroken; seed++ {
		breaches := r.play(t, seed, play)
		for _, breach := range breaches {
			t.Errorf("seed %d: %.500s", seed, breach)
		}
		r.counts["broken"] += min(len(breaches), 1)
	}
	t.Log(r.counts)
	for _, name := range cases {
		if count >= 100 && !t.Failed() && r.counts[name] == 0 {
			t.Errorf("no schedule reached the case %q", name)
		}
	}
}

// WantBreach plays schedules of something that is known to be wrong, until one breaks a promise that passes a test.
func WantBreach(t *testing.T, most int, play func(*Schedule), isWanted func(breach string) bool) {
	r := newRunner(t)
	for seed := 1; seed <= most; seed++ {
		for _, breach := range r.play(t, seed, play) {
			if isWanted(breach) {
				t.Logf("seed %d: %s", seed, breach)
				return
			}
		}
	}
	t.Errorf("none of %d schedules went wrong", most)
}

type runner struct {
	counts  map[string]int
	scratch string
}

func newRunner(t *testing.T) *runner {
	// Only one goroutine of a schedule has work at a time, so a second processor would only spin.
	processors, gcPercent := runtime.GOMAXPROCS(1), debug.SetGCPercent(400)
	t.Cleanup(func() { runtime.GOMAXPROCS(processors); debug.SetGCPercent(gcPercent) })
	if *isExact {
		debug.SetGCPercent(-1)
	}
	if _, err := emptyState(); err != nil { // made within a schedule, it would set the first apart from the rest
		t.Fatal(err)
	}
	return &runner{counts: map[string]int{}, scratch: t.TempDir()}
}

func (r *runner) play(t *testing.T, seed int, play func(*Schedule)) []string {
	s := newSchedule(seed, r)
	// With GODEBUG=tracebacklabels=1, a panic or a hang shows its seed.
	pprof.Do(t.Context(), pprof.Labels("seed", strconv.Itoa(seed)), func(context.Context) {
		synctest.Test(t, func(t *testing.T) {
			if *isExact {
				cryptotest.SetGlobalRandom(t, uint64(seed))
			}
			s.T = t
			play(s)
		})
	})
	r.counts["schedules"]++
	if *hashes {
		fmt.Printf("hash %d %x\n", seed, s.trace.Sum(nil))
	}
	if *isExact {
		collectGarbage()
	}
	return s.breaches
}

func collectGarbage() {
	const most = 32 << 20
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	if heap[0].Value.Uint64() > most {
		runtime.GC()
	}
}
