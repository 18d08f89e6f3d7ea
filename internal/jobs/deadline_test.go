package jobs_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/deadline"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// market is where the world's jobs with deadlines can buy machines. The world's lock guards it.
type market struct {
	region  string
	kind    deadline.Kind
	price   float64
	soldOut bool
	// isFickle makes it far cheaper than wherever a job runs.
	isFickle bool
	// startup is how long a launch takes there, if not up to ten seconds.
	startup time.Duration
}

func (m *market) key() string { return fmt.Sprint(m.kind, " cloud ", m.region) }

// submitWithDeadline opens the world's markets, and adds a job for them. Its owner has nothing to learn from other schedules.
func (w *world) submitWithDeadline(ctx context.Context, realm string) []int {
	w.do(func() {
		w.markets = []*market{{region: "r0", kind: deadline.OnDemand, price: 100}}
		for i := range 6 {
			w.markets = append(w.markets, &market{region: fmt.Sprint("r", i), kind: deadline.Spot, isFickle: true})
		}
	})
	rules := store.JobRules{MaxRestarts: 1, FreeCodes: []int{freeCode}}
	rules.DeadlineRules = store.DeadlineRules{DueWithin: 20 * time.Hour, Duration: 10 * time.Hour, CanSave: true}
	job := store.ManagedJob{
		Submission: realm + "/deadline", ServerOwner: realm, OwnerID: realm, NumJobs: 1, Submitted: time.Now(),
		Tasks: []store.JobTask{{Name: "t", Status: store.JobPending, Rules: rules}},
	}
	err := w.db.AddJobs(ctx, job, []byte("{}"), "")
	ids, _ := w.db.SubmittedJobs(ctx, job.Submission)
	if len(ids) != 1 {
		w.do(func() { w.breach("submitting: %v", err) })
	}
	return ids
}

// withMarkets gives a task with a deadline the world's markets, and of its other ways those that are free.
func (w *world) withMarkets(o jobs.AttemptSpec, others []jobs.Way, gpus float64) (ways []jobs.Way) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, way := range others {
		if (way.Site != nil || way.Queue != nil) && (w.calm || o.Attempt.Number > 1) {
			way.Option = deadline.Option{Key: "owned lab " + way.Key, Region: "/", Kind: deadline.Owned}
			way.Parts[0].HourlyCost = 0
			ways = append(ways, way)
		}
	}
	for _, m := range w.markets {
		if m.isFickle {
			m.price = 30
			if p := o.Attempt.Placement; p != nil {
				m.price = p.HourlyCost / 4
			}
		}
		part := jobs.Part{Task: o.Task, Nodes: 1, Accelerator: task.Accelerator{Name: "H100", Count: gpus}, HourlyCost: m.price}
		part.Accepts = func(c plan.Choice) bool { return c.Offer.Zone == m.key() }
		option := deadline.Option{Key: m.key(), Region: "cloud/" + m.region, Kind: m.kind, Price: m.price}
		ways = append(ways, jobs.Way{Key: m.key(), Infra: m.region, Option: option, Parts: []jobs.Part{part}})
	}
	return ways
}

func (w *world) marketFor(where jobs.PlaceRules) *market {
	for _, m := range w.markets {
		if where.Accepts != nil && where.Accepts(plan.Choice{Offer: provider.Offer{Place: provider.Place{Zone: m.key()}}}) {
			return m
		}
	}
	return nil
}

func (i infra) buyFrom(ctx context.Context, m *market, o jobs.AttemptSpec) (jobs.Provisioned, error) {
	gpus, startup := i.sizeOf(o.Job), i.upTo(10*time.Second)
	made, err := call(i.process, func(context.Context) (made jobs.Provisioned, err error) {
		if err := o.Fence(ctx); err != nil {
			return made, err
		}
		var own *machine
		i.do(func() {
			i.removeLocked(o)
			if !m.soldOut {
				own = i.addMachine(&machine{owner: taskID{o.Job.ID, o.Task}, nodes: 1, gpus: gpus, market: m})
				made.Placement = own.placement()
				made.Place, made.Infra, made.HourlyCost = provider.Place{Provider: "cloud", Region: m.region}, m.region, m.price
				made.IdleLimit = 10 * time.Minute
			}
		})
		if own == nil {
			return made, errFault
		}
		o.Named(own.id)
		return made, wake.After(ctx, max(startup, m.startup))
	})
	return made, mayPass(err)
}

