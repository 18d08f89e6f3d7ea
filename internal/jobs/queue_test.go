package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// bench is a controller in a world with no faults but the test's own.
type bench struct {
	*process
	t *testing.T
	// before can delay or refuse each launch. It must be set before start.
	before  func(context.Context, jobs.AttemptSpec) error
	mayGrow bool
	stop    func()
}

func onABench(t *testing.T, hostGPUs float64, test func(*bench)) {
	inBubble(t, func(state *store.Store) {
		life, end := context.WithCancel(context.Background())
		w := calmWorld(state)
		w.hostGPUs, w.sizes = hostGPUs, map[string]float64{}
		b := &bench{process: &process{world: w, life: life}, t: t, stop: func() {}}
		b.before = func(context.Context, jobs.AttemptSpec) error { return nil }
		test(b)
		b.stop()
		end()
		time.Sleep(5 * time.Minute) // lets the timers run out
	})
}

type growingInfra struct {
	gatedInfra
	mayGrow bool
}

func (g growingInfra) Ways(ctx context.Context, o jobs.AttemptSpec, where jobs.PlaceRules) ([]jobs.Way, *jobs.Admitted, error) {
	ways, admitted, err := g.gatedInfra.Ways(ctx, o, where)
	if g.mayGrow {
		ways[0].Site.MayGrow = true
	}
	return ways, admitted, err
}

// start runs a controller, in place of any earlier one.
func (b *bench) start() {
	b.stop()
	ctx, cancel := context.WithCancel(b.life)
	var running sync.WaitGroup
	controller := b.controller("")
	controller.Infra = growingInfra{gatedInfra{infra{b.process}, b.before}, b.mayGrow}
	running.Go(func() { _ = controller.Run(ctx) })
	b.stop = func() { cancel(); running.Wait() }
}

// add submits jobs of one task with some GPUs, and returns the first ID.
func (b *bench) add(count int, gpus float64, change func(*store.ManagedJob)) int {
	job := store.ManagedJob{Submission: fmt.Sprint(b.intN(1 << 30)), NumJobs: count, Tasks: []store.JobTask{{Status: store.JobPending}}}
	if change != nil {
		change(&job)
	}
	b.do(func() { b.sizes[job.Submission] = gpus })
	if err := b.state.AddJobs(b.life, job, []byte("{}"), ""); err != nil {
		b.t.Fatal(err)
	}
	ids, _ := b.state.SubmittedJobs(b.life, job.Submission)
	return ids[0]
}

// line returns the reasons of the waiting jobs, each after its ID.
func (b *bench) line() (reasons []string) {
	lines, _ := b.state.JobLines(b.life)
	for _, line := range lines {
		line.Each(func(job, _ int, reason string) { reasons = append(reasons, fmt.Sprint(job, " ", reason)) })
	}
	return reasons
}

func (b *bench) wantLine(want ...string) {
	b.t.Helper()
	if got := b.line(); !slices.Equal(got, want) {
		b.t.Errorf("the line is %q, want %q", got, want)
	}
}

// launches notes the job of each launch, which then takes until release is closed.
type launches struct {
	mu      sync.Mutex
	jobs    []int
	release chan struct{}
}

func (b *bench) holdLaunches() *launches {
	l := &launches{release: make(chan struct{})}
	b.before = func(ctx context.Context, o jobs.AttemptSpec) error {
		l.mu.Lock()
		l.jobs = append(l.jobs, o.Job.ID)
		l.mu.Unlock()
		select {
		case <-l.release:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return l
}

func (l *launches) list() []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.jobs)
}

func TestAWaitingJobIsTakenBackFromAControllerThatHasGone(t *testing.T) {
	onABench(t, 4, func(b *bench) {
		b.lasts = time.Hour
		b.add(1, 4, nil)
		id := b.add(1, 4, nil)
		b.start()
		time.Sleep(time.Minute)
		taken, err := b.state.ClaimJob(b.life, id)
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(6 * time.Minute)
		if now, _ := b.state.Job(b.life, id); now.Epoch <= taken.Epoch {
			t.Errorf("the job is still at epoch %d", now.Epoch)
		}
	})
}

