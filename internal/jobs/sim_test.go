package jobs_test

import (
	"context"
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
	"github.com/aloft-run/aloft/internal/testenv/sim"
	"github.com/aloft-run/aloft/internal/wire"
)

// The production controller meets a made-up infrastructure, in made-up time.
func TestSimulation(t *testing.T) {
	sim.Run(t, 300, func(s *sim.Schedule) { simulate(inMemory(s)) },
		"takeovers", "recoveries", "preemptions", "succeeded", "failed", "cancelled")
}

func TestSimulationOnTheStore(t *testing.T) {
	sim.Run(t, 1, func(s *sim.Schedule) { simulate(onTheStore(s)) })
}

func TestSimulationNeedsTheEpochCheck(t *testing.T) {
	sim.WantBreach(t, 500, func(s *sim.Schedule) {
		w := inMemory(s)
		w.blind = true
		simulate(w)
	}, func(string) bool { return true })
}

func inMemory(s *sim.Schedule) *world {
	return &world{schedule: s, db: newMemory(), random: rand.New(s), epochs: map[string]int{}}
}

func onTheStore(s *sim.Schedule) *world {
	w := inMemory(s)
	w.state = s.OpenStore()
	s.T.Cleanup(func() { _ = w.state.Close() })
	w.db = &twin{schedule: s, onDisk: w.state, memory: newMemory()}
	return w
}

// calmWorld has no faults but a test's own.
func calmWorld(state *store.Store) *world {
	return &world{db: state, state: state, calm: true, random: rand.New(rand.NewPCG(1, 0)), epochs: map[string]int{}}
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

// simulate runs one schedule: a storm of faults, and then calm in which every job must end.
// The seed's remainders choose its features, so that a few seeds in a row have them all.
func simulate(w *world) {
	const realm = "realm"
	seed := w.schedule.Seed
	enoughJobs, storm := 1, 15*time.Second
	if w.isShort = seed%97 != 0; !w.isShort {
		enoughJobs, storm = 5, 3*time.Minute
	} else if seed%5 < 2 {
		enoughJobs, storm = 2, 45*time.Second
	}
	life, end := context.WithCancel(context.Background())
	var everyone sync.WaitGroup
	w.addMachine(&machine{worker: true, nodes: 1})
	w.addMachine(&machine{worker: true, nodes: 1})
	w.sizes, w.hostGPUs = map[string]float64{}, float64(4*(seed%2))
	if seed%3 == 0 {
		wait := func() time.Duration { return time.Duration(w.random.IntN(int(w.scaled(40 * time.Second)))) }
		w.queues, w.hourlyCost = []*providerQueue{newQueue("a", 10*time.Second, wait), newQueue("b", 0, wait)}, 1
	}
	w.rules.Server.Queue.PreemptionGrace = w.scaled(10 * time.Second)
	w.rules.Server.Workspaces = map[string]config.Workspace{"owner": {GuaranteedGPUs: map[string]float64{"H100": 4}}}

	var startController func()
	startController = func() {
		ctx, die := context.WithCancel(life)
		p := &process{world: w, life: life, die: die}
		p.replace = sync.OnceFunc(func() {
			away := w.upTo(w.scaled(45 * time.Second))
			w.schedule.Count("takeovers", 1)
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

	var ids []int
	if !w.isShort || seed%29 == 0 { // each decision about a deadline costs as much as a short schedule
		ids = w.submitWithDeadline(life, realm)
	}
	for stop := time.Now().Add(storm); time.Now().Before(stop); time.Sleep(w.upTo(w.scaled(15 * time.Second))) {
		if len(ids) < enoughJobs {
			ids = append(ids, w.submit(life, realm, len(ids))...)
		} else if open, _ := w.db.OpenJobs(life, realm); len(open) == 0 {
			break
		}
		w.disturb(life, ids)
	}
	w.calmDown(life, realm)
	w.do(func() {
		for _, id := range ids {
			w.checkJob(life, id)
		}
		w.checkMachines()
		w.schedule.Count("preemptions", w.preemptions)
		w.schedule.Count("moves", w.moves)
	})
	end()
	everyone.Wait()
	time.Sleep(5 * time.Minute) // lets the timers of the dead run out
	w.report()
}

// calmDown ends the faults, and waits until no job is open and no suspended controller can do any more harm.
// It does not wait once a promise is broken.
func (w *world) calmDown(ctx context.Context, realm string) {
	const longest = 3 * time.Hour
	var quietFrom time.Time
	var isBroken bool
	w.do(func() { w.calm = true })
	for stop := time.Now().Add(longest); ; time.Sleep(5 * time.Second) {
		w.do(func() { quietFrom, isBroken = w.quietFrom, len(w.broken) > 0 })
		if open, _ := w.db.OpenJobs(ctx, realm); isBroken || len(open) == 0 && time.Since(quietFrom) > time.Second {
			return
		} else if time.Now().After(stop) {
			w.do(func() { w.breach("some jobs never finished") })
			return
		}
	}
}

func (w *world) report() {
	for _, breach := range w.broken {
		w.schedule.Breachf("%s", breach)
	}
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
	err := w.db.AddJobs(ctx, job, []byte("{}"), "")
	ids, _ := w.db.SubmittedJobs(ctx, job.Submission)
	if len(ids) != job.NumJobs {
		w.do(func() { w.breach("submitting: %v", err) })
	}
	return ids
}

// disturb preempts a machine, cuts one off for a while, or cancels a job.
func (w *world) disturb(ctx context.Context, ids []int) {
	kind, cut := w.intN(12), w.upTo(w.scaled(time.Minute))
	if kind == 0 {
		_ = w.db.CancelJob(ctx, ids[w.intN(len(ids))], store.Cancellation{Graceful: w.intN(2) == 0})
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
		job, _ := w.db.Job(context.Background(), m.owner.job)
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
func (w *world) checkJob(ctx context.Context, id int) {
	job, err := w.db.Job(ctx, id)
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
		w.schedule.Count("recoveries", task.Recoveries)
		switch task.Status {
		case store.JobSucceeded:
			w.schedule.Count("succeeded", 1)
			w.checkSuccess(ctx, job, index, runs)
		case store.JobFailed:
			w.schedule.Count("failed", 1)
			if errs != task.Rules.MaxRestarts+1 {
				w.breach("%v failed after %d errors, with %d restarts allowed", me, errs, task.Rules.MaxRestarts)
			}
		case store.JobCancelled:
			w.schedule.Count("cancelled", 1)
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
	log, err := w.logOf(ctx, job, index)
	if want := runs[len(runs)-1].log(); err != nil || !strings.HasSuffix(log, want) ||
		strings.Count(log, want[:strings.IndexByte(want, '\n')+1]) != 1 {
		w.breach("the log of %v is %q, and should end with %q once (%v)", me, log, want, err)
	}
}

func (w *world) logOf(ctx context.Context, job *store.ManagedJob, index int) (string, error) {
	if m, ok := w.db.(*memory); ok {
		return m.logOf(job, index), nil
	}
	var log strings.Builder
	_, err := jobs.Reader{Store: w.state, Signals: &jobs.Signals{}}.Copy(ctx, job.ID, jobs.Position{Task: index}, index, false, &log, nil)
	return log.String(), err
}