func (r records) AddSighting(_ context.Context, owner string, seen store.Sighting) error {
	return act(r.process, func(ctx context.Context) error { return r.db.AddSighting(ctx, owner, seen) })
}

func (r records) Sightings(_ context.Context, owner string, since time.Time) ([]store.Sighting, error) {
	return call(r.process, func(ctx context.Context) ([]store.Sighting, error) { return r.db.Sightings(ctx, owner, since) })
}

// saveEvery is how often a script that does the world's work checkpoints.
const saveEvery = 5 * time.Minute

// workDone is how much of the world's work a task has done. A script saves all of it when it is told to end, but not when it is lost.
func (w *world) workDone(of taskID) (done, saved time.Duration) {
	for _, e := range w.runs {
		if e.task != of {
			continue
		}
		ran := time.Since(e.Started)
		if !e.Ended.IsZero() {
			ran = e.Ended.Sub(e.Started)
		}
		done = saved + ran
		if e.Status == wire.Cancelled {
			saved = done
		} else {
			saved += ran.Truncate(saveEvery)
		}
	}
	return done, saved
}

// workLeft is 0 in a world that has no work.
func (w *world) workLeft(of taskID) time.Duration {
	if w.work == 0 {
		return 0
	}
	_, saved := w.workDone(of)
	return max(w.work-saved, time.Second)
}

func (h head) ReadProgress(_ context.Context, req wire.ProgressRequest) (p wire.Progress, err error) {
	err = h.reach(func(*machine) error {
		e := h.runs[req.ID-1]
		p.RunningFor = time.Since(e.Started)
		if h.work > 0 {
			done, saved := h.workDone(e.task)
			p.Lines = fmt.Sprintf("checkpoint %d/%d\nprogress %d/%[2]d\n", saved, h.work, min(done, h.work))
		}
		return nil
	})
	return p, err
}

// shop is a bench with three markets, on which jobs have an hour of work.
type shop struct {
	*bench
	cheap, dear, sure *market
}

func inAShop(t *testing.T, hostGPUs float64, test func(*shop)) {
	onABench(t, hostGPUs, func(b *bench) {
		s := &shop{
			bench: b, cheap: &market{region: "east", kind: deadline.Spot, price: 10, startup: 2 * time.Minute},
			dear: &market{region: "west", kind: deadline.Spot, price: 45, startup: 2 * time.Minute},
			sure: &market{region: "east", kind: deadline.OnDemand, price: 100, startup: 2 * time.Minute},
		}
		b.markets, b.work, b.finds = []*market{s.cheap, s.dear, s.sure}, time.Hour, func(jobs.AttemptSpec) wire.Cause { return "" }
		test(s)
	})
}

func (s *shop) order(within time.Duration, change func(*store.ManagedJob)) int {
	return s.add(1, 4, func(job *store.ManagedJob) {
		job.Submitted = time.Now()
		job.Tasks[0].Rules.DeadlineRules = store.DeadlineRules{DueWithin: within, Duration: time.Hour, CanSave: true}
		if change != nil {
			change(job)
		}
	})
}

// sellOut also preempts the spot machines of those markets.
func (s *shop) sellOut(markets ...*market) {
	s.do(func() {
		for _, m := range markets {
			m.soldOut = true
		}
		for _, m := range s.machines {
			if m.alive() && slices.Contains(markets, m.market) && m.market.kind == deadline.Spot {
				s.preempt(m)
			}
		}
	})
}

func (s *shop) task(id int) store.JobTask {
	job, err := s.state.Job(s.life, id)
	if err != nil {
		s.t.Fatal(err)
	}
	return job.Tasks[0]
}

// wantRun lets a job end, and compares its status and where its attempts ran. It must be in time.
func (s *shop) wantRun(id int, want string) store.JobTask {
	s.t.Helper()
	job, _ := s.state.Job(s.life, id)
	due := job.Tasks[0].Rules.Due(job.Submitted)
	for !s.task(id).Status.Ended() && time.Now().Before(due) {
		time.Sleep(time.Minute)
	}
	time.Sleep(time.Second)
	state := s.task(id)
	got := []string{string(state.Status)}
	for _, a := range state.Attempts {
		if a.Placement != nil {
			got = append(got, fmt.Sprint(a.Placement.Purchase.Kind, " ", a.Placement.Place.Region))
		}
	}
	s.do(func() {
		isLeft := func(m *machine) bool { return m.owner.job == id && !m.removed }
		if strings.Join(got, ", ") != want || state.Ended.After(due) || slices.ContainsFunc(s.machines, isLeft) || len(s.broken) > 0 {
			s.t.Errorf("got %q, want %q; it ended %s before its deadline; %q\n%+v", got, want, due.Sub(state.Ended), s.broken, state)
		}
	})
	return state
}