// A slow site is listed seldom, so its last listing is from before the first job's launch.
func TestAJobThatIsTakenUpAfreshKeepsItsRoom(t *testing.T) {
	onABench(t, 4, func(b *bench) {
		var hasFailed atomic.Bool
		b.lasts, b.listTakes = time.Hour, time.Second
		b.refusesSave = func(j *store.ManagedJob) bool { return j.Status() == store.JobRunning && !hasFailed.Swap(true) }
		seen := b.holdLaunches()
		close(seen.release)
		first := b.add(2, 4, nil)
		b.start()
		time.Sleep(time.Minute)
		if got := seen.list(); !hasFailed.Load() || !slices.Equal(got, []int{first}) {
			t.Errorf("jobs %v were launched on a host that has room for one; a write has failed: %t", got, hasFailed.Load())
		}
	})
}

func TestAGroupThatFailsToGiveItsMachinesBackKeepsTheirRoom(t *testing.T) {
	onABench(t, 4, func(b *bench) {
		var wasRefused, hasFailed atomic.Bool
		b.lasts, b.listTakes = time.Hour, time.Second
		b.before = func(_ context.Context, o jobs.AttemptSpec) error {
			if o.Task == 1 && !wasRefused.Swap(true) {
				return mayPass(errFault)
			}
			return nil
		}
		b.refusesSave = func(j *store.ManagedJob) bool {
			return j.Group && wasRefused.Load() && j.Tasks[0].Latest().Placement == nil && !hasFailed.Swap(true)
		}
		b.add(1, 2, func(j *store.ManagedJob) { j.Group, j.Tasks = true, append(j.Tasks, j.Tasks[0]) })
		b.add(1, 4, nil)
		b.start()
		time.Sleep(time.Minute)
		b.do(func() {
			if !hasFailed.Load() || len(b.broken) > 0 {
				t.Errorf("%q; a write has failed: %t", b.broken, hasFailed.Load())
			}
		})
	})
}

func TestJobsWaitWithinLimitsAndStartInOrder(t *testing.T) {
	for name, change := range map[string]func(*store.ManagedJob){
		"waiting within limits.gpus of 1; it needs 1, and none is left": func(j *store.ManagedJob) { j.Limits = &store.Limits{GPUs: new(1.0)} },
		"waiting for its turn under --max-parallel 1":                   func(j *store.ManagedJob) { j.MaxParallel = 1 },
	} {
		onABench(t, 0, func(b *bench) {
			l := b.holdLaunches()
			b.add(3, 1, change)
			b.start()
			time.Sleep(5 * time.Second)
			b.wantLine("2 "+name, "3 "+name)
			close(l.release)
			time.Sleep(10 * time.Minute)
			if got := l.list(); !slices.Equal(got, []int{1, 2, 3}) {
				t.Errorf("%s: the jobs were launched in the order %v", name, got)
			}
			b.wantLine()
		})
	}
}

func TestAReservationOutlastsItsController(t *testing.T) {
	onABench(t, 4, func(b *bench) {
		b.lasts = time.Hour
		b.add(1, 3, func(j *store.ManagedJob) { j.OwnerID = "heavy" })
		b.start()
		time.Sleep(20 * time.Second)
		b.add(1, 3, func(j *store.ManagedJob) { j.OwnerID = "heavy" })
		time.Sleep(5 * time.Second)
		b.add(1, 1, func(j *store.ManagedJob) { j.OwnerID = "light" }) // by fair share it would go first
		for range 2 {
			time.Sleep(5 * time.Second)
			b.wantLine("2 waiting for 3 H100; 1 is free", "3 waiting behind job 2")
			b.start()
		}
	})
}

