package jobs_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
)

func (r records) JobSummariesIn(_ context.Context, ranges store.IDRanges) ([]store.JobSummary, error) {
	return call(r.process, func(ctx context.Context) ([]store.JobSummary, error) { return r.state.JobSummariesIn(ctx, ranges) })
}

// AddRun is rare among a controller's calls, so it gets more than its share of faults, on both sides of the write.
func (r records) AddRun(_ context.Context, schedule *store.ManagedJob, run store.ManagedJob) error {
	return act(r.process, func(ctx context.Context) error {
		if r.strikes(8) {
			r.freeze()
			if err := r.hazard(); err != nil {
				return err
			}
		}
		if now, err := r.state.Job(ctx, schedule.ID); err == nil && r.blind {
			schedule.Epoch = now.Epoch
		}
		err := r.state.AddRun(ctx, schedule, run)
		if r.strikes(8) {
			r.kill()
		}
		return err
	})
}

// heldWorld is a world whose controllers can be turned off, and whose jobs wait for times and for each other.
type heldWorld struct {
	*world
	realm    string
	everyone sync.WaitGroup
	turnOff  context.CancelFunc
}

func newHeldWorld(state *store.Store, seed int) *heldWorld {
	w := &world{state: state, random: rand.New(rand.NewPCG(uint64(seed), 1)), epochs: map[string]int{}}
	return &heldWorld{world: w, realm: fmt.Sprint("held-", seed)}
}

// turnOn keeps a controller running, and replaces each one that dies or hangs, until turnOff. The machines last as long as life.
func (w *heldWorld) turnOn(life context.Context) {
	var on context.Context
	on, w.turnOff = context.WithCancel(life)
	var start func()
	start = func() {
		ctx, die := context.WithCancel(on)
		p := &process{world: w.world, life: life, die: die}
		p.replace = sync.OnceFunc(func() {
			away := w.upTo(20 * time.Second)
			w.everyone.Go(func() {
				if wake.After(on, away) == nil {
					start()
				}
			})
		})
		controller := p.controller(w.realm)
		w.everyone.Go(func() { _ = controller.Run(ctx) })
	}
	start()
}

// add submits some jobs, and returns their IDs. Those that come after others are pipelines or groups.
func (w *heldWorld) add(t *testing.T, count int, after []int, schedule *store.JobSchedule) []int {
	job := store.ManagedJob{
		Submission: fmt.Sprint(w.realm, "/", w.intN(1<<30)), ServerOwner: w.realm, OwnerID: w.realm, NumJobs: count, Submitted: time.Now(),
		Group: len(after) > 0 && w.intN(2) == 0,
	}
	for range 1 + min(len(after), 1) {
		job.Tasks = append(job.Tasks, store.JobTask{Name: "t", Status: store.JobPending, Rules: store.JobRules{FreeCodes: []int{freeCode}}})
	}
	if err := jobs.Hold(&job, store.RangesOf(after), schedule); err != nil {
		t.Fatal(err)
	}
	if err := w.state.AddJobs(context.Background(), job, []byte("{}"), ""); err != nil {
		t.Fatal(err)
	}
	ids, _ := w.state.SubmittedJobs(context.Background(), job.Submission)
	return ids
}

// settle ends the faults, waits until no job is open, and returns all the jobs, oldest first.
func (w *heldWorld) settle(t *testing.T, end context.CancelFunc) []*store.ManagedJob {
	w.do(func() { w.calm = true })
	time.Sleep(longestFreeze + 5*time.Second) // a suspended controller may yet do harm
	for stop := time.Now().Add(time.Hour); ; time.Sleep(5 * time.Second) {
		if open, _ := w.state.HasOpenJobs(context.Background(), w.realm); !open {
			break
		} else if time.Now().After(stop) {
			t.Errorf("%s: some jobs never finished", w.realm)
			break
		}
	}
	end()
	w.everyone.Wait()
	time.Sleep(5 * time.Minute) // lets the timers of the dead run out
	all, err := w.state.Jobs(context.Background(), store.JobFilter{OwnerID: w.realm})
	if err != nil {
		t.Fatal(err)
	}
	slices.Reverse(all)
	return all
}

func runsOf(all []*store.ManagedJob, schedule int) []*store.ManagedJob {
	return slices.DeleteFunc(slices.Clone(all), func(job *store.ManagedJob) bool { return job.ScheduledBy != schedule })
}

type heldTally struct{ Runs, Released, Cancelled int }