func TestAJobMovesWaitsAndChangesToOnDemandInTime(t *testing.T) {
	inAShop(t, 0, func(s *shop) {
		s.sellOut(s.cheap)
		id := s.order(2*time.Hour, nil)
		s.start()
		for s.task(id).Status != store.JobRunning {
			time.Sleep(time.Minute)
		}
		s.do(func() { s.cheap.soldOut = false })
		time.Sleep(15 * time.Minute)
		s.start()
		s.sellOut(s.cheap, s.dear)
		time.Sleep(time.Minute)
		if state := s.task(id); !strings.Contains(state.Details, "time to wait") {
			t.Errorf("with slack left, it is %s: %s", state.Status, state.Details)
		}
		state := s.wantRun(id, "SUCCEEDED, spot west, spot east, on-demand east")
		if moved := state.Attempts[0]; !strings.Contains(moved.Cause, "moved to spot on east, as it costs $10.00") ||
			state.Attempts[1].Placement.Since.After(moved.Ended) || state.Course.Overhead < 1 {
			t.Errorf("its move was %+v, and its course %+v", moved, state.Course)
		}

		var learnt []time.Duration
		seen, _ := s.state.Sightings(s.life, "", time.Time{})
		for _, one := range seen {
			if one.Outcome == store.Started {
				learnt = append(learnt, one.Startup.Round(time.Minute))
			}
		}
		if !slices.Equal(learnt, slices.Repeat([]time.Duration{2 * time.Minute}, 3)) {
			t.Errorf("it has learnt the start-up times %v", learnt)
		}
	})
}

func TestADeadlineOutlastsWhatWouldHoldAJobUp(t *testing.T) {
	for name, c := range map[string]struct {
		hostGPUs float64
		set      func(*shop)
		want     string
	}{
		"a full cluster": {2, func(s *shop) { s.sellOut(s.cheap, s.dear) }, "on-demand east"},
		"a free cluster": {4, func(*shop) {}, "owned "},
		"a provider's queue": {0, func(s *shop) {
			s.sellOut(s.cheap, s.dear)
			s.queues = []*providerQueue{newQueue("a", -1, after(never))}
		}, "on-demand east"},
		"a launch that never ends": {0, func(s *shop) { s.cheap.startup, s.dear.soldOut = never, true }, "on-demand east"},
		"on-demand that is sold out": {0, func(s *shop) {
			s.sellOut(s.cheap, s.dear, s.sure)
			s.markets = append(s.markets, &market{region: "north", kind: deadline.OnDemand, price: 120})
		}, "on-demand north"},
	} {
		t.Run(name, func(t *testing.T) {
			inAShop(t, c.hostGPUs, func(s *shop) {
				c.set(s)
				s.work = 10 * time.Minute
				id := s.order(65*time.Minute, func(job *store.ManagedJob) { job.Tasks[0].Rules.Duration = s.work })
				s.start()
				s.wantRun(id, "SUCCEEDED, "+c.want)
			})
		})
	}
}

func TestAJobStaysIfItCannotSaveOrHasNoRoomForASpare(t *testing.T) {
	const control = "nothing in the way"
	for name, change := range map[string]func(*store.ManagedJob){
		control:           nil,
		"nowhere to save": func(job *store.ManagedJob) { job.Tasks[0].Rules.CanSave = false },
		"a limit":         func(job *store.ManagedJob) { job.Limits = &store.Limits{GPUs: new(4.0)} },
	} {
		t.Run(name, func(t *testing.T) {
			inAShop(t, 0, func(s *shop) {
				s.cheap.price = 80
				id := s.order(3*time.Hour, change)
				s.start()
				time.Sleep(3 * time.Minute)
				s.do(func() { s.cheap.price = 5 })
				time.Sleep(15 * time.Minute)
				s.wantHeld(id, map[bool]string{true: "[other] of 2, 2 runs", false: "[other] of 1, 1 runs"}[name == control])
			})
		})
	}
}