func TestAPreemptedJobWaitsAgainAndARecoveryGoesFirst(t *testing.T) {
	onABench(t, 4, func(b *bench) {
		b.lasts = time.Hour
		b.rules.Server.Workspaces = map[string]config.Workspace{"owner": {GuaranteedGPUs: map[string]float64{"H100": 4}}}
		borrower := b.add(1, 4, func(j *store.ManagedJob) { j.Workspace, j.Priority, j.Tasks[0].Rules.Preemptible = "borrower", 9, true })
		b.start()
		time.Sleep(20 * time.Second)
		b.add(1, 4, func(j *store.ManagedJob) { j.Workspace = "owner" })
		time.Sleep(40 * time.Second)
		b.wantLine("1 waiting for 4 H100; none is free")
		job, _ := b.state.Job(b.life, borrower)
		if task := job.Tasks[0]; task.Status != store.JobRecovering || task.Restarts != 0 || task.Attempts[0].Preemption == nil {
			t.Errorf("the borrower is %+v", task)
		}

		b.do(func() { b.rules.Server.Workspaces = nil; b.preempt(b.machines[1]) })
		time.Sleep(40 * time.Second)
		b.wantLine("1 waiting for 4 H100; none is free")
	})
}

func TestJobsKeepTheirPlacesWhileTheirSiteDoesNotAnswer(t *testing.T) {
	onABench(t, 4, func(b *bench) {
		l := b.holdLaunches()
		b.addMachine(&machine{nodes: 1, gpus: 4})
		b.add(2, 1, nil)
		b.start()
		time.Sleep(5 * time.Second)
		b.do(func() { b.listErr = errors.New("connection refused") })
		time.Sleep(time.Minute)
		const reason = " waiting for the cloud to answer; `aloft check` may say why it does not"
		b.wantLine("1"+reason, "2"+reason)
		if launched := l.list(); len(launched) > 0 {
			t.Errorf("%v were launched", launched)
		}

		b.do(func() { b.listErr = provider.ErrMayNotList })
		time.Sleep(10 * time.Second)
		if launched := l.list(); len(launched) != 2 {
			t.Errorf("without the right to list, %v were launched, want both", launched)
		}
	})
}

func TestAPreemptedTaskOfAGroupWaitsItsTurnWithItsClockStopped(t *testing.T) {
	onABench(t, 4, func(b *bench) {
		b.lasts = 30 * time.Minute
		b.rules.Server.Workspaces = map[string]config.Workspace{"owner": {GuaranteedGPUs: map[string]float64{"H100": 2}}}
		group := b.add(1, 2, func(j *store.ManagedJob) {
			j.Tasks[0].Rules = store.JobRules{Preemptible: true, MaxDuration: 10 * time.Minute}
			j.Workspace, j.Group, j.Tasks = "borrower", true, append(j.Tasks, j.Tasks[0])
		})
		b.start()
		time.Sleep(time.Minute)
		b.add(1, 2, func(j *store.ManagedJob) { j.Workspace = "owner" })
		time.Sleep(20 * time.Minute)
		job, _ := b.state.Job(b.life, group)
		at := slices.IndexFunc(job.Tasks, func(task store.JobTask) bool { return task.Status == store.JobRecovering })
		if at < 0 || job.Tasks[0].Recoveries+job.Tasks[1].Recoveries != 1 {
			t.Fatalf("one task should have been preempted once, and still wait: %+v", job.Tasks)
		} else if left := job.Tasks[at].TimeLeft(time.Now()); left < 9*time.Minute {
			t.Errorf("it has %s left", left)
		}
	})
}

func TestAGroupBackfills(t *testing.T) {
	onABench(t, 4, func(b *bench) {
		b.lasts = 30 * time.Minute
		b.add(1, 2, func(j *store.ManagedJob) { j.Tasks[0].Rules.MaxDuration = time.Hour })
		b.add(1, 4, nil)
		b.add(1, 1, func(j *store.ManagedJob) {
			j.Tasks[0].Rules.MaxDuration = 40 * time.Minute
			j.Group, j.Tasks = true, append(j.Tasks, j.Tasks[0])
		})
		b.start()
		time.Sleep(time.Minute)
		b.wantLine("2 waiting for 4 H100; none is free")
	})
}

