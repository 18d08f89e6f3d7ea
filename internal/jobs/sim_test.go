package jobs_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

var (
	schedules = flag.Int("schedules", 20, "how many schedules to simulate")
	firstSeed = flag.Int("seed", 1, "the seed of the first schedule")
)

// The production controller and the real store meet a made-up infrastructure, in made-up time.
func TestSimulation(t *testing.T) {
	var total tally
	inBubble(t, func(state *store.Store) {
		for seed := *firstSeed; seed < *firstSeed+*schedules && !t.Failed(); seed++ {
			for _, breach := range simulate(state, seed, false, &total) {
				t.Errorf("-seed %d: %s", seed, breach)
			}
		}
	})
	t.Logf("%+v", total)
	rarest := min(total.Takeovers, total.Recoveries, total.Preemptions, total.Moves, total.Succeeded, total.Failed, total.Cancelled)
	if *schedules >= 20 && rarest == 0 {
		t.Error("the schedules did not reach every case")
	}
}

func TestSimulationNeedsTheEpochCheck(t *testing.T) {
	inBubble(t, func(state *store.Store) {
		for seed := 1; seed <= 500; seed++ {
			if breaches := simulate(state, seed, true, &tally{}); len(breaches) > 0 {
				t.Logf("without it, seed %d: %s", seed, breaches[0])
				return
			}
		}
		t.Error("no schedule went wrong without the store's check of epochs")
	})
}

func inBubble(t *testing.T, work func(*store.Store)) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		state, err := store.Open(t.Context(), dir)
		if err != nil {
			t.Fatal(err)
		}
		defer state.Close()
		work(state)
	})
}

type tally struct{ Schedules, Takeovers, Recoveries, Preemptions, Moves, Succeeded, Failed, Cancelled int }

// simulate runs one schedule: a storm of faults, and then calm in which every job must end. It returns the promises that were broken.
func simulate(state *store.Store, seed int, blind bool, total *tally) []string {
	const storm, calm = 3 * time.Minute, 3 * time.Hour
	life, end := context.WithCancel(context.Background())
	var everyone sync.WaitGroup
	w := &world{state: state, blind: blind, random: rand.New(rand.NewPCG(uint64(seed), 0)), epochs: map[string]int{}}
	w.addMachine(&machine{worker: true, nodes: 1})
	w.addMachine(&machine{worker: true, nodes: 1})
	realm := fmt.Sprint("seed-", seed)
	w.sizes, w.hostGPUs = map[string]float64{}, float64(4*(seed%2))
	if seed%3 == 0 {
		wait := func() time.Duration { return time.Duration(w.random.IntN(int(40 * time.Second))) }
		w.queues, w.hourlyCost = []*providerQueue{newQueue("a", 10*time.Second, wait), newQueue("b", 0, wait)}, 1
	}
	w.rules.Server.Queue.PreemptionGrace = 10 * time.Second
	w.rules.Server.Workspaces = map[string]config.Workspace{"owner": {GuaranteedGPUs: map[string]float64{"H100": 4}}}

	var startController func()
	startController = func() {
		ctx, die := context.WithCancel(life)
		p := &process{world: w, life: life, die: die}
		p.replace = sync.OnceFunc(func() {
			away := w.upTo(45 * time.Second)
			w.do(func() { total.Takeovers++ })
			everyone.Go(func() {
				if wake.After(life, away) == nil {
					startController()
				}
			})
		})
		controller := p.controller(realm)
		everyone.Go(func() { _ = controller.Run(ctx) })
	}
	startController()

	ids := w.submitWithDeadline(life, realm)
	for stop := time.Now().Add(storm); time.Now().Before(stop); time.Sleep(w.upTo(15 * time.Second)) {
		if len(ids) < 5 {
			ids = append(ids, w.submit(life, realm, len(ids)-1)...)
		}
		w.disturb(life, ids)
	}
	stormEnd := time.Now()
	w.do(func() { w.calm = true })
	for stop := time.Now().Add(calm); time.Now().Before(stop); time.Sleep(5 * time.Second) {
		if open, _ := state.HasOpenJobs(life, realm); !open {
			break
		}
	}
	time.Sleep(time.Until(stormEnd.Add(longestFreeze + time.Minute))) // a suspended controller may yet do harm
	w.do(func() {
		for _, id := range ids {
			w.checkJob(life, id, total)
		}
		w.checkMachines()
		total.Schedules++
		total.Preemptions += w.preemptions
		total.Moves += w.moves
	})
	end()
	everyone.Wait()
	time.Sleep(5 * time.Minute) // lets the timers of the dead run out
	return w.broken
}

// submit adds a single task, a pipeline, a group, or some jobs for the pool.
func (w *world) submit(ctx context.Context, realm string, n int) []int {
	task := store.JobTask{Name: "t", Status: store.JobPending, Rules: store.JobRules{MaxRestarts: w.intN(3), FreeCodes: []int{freeCode}}}
	job := store.ManagedJob{
		Submission: fmt.Sprint(realm, "/", n), ServerOwner: realm, NumJobs: 1, Priority: w.intN(3), Tasks: []store.JobTask{task},
	}
	job.Workspace = "borrower"
	if w.hostGPUs > 0 && n%2 == 1 {
		job.Workspace = "owner"
	}
	job.Tasks[0].Rules.Preemptible = w.intN(4) > 0
	gpus := 2 + w.intN(3)
	switch w.intN(5) {
	case 0:
		job.Tasks = append(job.Tasks, task)
	case 1:
		task.Rules.Auxiliary, task.Rules.Linger = w.intN(2) == 0, w.upTo(20*time.Second)
		job.Tasks, job.Group, gpus = append(job.Tasks, task), true, 2
	case 2:
		job.Pool, job.NumJobs = "pool", 3
	}
	w.do(func() { w.sizes[job.Submission] = float64(gpus) })
	err := w.state.AddJobs(ctx, job, []byte("{}"), "")
	ids, _ := w.state.SubmittedJobs(ctx, job.Submission)
	if len(ids) != job.NumJobs {
		w.do(func() { w.breach("submitting: %v", err) })
	}
	return ids
}

