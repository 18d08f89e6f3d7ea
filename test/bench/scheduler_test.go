//go:build bench

package bench_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/scheduler"
	"github.com/aloft-run/aloft/internal/testenv/simqueue"
)

const (
	week = 7 * 24 * time.Hour
	// The first users always have jobs waiting, and the others submit one now and then.
	numUsers, busyUsers = 20, 10
)

// generateWeek makes the same jobs for each scheduler, on 32 machines of 8 GPUs. Every third user has twice the weight.
func generateWeek(seed uint64) (simqueue.World, []*simqueue.Job) {
	w := simqueue.World{Machines: slices.Repeat([]float64{8}, 32), Users: map[string]scheduler.Account{}}
	makers := map[string]func(time.Duration) *simqueue.Job{}
	var jobs []*simqueue.Job
	for i := range numUsers {
		user, random := fmt.Sprint("user", i), rand.New(rand.NewPCG(seed, uint64(i)))
		// Some users run mostly small jobs, and some mostly large ones.
		sizes := [][]int{{1, 1, 1, 1, 2, 2, 4, 8}, {1, 2, 4, 4, 8, 8, 8, 16}, {1, 1, 2, 4, 8, 8, 16, 32}, {1, 1, 1, 1, 1, 1, 2, 2}}[i%4]
		next := func(now time.Duration) *simqueue.Job {
			gpus := sizes[random.IntN(len(sizes))]
			lasts := time.Duration(float64(5*time.Minute) * math.Pow(144, random.Float64())) // from 5 minutes to 12 hours
			return &simqueue.Job{
				User: user, Nodes: max(1, gpus/8), GPUs: float64(min(gpus, 8)), Arrives: now, Lasts: lasts,
				Bound: time.Duration(float64(lasts) * (1 + 2*random.Float64())),
			}
		}
		w.Users[user] = scheduler.Account{Weight: float64(1 + (i+1)%3/2)}
		for at := time.Duration(0); i >= busyUsers && at < week; at += time.Duration(random.ExpFloat64() * float64(3*time.Hour)) {
			jobs = append(jobs, next(at))
		}
		for n := 0; i < busyUsers && n < 40; n++ {
			makers[user], jobs = next, append(jobs, next(time.Duration(n)*time.Second))
		}
	}
	w.Submit = func(ended *simqueue.Job) []*simqueue.Job {
		if next := makers[ended.User]; next != nil {
			return []*simqueue.Job{next(ended.Ended)}
		}
		return nil
	}
	return w, jobs
}

// tightest takes room for a job that fits, where it leaves the least, as aloft does, so that only the order of jobs differs.
func tightest(free []float64, job scheduler.Job) (nodes []scheduler.Slot, left []float64) {
	part := job.Options[0].Parts[0]
	wants, left := part.Slots[0].Takes, slices.Clone(free)
	for range part.Nodes {
		best := -1
		for machine, gpus := range left {
			if gpus >= wants[scheduler.GPUs] && (best < 0 || gpus < left[best]) {
				best = machine
			}
		}
		nodes, left[best] = append(nodes, scheduler.Slot{Resource: best, Takes: wants}), left[best]-wants[scheduler.GPUs]
	}
	return nodes, left
}