func TestLaunchesThatFindNoCapacityHoldUpNoOthers(t *testing.T) {
	onABench(t, 0, func(b *bench) {
		var failed, waiting atomic.Int64
		b.before = func(ctx context.Context, o jobs.AttemptSpec) error {
			if b.sizeOf(o.Job) == 1 {
				return nil
			}
			waiting.Add(1)
			defer waiting.Add(-1)
			failed.Add(1)
			return errors.Join(&jobs.NoCapacityError{Err: errors.New("sold out")}, wake.After(ctx, 5*time.Minute))
		}
		b.add(200, 8, nil)
		b.start()
		time.Sleep(10 * time.Second)
		other := b.add(1, 1, nil)
		time.Sleep(20 * time.Second)
		if job, _ := b.state.Job(b.life, other); job.Tasks[0].Started.IsZero() || waiting.Load() != 32 {
			t.Errorf("beside %d launches that wait, another job is %s", waiting.Load(), job.Status())
		}
		time.Sleep(10 * time.Minute)
		if tries, line := failed.Load(), b.line(); tries != 33 || !slices.Contains(line, "2 waiting for capacity on the cloud") {
			t.Errorf("there were %d tries, want 32 and then one at a time; the line begins %q", tries, line[:3])
		}
	})
}

func TestALaunchInAProvidersQueueHoldsNoSlot(t *testing.T) {
	onABench(t, 0, func(b *bench) {
		var began atomic.Int64
		b.before = func(ctx context.Context, o jobs.AttemptSpec) error {
			began.Add(1)
			o.Queued()
			<-ctx.Done()
			return ctx.Err()
		}
		b.add(560, 1, nil)
		b.start()
		time.Sleep(20 * time.Second)
		if got := began.Load(); got != 512+32 {
			t.Errorf("%d launches began, want the 512 that may wait, and 32 more", got)
		}
	})
}

func TestTheFirstInLineIsTriedInCaseItsSiteGrows(t *testing.T) {
	onABench(t, 4, func(b *bench) {
		var tried []int
		b.mayGrow, b.before = true, func(_ context.Context, o jobs.AttemptSpec) error {
			b.do(func() { tried = append(tried, o.Job.ID) })
			return &jobs.NoCapacityError{Err: errors.New("no node came")}
		}
		b.addMachine(&machine{nodes: 1, gpus: 3})
		b.add(2, 2, nil)
		b.start()
		time.Sleep(8 * time.Minute)
		b.wantLine("1 waiting for 2 H100; 1 is free", "2 waiting for 2 H100; 1 is free")
		b.do(func() {
			if !slices.Equal(tried, []int{1, 1}) {
				t.Errorf("%v were tried, want the first after one minute and after six", tried)
			}
		})
	})
}

func TestAGroupThatCannotStartWholeGivesItsMachinesBack(t *testing.T) {
	var soldOut atomic.Bool
	soldOut.Store(true)
	second := func(_ context.Context, o jobs.AttemptSpec) error {
		if o.Task == 1 && soldOut.Load() {
			return &jobs.NoCapacityError{Err: errors.New("sold out")}
		}
		return nil
	}
	withGroup(t, false, second, func(w *world, job func() *store.ManagedJob) {
		time.Sleep(25 * time.Second)
		w.do(func() {
			w.checkMachines()
			if len(w.machines) != 1 || len(w.broken) > 0 || job().Status() != store.JobPending {
				t.Errorf("after %d launches it is %s: %v", len(w.machines), job().Status(), w.broken)
			}
		})
		soldOut.Store(false)
		time.Sleep(5 * time.Minute)
		if j := job(); j.Tasks[0].Started.IsZero() || j.Tasks[1].Started.IsZero() || j.Tasks[0].Attempts[0].Started.IsZero() {
			t.Errorf("once there was room, its first attempts did not both start: %+v", j.Tasks)
		}
	})
}
