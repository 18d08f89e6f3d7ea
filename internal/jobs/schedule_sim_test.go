package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/testenv/sim"
)

func (r records) JobSummariesIn(_ context.Context, ranges store.IDRanges) ([]store.JobSummary, error) {
	return call(r.process, func(ctx context.Context) ([]store.JobSummary, error) { return r.db.JobSummariesIn(ctx, ranges) })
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
		if now, err := r.db.Job(ctx, schedule.ID); err == nil && r.blind {
			schedule.Epoch = now.Epoch
		}
		err := r.db.AddRun(ctx, schedule, run)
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

func newHeldWorld(w *world) *heldWorld { return &heldWorld{world: w, realm: "held"} }

// turnOn keeps a controller running, and replaces each one that dies or hangs, until turnOff. The machines last as long as life.
func (w *heldWorld) turnOn(life context.Context) {
	var on context.Context
	on, w.turnOff = context.WithCancel(life)
	var start func()
	start = func() {
		ctx, die := context.WithCancel(on)
		p := &process{world: w.world, life: life, die: die}
		p.replace = sync.OnceFunc(func() {
			away := w.upTo(w.scaled(20 * time.Second))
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
	if err := w.db.AddJobs(context.Background(), job, []byte("{}"), ""); err != nil {
		t.Fatal(err)
	}
	ids, _ := w.db.SubmittedJobs(context.Background(), job.Submission)
	return ids
}

// settle ends the faults, waits until no job is open, and returns all the jobs, oldest first.
func (w *heldWorld) settle(t *testing.T, end context.CancelFunc) (all []*store.ManagedJob) {
	w.calmDown(context.Background(), w.realm)
	end()
	w.everyone.Wait()
	time.Sleep(5 * time.Minute) // lets the timers of the dead run out
	for id := 1; ; id++ {
		job, err := w.db.Job(context.Background(), id)
		if errors.Is(err, store.ErrNotFound) {
			return all
		} else if err != nil {
			t.Fatal(err)
		}
		all = append(all, job)
	}
}

func runsOf(all []*store.ManagedJob, schedule int) []*store.ManagedJob {
	return slices.DeleteFunc(slices.Clone(all), func(job *store.ManagedJob) bool { return job.ScheduledBy != schedule })
}

// simulateHolds runs two schedules and a chain of jobs through a storm of faults.
func simulateHolds(in *world) {
	life, end := context.WithCancel(context.Background())
	w, t := newHeldWorld(in), in.schedule.T
	w.turnOn(life)
	single := w.add(t, 1, nil, &store.JobSchedule{Cron: "* * * * *"})[0]
	overlapping := w.add(t, 1, nil, &store.JobSchedule{Cron: "* * * * *", Overlap: true})[0]
	first := w.add(t, 2, nil, nil)
	w.add(t, 1, w.add(t, 2, first, nil), nil)
	time.Sleep(4*time.Minute + w.upTo(time.Minute))
	cancelled := time.Now()
	for _, id := range []int{single, overlapping} {
		if err := w.db.CancelJob(life, id, store.Cancellation{}); err != nil {
			t.Fatal(err)
		}
	}
	all := w.settle(t, end)

	for _, id := range []int{single, overlapping} {
		runs := runsOf(all, id)
		w.schedule.Count("runs", len(runs))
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
		w.checkHeld(job, all)
	}
	w.checkMachines()
	w.report()
}

func (w *heldWorld) checkHeld(job *store.ManagedJob, all []*store.ManagedJob) {
	first := slices.IndexFunc(job.Tasks, func(task store.JobTask) bool { return len(task.Attempts) > 0 })
	began := first >= 0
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
		endedLater := func(task store.JobTask) bool { return task.Ended.After(job.Tasks[first].Attempts[0].Began) }
		if began && slices.ContainsFunc(earlier.Tasks, endedLater) {
			w.breach("job %d began before job %d had ended", job.ID, earlier.ID)
		}
	}
	switch {
	case allSucceeded && began:
		w.schedule.Count("released", 1)
	case !allSucceeded && !began && job.Status() == store.JobCancelled && job.Tasks[0].Details != "":
		w.schedule.Count("cancelled", 1)
	default:
		w.breach("job %d is %s (%s); it began: %t; its prerequisites succeeded: %t",
			job.ID, job.Status(), job.Tasks[0].Details, began, allSucceeded)
	}
}

func TestHeldJobsSimulation(t *testing.T) {
	sim.Run(t, 2, func(s *sim.Schedule) { simulateHolds(inMemory(s)) }, "runs", "released", "cancelled")
}

func TestHeldJobsSimulationOnTheStore(t *testing.T) {
	sim.Run(t, 1, func(s *sim.Schedule) { simulateHolds(onTheStore(s)) })
}

func TestSchedulesNeedTheEpochCheck(t *testing.T) {
	sim.WantBreach(t, 200, func(s *sim.Schedule) {
		w := inMemory(s)
		w.blind = true
		simulateHolds(w)
	}, func(breach string) bool { return strings.Contains(breach, "are both for") })
}

// The store refuses a run of a cancelled schedule, and the controller would then claim the schedule again and again.
func TestACancelledScheduleEndsThoughATimeIsDue(t *testing.T) {
	inBubble(t, func(state *store.Store) {
		life, end := context.WithCancel(context.Background())
		w := newHeldWorld(calmWorld(state))
		for _, id := range w.add(t, 20, nil, &store.JobSchedule{Cron: "* * * * *"}) {
			if err := state.CancelJob(life, id, store.Cancellation{}); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(2 * time.Minute)
		w.turnOn(life)
		for _, job := range w.settle(t, end) {
			if job.Status() != store.JobCancelled || job.Epoch != 1 {
				t.Errorf("schedule %d is %s after %d claims", job.ID, job.Status(), job.Epoch)
			}
		}
	})
}

func TestWhatAMissedTimeDoes(t *testing.T) {
	inBubble(t, func(state *store.Store) {
		life, end := context.WithCancel(context.Background())
		w := newHeldWorld(calmWorld(state))
		start := time.Now() // which is midnight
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
		if len(w.broken) > 0 {
			t.Error(w.broken)
		}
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