func TestALimitHoldsThoughTheDeadlineIsInDanger(t *testing.T) {
	inAShop(t, 0, func(s *shop) {
		limited := func(job *store.ManagedJob) { job.OwnerID, job.Limits = "ann", &store.Limits{GPUs: new(4.0)} }
		s.order(5*time.Hour, limited)
		s.start()
		time.Sleep(3 * time.Minute)
		id := s.order(80*time.Minute, limited)
		time.Sleep(time.Minute)
		if danger := s.task(id).Course.Danger; danger != "" {
			t.Errorf("too soon: %s", danger)
		}
		time.Sleep(15 * time.Minute)
		s.wantHeld(id, "[] of 0, 0 runs")
		if state := s.task(id); state.Course.Danger == "" {
			t.Errorf("with 64 minutes left, it is in no danger: %+v", state)
		}
	})
}

func TestAJobThatCanPayForNoMachinesFails(t *testing.T) {
	inAShop(t, 0, func(s *shop) {
		s.hourlyCost, s.markets = 60, nil
		id := s.add(1, 4, func(job *store.ManagedJob) { job.Tasks[0].Rules.Budget, job.Tasks[0].EarlierCost = 100, 96 })
		s.start()
		time.Sleep(time.Minute)
		s.wantHeld(id, "[] of 0, 0 runs")
		if state := s.task(id); state.Status != store.JobFailed || !strings.Contains(state.Details, "budget") {
			t.Errorf("it is %s: %s", state.Status, state.Details)
		}
	})
}

func TestASlowLaunchIsEndedWithinTheBudget(t *testing.T) {
	inAShop(t, 0, func(s *shop) {
		s.markets, s.sure.startup = []*market{s.sure}, 40*time.Minute
		id := s.order(2*time.Hour, func(job *store.ManagedJob) { job.Tasks[0].Rules.Budget = 50 })
		s.start()
		state := s.wantRun(id, "FAILED")
		if _, cost := state.Totals(time.Now()); cost < 40 || cost > 50 || !strings.Contains(state.Details, "budget") {
			t.Errorf("it has cost $%.2f: %s", cost, state.Details)
		}
	})
}

func TestMachinesThatEndedThemselvesAreNotBilledUntilTheControllerReturns(t *testing.T) {
	inAShop(t, 0, func(s *shop) {
		s.markets, s.sure.startup = []*market{s.sure}, 0
		id := s.order(48*time.Hour, nil)
		s.start()
		time.Sleep(time.Minute)
		s.stop()
		time.Sleep(10 * time.Hour)
		s.start()
		state := s.wantRun(id, "SUCCEEDED, on-demand east")
		if _, cost := state.Totals(time.Now()); cost < 116 || cost > 120 {
			t.Errorf("an hour and the idle time at $100 an hour have cost $%.2f", cost)
		}
	})
}

func TestAJobKeepsItsPlaceInAProvidersQueueWhileItHasTime(t *testing.T) {
	inAShop(t, 0, func(s *shop) {
		s.markets, s.work = []*market{s.sure}, 10*time.Minute
		s.queues = []*providerQueue{newQueue("a", -1, after(12*time.Minute))}
		id := s.order(10*time.Hour, nil)
		s.start()
		time.Sleep(11 * time.Minute)
		if state := s.task(id); len(state.Latest().Queues) != 1 || state.Details != "" {
			t.Errorf("it is in the queues %v: %s", state.Latest().Queues, state.Details)
		}
		if state := s.wantRun(id, "SUCCEEDED, owned "); state.Started.Sub(state.Latest().Began) > 13*time.Minute {
			t.Errorf("it has lost its place: %+v", state)
		}
	})
}

func TestACancelDuringAMoveLeavesNoMachines(t *testing.T) {
	inAShop(t, 0, func(s *shop) {
		s.cheap.price = 80
		id := s.order(3*time.Hour, nil)
		s.start()
		time.Sleep(3 * time.Minute)
		s.do(func() { s.cheap.price = 5 })
		for i := 0; i < 60 && s.task(id).Course.Spare == nil; i++ {
			time.Sleep(20 * time.Second)
		}
		if s.task(id).Course.Spare == nil {
			t.Fatal("it does not move")
		}
		if err := s.state.CancelJob(s.life, id, store.Cancellation{}); err != nil {
			t.Fatal(err)
		}
		if state := s.wantRun(id, "CANCELLED, spot west"); state.Course.Spare != nil || state.Course.Overhead == 0 {
			t.Errorf("its course is %+v", state.Course)
		}
	})
}