// simulateHolds runs two schedules and a chain of jobs through a storm of faults, and returns the promises that were broken.
func simulateHolds(t *testing.T, state *store.Store, seed int, blind bool, total *heldTally) []string {
	life, end := context.WithCancel(context.Background())
	w := newHeldWorld(state, seed)
	w.blind = blind
	w.turnOn(life)
	single := w.add(t, 1, nil, &store.JobSchedule{Cron: "* * * * *"})[0]
	overlapping := w.add(t, 1, nil, &store.JobSchedule{Cron: "* * * * *", Overlap: true})[0]
	first := w.add(t, 2, nil, nil)
	w.add(t, 1, w.add(t, 2, first, nil), nil)
	time.Sleep(4*time.Minute + w.upTo(time.Minute))
	cancelled := time.Now()
	for _, id := range []int{single, overlapping} {
		if err := state.CancelJob(life, id, store.Cancellation{}); err != nil {
			t.Fatal(err)
		}
	}
	all := w.settle(t, end)

	for _, id := range []int{single, overlapping} {
		runs := runsOf(all, id)
		total.Runs += len(runs)
		for i, run := range runs {
			switch {
			case run.Submitted.Before(run.ScheduledFor) || run.ScheduledFor.Second() != 0:
				w.breach("job %d was added at %v for %v", run.ID, run.Submitted, run.ScheduledFor)
			case run.Submitted.After(cancelled):
				w.breach("job %d was added after its schedule was cancelled", run.ID)
			case i > 0 && !run.ScheduledFor.After(runs[i-1].ScheduledFor):
				w.breach("jobs %d and %d are both for %v", runs[i-1].ID, run.ID, run.ScheduledFor)
			case i > 0 && id == single && run.Submitted.Before(runs[i-1].Tasks[0].Ended):
				w.breach("job %d was added before job %d had ended", run.ID, runs[i-1].ID)
			}
		}
	}
	for _, job := range all {
		w.checkHeld(job, all, total)
	}
	return w.broken
}

func (w *heldWorld) checkHeld(job *store.ManagedJob, all []*store.ManagedJob, total *heldTally) {
	began := slices.ContainsFunc(job.Tasks, func(task store.JobTask) bool { return len(task.Attempts) > 0 })
	if job.Schedule != nil && (began || job.Status() != store.JobCancelled) {
		w.breach("the schedule %d ended as %s, with the attempts %v", job.ID, job.Status(), job.Tasks[0].Attempts)
	}
	if len(job.After) == 0 {
		return
	}
	allSucceeded := true
	for _, earlier := range all {
		if earlier.ID < job.After[0].First || earlier.ID > job.After[0].Last {
			continue
		}
		allSucceeded = allSucceeded && earlier.Status() == store.JobSucceeded
		endedLater := func(task store.JobTask) bool { return task.Ended.After(job.Tasks[0].Attempts[0].Began) }
		if began && slices.ContainsFunc(earlier.Tasks, endedLater) {
			w.breach("job %d began before job %d had ended", job.ID, earlier.ID)
		}
	}
	switch {
	case allSucceeded && began:
		total.Released++
	case !allSucceeded && !began && job.Status() == store.JobCancelled && job.Tasks[0].Details != "":
		total.Cancelled++
	default:
		w.breach("job %d is %s (%s); it began: %t; its prerequisites succeeded: %t",
			job.ID, job.Status(), job.Tasks[0].Details, began, allSucceeded)
	}
}

func TestHeldJobsSimulation(t *testing.T) {
	var total heldTally
	inBubble(t, func(state *store.Store) {
		for seed := *firstSeed; seed < *firstSeed+*schedules/2 && !t.Failed(); seed++ {
			for _, breach := range simulateHolds(t, state, seed, false, &total) {
				t.Errorf("-seed %d: %s", seed, breach)
			}
		}
	})
	t.Logf("%+v", total)
	if *schedules >= 20 && min(total.Runs, total.Released, total.Cancelled) == 0 {
		t.Error("the simulation did not reach every case")
	}
}

func TestSchedulesNeedTheEpochCheck(t *testing.T) {
	inBubble(t, func(state *store.Store) {
		for seed := 1; seed <= 200; seed++ {
			for _, breach := range simulateHolds(t, state, seed, true, &heldTally{}) {
				var a, b int
				if n, _ := fmt.Sscanf(breach, "jobs %d and %d are both for", &a, &b); n == 2 {
					t.Logf("without it, seed %d: %s", seed, breach)
					return
				}
			}
		}
		t.Error("no time ran twice without the store's check of epochs")
	})
}

func TestWhatAMissedTimeDoes(t *testing.T) {
	inBubble(t, func(state *store.Store) {
		life, end := context.WithCancel(context.Background())
		w, start := newHeldWorld(state, 0), time.Now() // which is midnight
		w.calm = true
		catchesUp := w.add(t, 1, nil, &store.JobSchedule{Cron: "*/10 * * * *"})[0]
		skips := w.add(t, 1, nil, &store.JobSchedule{Cron: "*/10 * * * *", SkipMissed: true})[0]
		for _, on := range [][2]int{{9, 13}, {47, 49}, {51, 53}} {
			time.Sleep(time.Until(start.Add(time.Duration(on[0]) * time.Minute)))
			w.turnOn(life)
			time.Sleep(time.Duration(on[1]-on[0]) * time.Minute)
			w.turnOff()
		}
		for _, id := range []int{catchesUp, skips} {
			if err := state.CancelJob(life, id, store.Cancellation{}); err != nil {
				t.Fatal(err)
			}
		}
		w.turnOn(life)
		all := w.settle(t, end)
		for id, want := range map[int][]int{catchesUp: {10, 40, 50}, skips: {10, 50}} {
			var got []int
			for _, run := range runsOf(all, id) {
				got = append(got, run.ScheduledFor.Minute())
			}
			if !slices.Equal(got, want) {
				t.Errorf("schedule %d ran for the minutes %v, want %v", id, got, want)
			}
		}
	})
}