// disturb preempts a machine, cuts one off for a while, or cancels a job.
func (w *world) disturb(ctx context.Context, ids []int) {
	kind, cut := w.intN(12), w.upTo(time.Minute)
	if kind == 0 {
		_ = w.state.CancelJob(ctx, ids[w.intN(len(ids))], store.Cancellation{Graceful: w.intN(2) == 0})
		return
	}
	w.do(func() {
		alive := slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return !m.alive() })
		m := alive[w.random.IntN(len(alive))]
		if kind < 5 {
			w.preempt(m)
		} else if kind < 9 {
			m.cutUntil = time.Now().Add(cut)
		}
	})
}

func (w *world) checkMachines() {
	for _, m := range w.machines {
		if !m.worker && !m.removed || len(w.runningOn(m)) > 0 {
			w.breach("%s of %v was left behind", m.id, m.owner)
		}
	}
}

// checkOverbooking is called for a launch that finds the host full. That is no fault of a controller that cannot know what is there:
// one that has been replaced, or has yet to see what another has launched or what a failed call has left.
func (w *world) checkOverbooking(o jobs.AttemptSpec) {
	for _, m := range w.machines {
		if !m.alive() || m.worker || m.queue != nil || m.market != nil {
			continue
		}
		job, _ := w.state.Job(context.Background(), m.owner.job)
		if a := job.Tasks[m.owner.task].Latest(); w.overlapped || a.Placement == nil || a.Placement.Cluster != m.id {
			return
		}
	}
	w.breach("%v was launched though the host had no room", taskID{o.Job.ID, o.Task})
}

// checkPreemptions looks at each preemption as it is recorded.
func (w *world) checkPreemptions(before, after *store.ManagedJob) {
	for i, task := range after.Tasks {
		a, was := task.Latest(), before.Tasks[i].Latest()
		if spare := before.Tasks[i].Course.Spare; spare != nil && spare.Placement != nil && a.Epoch != was.Epoch {
			w.moves++
		}
		if a != nil && a.Preemption != nil && was.Preemption == nil && a.Preemption.Move == "" {
			w.preemptions++
			if !task.Rules.Preemptible || after.Workspace != "borrower" {
				w.breach("%v must not be preempted", taskID{after.ID, i})
			}
		}
	}
}

// checkJob compares what the record says with what happened.
func (w *world) checkJob(ctx context.Context, id int, total *tally) {
	job, err := w.state.Job(ctx, id)
	if err != nil || job.Done.IsZero() {
		w.breach("job %d never finished: %+v %v", id, job, err)
		return
	}
	for index, task := range job.Tasks {
		me := taskID{id, index}
		runs := slices.DeleteFunc(slices.Clone(w.runs), func(e *execution) bool { return e.task != me })
		errs := 0
		for _, e := range runs {
			at := slices.IndexFunc(task.Attempts, func(a store.JobAttempt) bool { return a.Epoch == e.attempt.Epoch })
			if at < 0 {
				w.breach("%v ran an attempt that is not on record", me)
			} else if a := task.Attempts[at]; slices.Contains(e.Codes, 1) && !a.Lost {
				errs++
			}
		}
		total.Recoveries += task.Recoveries
		switch task.Status {
		case store.JobSucceeded:
			total.Succeeded++
			w.checkSuccess(ctx, job, index, runs)
		case store.JobFailed:
			total.Failed++
			if errs != task.Rules.MaxRestarts+1 {
				w.breach("%v failed after %d errors, with %d restarts allowed", me, errs, task.Rules.MaxRestarts)
			}
		case store.JobCancelled:
			total.Cancelled++
			if job.Cancel == nil && !task.Rules.Auxiliary && (job.Group || job.Tasks[0].Status == store.JobSucceeded || index == 0) {
				w.breach("%v was cancelled by nobody", me)
			}
		default:
			w.breach("%v ended as %s: %s", me, task.Status, task.Details)
		}
	}
}

func (w *world) checkSuccess(ctx context.Context, job *store.ManagedJob, index int, runs []*execution) {
	me := taskID{job.ID, index}
	if len(runs) == 0 || runs[len(runs)-1].Status != wire.Succeeded || runs[len(runs)-1].attempt.Epoch != job.Tasks[index].Latest().Epoch {
		w.breach("%v is on record as succeeded, which its last attempt did not", me)
		return
	}
	var log strings.Builder
	_, err := jobs.Reader{Store: w.state, Signals: &jobs.Signals{}}.Copy(ctx, job.ID, jobs.Position{Task: index}, index, false, &log, nil)
	if want := runs[len(runs)-1].log(); err != nil || !strings.HasSuffix(log.String(), want) ||
		strings.Count(log.String(), want[:strings.IndexByte(want, '\n')+1]) != 1 {
		w.breach("the log of %v is %q, and should end with %q once (%v)", me, log.String(), want, err)
	}
}