// byAge is first-come-first-served, or with backfill the EASY scheduler of Lifka (1995): a later job starts
// if it ends before the first in line could start, or leaves that job enough at that time.
func byAge(backfill bool) func(scheduler.State) scheduler.Decision {
	return func(s scheduler.State) (d scheduler.Decision) {
		freeAt := func(at time.Time) (free []float64) {
			for _, machine := range s.Resources {
				free = append(free, machine[scheduler.GPUs])
			}
			for _, h := range s.Running {
				for _, slot := range h.Slots {
					if h.End.After(at) {
						free[slot.Resource] -= slot.Takes[scheduler.GPUs]
					}
				}
			}
			return free
		}
		fits := func(free []float64, job scheduler.Job) bool {
			part, nodes := job.Options[0].Parts[0], 0
			for _, gpus := range free {
				nodes += int(gpus / part.Slots[0].Takes[scheduler.GPUs])
			}
			return nodes >= part.Nodes
		}
		var first *scheduler.Job
		var shadow time.Time
		free, tooLarge := freeAt(time.Time{}), map[*scheduler.Option]bool{}
		for i, job := range s.Waiting {
			verdict := scheduler.Verdict{Job: i, Reason: scheduler.Reason{Cause: scheduler.NoRoom}}
			shape := job.Options[0]
			tooLarge[shape] = tooLarge[shape] || !fits(free, job)
			if !tooLarge[shape] && (first == nil || backfill) {
				nodes, left := tightest(free, job)
				s.Running = append(s.Running, scheduler.Holding{End: s.Now.Add(job.Duration), Slots: nodes})
				if first == nil || fits(freeAt(shadow), *first) {
					free, verdict = left, scheduler.Verdict{Job: i, Plan: &scheduler.Plan{Nodes: [][]scheduler.Slot{nodes}}}
				} else {
					s.Running = s.Running[:len(s.Running)-1]
				}
			} else if first == nil {
				first = &s.Waiting[i]
				ending := slices.SortedFunc(slices.Values(s.Running), func(a, b scheduler.Holding) int { return a.End.Compare(b.End) })
				shadow = ending[sort.Search(len(ending), func(n int) bool { return fits(freeAt(ending[n].End), job) })].End
			}
			d.Verdicts = append(d.Verdicts, verdict)
		}
		return d
	}
}

// unfairness is how far the busy user who is furthest from their share is from it.
func unfairness(w simqueue.World, hours map[string]float64) (worst float64) {
	var all, weights float64
	for i := range busyUsers {
		user := fmt.Sprint("user", i)
		all, weights = all+hours[user], weights+w.Users[user].Weight
	}
	for i := range busyUsers {
		user := fmt.Sprint("user", i)
		worst = max(worst, math.Abs(hours[user]/all/(w.Users[user].Weight/weights)-1))
	}
	return worst
}

func TestAWeekOfJobs(t *testing.T) {
	const weeks = 3
	var busy, unfair [3]float64
	var broken, reservations int
	for seed := range uint64(weeks) {
		for i, decide := range []func(scheduler.State) scheduler.Decision{byAge(false), byAge(true), scheduler.Decide} {
			w, jobs := generateWeek(seed)
			result := w.Run(jobs, week, decide)
			busy[i], unfair[i] = busy[i]+100*result.Busy/weeks, max(unfair[i], 100*unfairness(w, result.GPUHours))
			broken, reservations = broken+len(result.Broken), reservations+result.Reservations
		}
	}
	verdict(t, busy[2] >= busy[1], "%-46s by age %.1f%%   EASY %.1f%%   aloft %.1f%%", "GPUs busy, mean of 3 weeks", busy[0], busy[1], busy[2])
	verdict(t, unfair[2] <= 5, "%-46s by age %.0f%%   EASY %.0f%%   aloft %.1f%% (limit 5)", "furthest from a fair share, in any week",
		unfair[0], unfair[1], unfair[2])
	verdict(t, broken == 0 && reservations > 0, "%-46s %d of %d", "reservations broken", broken, reservations)
}

func TestSchedulingPass(t *testing.T) {
	// The state is that of a generated week's second day, with its waiting jobs repeated at three priorities.
	var state scheduler.State
	w, jobs := generateWeek(0)
	w.Run(jobs, 24*time.Hour, func(s scheduler.State) scheduler.Decision {
		state = s
		return scheduler.Decide(s)
	})
	pass := func(waiting int) contender {
		s, random := state, rand.New(rand.NewPCG(1, 0))
		s.Waiting = make([]scheduler.Job, waiting)
		for i := range s.Waiting {
			s.Waiting[i] = state.Waiting[random.IntN(len(state.Waiting))]
			s.Waiting[i].Priority, s.Waiting[i].Reserved = random.IntN(3), time.Time{}
		}
		return contender{run: func(int) {
			if decided := len(scheduler.Decide(s).Verdicts); decided != waiting {
				t.Errorf("%d verdicts on %d jobs", decided, waiting)
			}
		}}
	}
	compare(t, "one pass, 100,000 waiting against 10,000", 21, 15, pass(10_000), pass(100_000))
}
