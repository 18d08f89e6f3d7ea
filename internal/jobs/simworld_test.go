package jobs_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/scheduler"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv/sim"
	"github.com/aloft-run/aloft/internal/wire"
)

// world is the truth of one schedule: its machines, and all that has run on them.
type world struct {
	// schedule is nil in a test that brings its own faults.
	schedule *sim.Schedule
	// db has the jobs. state is the real store, if the world has one. Without it, there are no bad nodes and no line is kept.
	db    database
	state *store.Store
	// isShort divides the times of scripts and faults by four, which spares the controller most of its idle polling.
	isShort bool
	// blind drops the store's check of epochs.
	blind bool

	mu     sync.Mutex
	random *rand.Rand
	calm   bool
	// overlapped means that two controllers have been alive at once.
	overlapped bool
	// quietFrom is when the last controller that was suspended is gone.
	quietFrom time.Time
	// hostGPUs is the size of the one host that jobs outside the pool share. If it is 0, nobody knows what is free.
	hostGPUs float64
	// queues are those of a provider, in which jobs wait beside their wait for the host or the cloud.
	queues []*providerQueue
	// markets are for jobs with deadlines. work, if set, is how long a task takes over all its attempts.
	markets []*market
	work    time.Duration
	// hourlyCost is what the cloud's machines cost.
	hourlyCost float64
	// sizes has the GPUs that the tasks of each submission ask for, if not 1.
	sizes map[string]float64
	rules config.Config
	// listErr is what listing the host fails with.
	listErr error
	// listTakes is how long listing the host takes, if not a moment.
	listTakes time.Duration
	// refusesSave, if set, picks the writes that fail.
	refusesSave func(*store.ManagedJob) bool
	// lasts is how long each script runs, if not up to a minute.
	lasts time.Duration
	// finds, if set, gives the cause of which an attempt fails, or "" if it succeeds.
	finds    func(jobs.AttemptSpec) wire.Cause
	machines []*machine
	runs     []*execution
	// epochs holds, by machine and series, the lowest that an agent still takes.
	epochs             map[string]int
	broken             []string
	preemptions, moves int
	changed            wake.Signal
}

type taskID struct{ job, task int }

// machine is a cluster. One that is lost stays on the provider's books until it is removed.
type machine struct {
	id     string
	owner  taskID
	worker bool
	nodes  int
	// gpus is what it takes of the world's one host.
	gpus float64
	// market is set if it was bought from one.
	market *market
	// queue is set if it comes from one. It has a place there, for another controller too, once isQueued.
	queue         *providerQueue
	isQueued      bool
	starts        time.Time
	lost, removed bool
	holds         int
	primaries     []string
	cutUntil      time.Time
	outcome       *wire.Outcome
}

func (m *machine) alive() bool { return !m.lost && !m.removed }

// execution is one start of a task's script.
type execution struct {
	wire.Job
	task    taskID
	attempt wire.Attempt
	on      *machine
}

func (e *execution) log() string {
	text := fmt.Sprintf("begin %d\n", e.attempt.Epoch)
	if e.Status.Ended() && !e.Disrupted {
		text += fmt.Sprintf("end %d\n", e.attempt.Epoch)
	}
	return text
}

func (w *world) do(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	w.changed.Broadcast()
}

func (w *world) intN(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(n)
}

// upTo is never zero, which keeps the goroutines of a schedule from acting at the same instant.
func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(1 + w.intN(int(d))) }

func (w *world) scaled(d time.Duration) time.Duration {
	if w.isShort {
		return d / 4
	}
	return d
}

// strikes is true once in so many times, until the faults stop.
func (w *world) strikes(odds int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.calm && w.random.IntN(odds) == 0
}

func (w *world) breach(format string, args ...any) {
	w.broken = append(w.broken, fmt.Sprintf(format, args...))
}

func (w *world) await(ctx context.Context, done func() bool) error {
	for {
		w.mu.Lock()
		changed, ok := w.changed.Next(), done()
		w.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (w *world) addMachine(m *machine) *machine {
	m.id = fmt.Sprint("machine-", len(w.machines))
	w.machines = append(w.machines, m)
	return m
}

func (m *machine) placement() store.Placement {
	return store.Placement{
		Cluster: m.id, ClusterID: m.id, IPs: slices.Repeat([]string{m.id}, m.nodes), Since: time.Now(),
		GPUs: m.gpus, Accelerator: "H100",
	}
}

func (w *world) machineOf(o jobs.AttemptSpec) *machine {
	return w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return m.id == o.Attempt.Placement.ClusterID })]
}

func (w *world) runningOn(m *machine) (running []*execution) {
	for _, e := range w.runs {
		if e.on == m && !e.Status.Ended() {
			running = append(running, e)
		}
	}
	return running
}

// preempt takes a machine away, which has reported the outcome of a job that had ended. A pool replaces its worker.
func (w *world) preempt(m *machine) {
	for _, e := range w.runs {
		if e.on == m && e.Status.Ended() && !m.worker && m.outcome == nil {
			m.outcome = &wire.Outcome{Attempt: e.attempt, Job: e.Job, Log: []byte(e.log())}
		}
	}
	for _, e := range w.runningOn(m) {
		e.Status, e.Disrupted, e.Ended = wire.FailedDriver, true, time.Now()
	}
	m.lost = true
	if m.worker {
		w.addMachine(&machine{worker: true, nodes: 1})
	}
}

// start runs a script, which ends by itself. Its machine later releases itself, if nobody has come.
func (w *world) start(ctx context.Context, o jobs.AttemptSpec, on *machine) *execution {
	e := &execution{
		Job: wire.Job{ID: len(w.runs) + 1, Status: wire.Running, Started: time.Now()}, task: taskID{o.Job.ID, o.Task}, attempt: o.ID(), on: on,
	}
	for _, other := range w.runs {
		switch {
		case other.task == e.task && !other.Status.Ended():
			w.breach("%v was started while another attempt was running", e.task)
		case other.task == e.task && other.Status == wire.Succeeded && (!other.on.worker || other.on.alive()):
			w.breach("%v was run again after it had succeeded", e.task)
		case other.on == on && !other.Status.Ended() && !w.overlapped: // the worker's own queue then keeps GPUs apart
			w.breach("%v was put on a machine that was in use", e.task)
		}
	}
	if earlier := (taskID{o.Job.ID, o.Task - 1}); o.Task > 0 && !o.Job.Group && !w.hasSucceeded(earlier) {
		w.breach("%v was started before %v had succeeded", e.task, earlier)
	}
	w.runs = append(w.runs, e)
	lasts, code := cmp.Or(w.lasts, time.Duration(1+w.random.IntN(int(w.scaled(time.Minute))))), []int{0, 0, 0, 1, freeCode}[w.random.IntN(5)]
	lasts = cmp.Or(w.workLeft(e.task), lasts)
	var cause wire.Cause
	if w.finds != nil {
		cause = w.finds(o)
		code = min(1, len(cause))
	} else if !w.calm && code == 0 && o.Attempt.Number <= 2 { // which is within every allowance
		if cause = []wire.Cause{"", "", "", wire.BadGPU, wire.ReportedBadGPU}[w.random.IntN(5)]; cause != "" {
			code = faultCode
		}
	}
	go func() {
		if wake.After(ctx, lasts) != nil {
			return
		}
		w.do(func() {
			if !e.Status.Ended() {
				e.Status, e.Ended = wire.Succeeded, time.Now()
				if code != 0 {
					e.Status, e.Codes = wire.Failed, []int{code}
				}
				e.Usage = &wire.Usage{PeakMemoryMiB: wire.Gauge(100 / o.Attempt.Number), GPUUse: wire.Mean{Sum: 50, Weight: 1}}
				if cause != "" {
					e.Finding = &wire.Finding{Cause: cause}
				}
			}
		})
		if !on.worker && wake.After(ctx, w.scaled(20*time.Second)) == nil {
			w.do(func() { w.preempt(on) })
		}
	}()
	return e
}

func (w *world) hasSucceeded(task taskID) bool {
	return slices.ContainsFunc(w.runs, func(e *execution) bool { return e.task == task && e.Status == wire.Succeeded })
}

const (
	freeCode      = 7
	faultCode     = 9
	longestFreeze = 90 * time.Second
)

var (
	errFault = errors.New("an injected fault")
	errDead  = errors.New("the process is dead")
)

// controller makes one that sees the world through a process.
func (p *process) controller(realm string) *jobs.Controller {
	settings := func() *config.Config {
		if p.schedule != nil { // no schedule changes them, and the copies would be a tenth of its garbage
			return &p.rules
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		return new(p.rules)
	}
	return &jobs.Controller{Records: records{p}, Infra: infra{p}, Config: settings, ServerOwner: realm, Signals: &jobs.Signals{}}
}

// process is one controller's view of the store and the infrastructure. At every
// call it may die, be suspended, or get an error, before or after the call has had its effect.
type process struct {
	*world
	// life outlasts the controller, as the machines do.
	life context.Context //nolint:containedctx // the schedule's own
	die  context.CancelFunc
	// replace starts another controller, as when this one's lease has lapsed.
	replace     func()
	dead        bool
	frozenUntil time.Time
}

func (p *process) hazard() error {
	time.Sleep(p.upTo(20 * time.Millisecond))
	if p.strikes(75) {
		[]func(){p.kill, p.freeze}[p.intN(2)]()
	}
	p.mu.Lock()
	frozenUntil := p.frozenUntil
	p.mu.Unlock()
	time.Sleep(time.Until(frozenUntil))
	p.mu.Lock()
	dead := p.dead
	p.mu.Unlock()
	if dead {
		return errDead
	} else if p.strikes(60) {
		return errFault
	}
	return nil
}

func (p *process) kill() {
	p.schedule.Note("kill")
	p.do(func() { p.dead = true })
	p.die()
	p.replace()
}

// freeze suspends the process. It then works on beside its successor, until it notices that its lease is gone.
func (p *process) freeze() {
	pause := p.upTo(p.scaled(longestFreeze))
	gone := time.Now().Add(pause + p.upTo(3*time.Second))
	p.do(func() {
		p.frozenUntil, p.overlapped = time.Now().Add(pause), true
		if gone.After(p.quietFrom) {
			p.quietFrom = gone
		}
	})
	p.schedule.Note("freeze", pause)
	time.AfterFunc(time.Until(gone), p.die)
	p.replace()
}

func call[T any](p *process, effect func(ctx context.Context) (T, error)) (none T, err error) {
	if err := p.hazard(); err != nil {
		return none, err
	}
	result, err := effect(p.life)
	if p.schedule.IsTraced() {
		p.schedule.Note(callName(), result, err)
	}
	if err := p.hazard(); err != nil {
		return none, err
	}
	return result, err
}

// callName is the method of the world that the controller has called.
func callName() (name string) {
	for depth := 2; ; depth++ {
		pc, file, _, _ := runtime.Caller(depth)
		if !strings.HasSuffix(file, "_test.go") {
			return name
		}
		_, name, _ = strings.Cut(runtime.FuncForPC(pc).Name(), "jobs_test.")
	}
}

func act(p *process, effect func(ctx context.Context) error) error {
	_, err := call(p, func(ctx context.Context) (struct{}, error) { return struct{}{}, effect(ctx) })
	return err
}

// records is jobs.Records on the world's database.
type records struct{ *process }

func (r records) OpenJobs(_ context.Context, realm string) ([]store.OpenJob, error) {
	return call(r.process, func(ctx context.Context) ([]store.OpenJob, error) { return r.db.OpenJobs(ctx, realm) })
}

func (r records) ClaimJob(_ context.Context, id int) (*store.ManagedJob, error) {
	return call(r.process, func(ctx context.Context) (*store.ManagedJob, error) { return r.db.ClaimJob(ctx, id) })
}

func (r records) SaveJob(_ context.Context, j *store.ManagedJob, epoch int) error {
	return act(r.process, func(ctx context.Context) error {
		before, err := r.db.Job(ctx, j.ID)
		switch {
		case err != nil:
			return err
		case r.refusesSave != nil && r.refusesSave(j):
			return errFault
		case r.blind:
			epoch = before.Epoch
		}
		if err := r.db.SaveJob(ctx, j, epoch); err != nil {
			return err
		}
		r.schedule.Note("saved", j)
		r.do(func() { r.checkPreemptions(before, j) })
		for i, was := range before.Tasks {
			if now := j.Tasks[i].Status; was.Status.Ended() && now != was.Status {
				r.do(func() { r.breach("%v went from %s to %s", taskID{j.ID, i}, was.Status, now) })
			}
		}
		return nil
	})
}

// CheckJob is made under a cluster's lease, so nothing comes between it and what it guards.
func (r records) CheckJob(_ context.Context, id, epoch int) error {
	if r.blind {
		return nil
	}
	return r.db.CheckJob(r.life, id, epoch)
}

func (r records) AppendLog(_ context.Context, id store.LogID, chunk store.Chunk) error {
	return act(r.process, func(ctx context.Context) error { return r.db.AppendLog(ctx, id, chunk) })
}

func (r records) LogSize(_ context.Context, id store.LogID) (int64, error) {
	return call(r.process, func(ctx context.Context) (int64, error) { return r.db.LogSize(ctx, id) })
}

func (r records) TrimLog(_ context.Context, id store.LogID, offset int64) error {
	if r.state == nil {
		return nil
	}
	return r.state.TrimLog(r.life, id, offset)
}

func (r records) AddJobEvent(_ context.Context, job int, text string) error {
	r.schedule.Note("event", job, text)
	return nil
}

func (r records) Clusters(context.Context) ([]*store.Cluster, error)             { return nil, nil }
func (r records) RecentUsages(context.Context, time.Time) ([]store.Usage, error) { return nil, nil }

func (r records) BadNodes(context.Context) (store.BadNodes, error) {
	if r.state == nil {
		return nil, nil
	}
	return r.state.BadNodes(r.life)
}

func (r records) ClearBadNode(_ context.Context, report store.BadNode) error {
	return r.state.ClearBadNode(r.life, report)
}

func (r records) SaveJobLine(_ context.Context, realm string, line store.JobLine) error {
	r.schedule.Note("line", line)
	if r.state == nil {
		return nil
	}
	return r.state.SaveJobLine(r.life, realm, line)
}

// infra is jobs.Infra.
type infra struct{ *process }

// machinesOf lists the machines that a call is about.
func (w *world) machinesOf(o jobs.AttemptSpec) []*machine {
	return slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool {
		return m.owner != taskID{o.Job.ID, o.Task} || m.removed || slices.Contains(o.Spare, m.id) || o.Cluster != "" && m.id != o.Cluster
	})
}

func (i infra) removeLocked(o jobs.AttemptSpec) {
	task := taskID{o.Job.ID, o.Task}
	for _, m := range i.machinesOf(o) {
		for _, e := range i.runningOn(m) {
			e.Status = wire.Cancelled
			if job, _ := i.db.Job(i.life, task.job); job.Cancel == nil && !job.Tasks[task.task].Rules.Auxiliary {
				i.breach("%v was killed while it was healthy", task)
			}
		}
		m.removed = true
	}
}

func (i infra) TakeUp(ctx context.Context, o jobs.AttemptSpec, events event.Sink) (kept []jobs.Leftover, _ error) {
	i.do(func() {
		for _, m := range i.machinesOf(o) {
			if m.queue != nil {
				left := jobs.Leftover{Cluster: m.id, Part: m.queue.part(o, m.gpus), Queue: &m.queue.Queue, HasPlace: m.isQueued}
				kept, o.Spare = append(kept, left), append(o.Spare, m.id)
			}
		}
	})
	return kept, mayPass(i.Remove(ctx, o, events))
}

func mayPass(err error) error {
	if errors.Is(err, errFault) {
		return &jobs.NoCapacityError{Err: err}
	}
	return err
}

func (w *world) sizeOf(job *store.ManagedJob) float64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return cmp.Or(w.sizes[job.Submission], 1)
}

func (w *world) usedOfHost() (used map[string]provider.Size, all float64) {
	used = map[string]provider.Size{}
	for _, m := range w.machines {
		if m.alive() && !m.worker && m.queue == nil && m.market == nil {
			used[m.id], all = provider.Size{GPUs: m.gpus}, all+m.gpus
		}
	}
	return used, all
}

func (i infra) Ways(_ context.Context, o jobs.AttemptSpec, where jobs.PlaceRules) ([]jobs.Way, *jobs.Admitted, error) {
	gpus := i.sizeOf(o.Job)
	way := jobs.Way{Key: fmt.Sprint(gpus), Providers: []string{""}, Infra: "the cloud"}
	takes := func(provider.Machine) (scheduler.Amount, bool) { return scheduler.Amount{scheduler.GPUs: gpus}, true }
	if i.hostGPUs > 0 {
		way.Site = &jobs.Site{Key: "host", List: func(context.Context) ([]provider.Machine, error) {
			time.Sleep(cmp.Or(i.listTakes, i.upTo(20*time.Millisecond)))
			host := provider.Machine{Name: "host", Size: provider.Size{GPUs: i.hostGPUs}}
			var err error
			i.do(func() {
				host.Used, _ = i.usedOfHost()
				err = i.listErr
			})
			return []provider.Machine{host}, err
		}}
	}
	for index := o.Task; index == o.Task || o.Job.Group && where.Within == nil && index < len(o.Job.Tasks); index++ {
		part := jobs.Part{Task: index, Nodes: 1, Accelerator: task.Accelerator{Name: "H100", Count: gpus}, HourlyCost: i.hourlyCost, Takes: takes}
		way.Parts = append(way.Parts, part)
	}
	ways := append(i.queuedWays(o, gpus), way)
	if o.Job.Tasks[o.Task].Rules.HasDeadline() {
		ways = i.withMarkets(o, ways, gpus)
	}
	return ways, nil, mayPass(i.hazard())
}

func (i infra) Provision(ctx context.Context, o jobs.AttemptSpec, where jobs.PlaceRules, events event.Sink) (jobs.Provisioned, error) {
	if queue := i.queueFor(where); queue != nil {
		return i.provisionFrom(ctx, queue, o, events)
	} else if market := i.marketFor(where); market != nil {
		return i.buyFrom(ctx, market, o)
	}
	gpus := i.sizeOf(o.Job)
	var own *machine
	made, err := call(i.process, func(context.Context) (made jobs.Provisioned, err error) {
		if i.strikes(6) {
			return made, errFault
		} else if err := o.Fence(ctx); err != nil {
			return made, err
		}
		i.do(func() {
			i.removeLocked(o)
			if _, used := i.usedOfHost(); i.hostGPUs > 0 && used+gpus > i.hostGPUs {
				i.checkOverbooking(o)
				return
			}
			own = i.addMachine(&machine{owner: taskID{o.Job.ID, o.Task}, nodes: 1 + i.random.IntN(2), gpus: gpus})
			made.Placement = own.placement()
		})
		if own == nil {
			return made, errFault
		}
		o.Named(own.id)
		return made, wake.After(ctx, i.upTo(i.scaled(10*time.Second)))
	})
	return made, mayPass(err)
}

func (i infra) Remove(ctx context.Context, o jobs.AttemptSpec, _ event.Sink) error {
	return act(i.process, func(context.Context) (err error) {
		if err := o.Fence(ctx); err != nil {
			return err
		}
		i.do(func() {
			if slices.ContainsFunc(i.machinesOf(o), func(m *machine) bool { return m.queue != nil && m.queue.isSilent }) {
				err = errFault
			} else {
				i.removeLocked(o)
			}
		})
		return err
	})
}

func (i infra) Workers(context.Context, string) ([]jobs.Worker, error) {
	return call(i.process, func(context.Context) (workers []jobs.Worker, _ error) {
		i.do(func() {
			for _, m := range i.machines {
				if m.worker && m.alive() {
					workers = append(workers, jobs.Worker{Placement: m.placement()})
				}
			}
		})
		return workers, nil
	})
}

func (i infra) IsReady(ctx context.Context, pool, cluster string) (bool, error) {
	workers, err := i.Workers(ctx, pool)
	return slices.ContainsFunc(workers, func(w jobs.Worker) bool { return w.ClusterID == cluster }), err
}

func (infra) Needs(context.Context, jobs.AttemptSpec) (jobs.Fit, error) {
	return func(jobs.Worker) (store.WorkerFraction, bool) { return store.WorkerFraction{CPUs: 1}, true }, nil
}

func (i infra) lossLocked(o jobs.AttemptSpec) *provider.Loss {
	if m := i.machineOf(o); !m.alive() {
		return &provider.Loss{Cause: "it was preempted", HeadGone: m.nodes == 1, Outcome: m.outcome}
	}
	return nil
}

func (i infra) FindLoss(_ context.Context, o jobs.AttemptSpec) (*provider.Loss, error) {
	return call(i.process, func(context.Context) (loss *provider.Loss, _ error) {
		i.do(func() { loss = i.lossLocked(o) })
		return loss, nil
	})
}

func (i infra) AwaitLoss(ctx context.Context, o jobs.AttemptSpec) (*provider.Loss, error) {
	return call(i.process, func(context.Context) (loss *provider.Loss, err error) {
		err = i.await(ctx, func() bool { loss = i.lossLocked(o); return loss != nil })
		return loss, err
	})
}

// MarkBadNode blames the world's one host, if the test has said what each script finds.
func (i infra) MarkBadNode(_ context.Context, o jobs.AttemptSpec, found wire.Finding) (string, error) {
	return call(i.process, func(ctx context.Context) (string, error) {
		if i.finds == nil {
			return "", nil
		}
		report := cluster.ReportOf(&store.Cluster{OwnerID: o.Job.OwnerID}, found, o.Job.ID)
		report.Site, report.Machine = "host", "host"
		return report.Machine, i.state.AddBadNode(ctx, report)
	})
}

func (infra) Notify(context.Context, jobs.AttemptSpec, store.JobStatus) error     { return nil }
func (infra) DropBuckets(context.Context, jobs.AttemptSpec, []string, event.Sink) {}
func (infra) Forget(context.Context, string) error                                { return nil }

func (i infra) Dial(_ context.Context, o jobs.AttemptSpec) (jobs.Head, error) {
	h := head{i.process, o}
	return h, h.reach(func(*machine) error { return nil })
}

// head is jobs.Head, with the rules of the agent's queue.
type head struct {
	*process
	order jobs.AttemptSpec
}

func reachable(m *machine) bool { return m.alive() && !time.Now().Before(m.cutUntil) }

func (h head) reach(effect func(*machine) error) error {
	return act(h.process, func(context.Context) (err error) {
		h.do(func() {
			if m := h.machineOf(h.order); reachable(m) {
				err = effect(m)
			} else {
				err = wire.ErrInterrupted
			}
		})
		return err
	})
}

func (h head) supersede(m *machine) {
	a := h.order.ID()
	h.epochs[m.id+a.Series] = max(h.epochs[m.id+a.Series], a.Epoch+1)
	for _, e := range h.runningOn(m) {
		if e.attempt.Series == a.Series && e.attempt.Epoch <= a.Epoch {
			e.Status, e.Ended = wire.Cancelled, time.Now()
		}
	}
}

func (h head) Submit(context.Context) (id int, err error) {
	err = h.reach(func(m *machine) error {
		a := h.order.ID()
		if at := slices.IndexFunc(h.runs, func(e *execution) bool { return e.on == m && e.attempt == a }); at >= 0 {
			id = h.runs[at].ID
		} else if a.Epoch < h.epochs[m.id+a.Series] {
			return wire.Errorf(wire.Superseded, "superseded")
		} else {
			h.supersede(m)
			id = h.start(h.life, h.order, m).ID
		}
		return nil
	})
	return id, err
}

func (h head) Revoke(context.Context) error {
	return h.reach(func(m *machine) error { h.supersede(m); return nil })
}

func (h head) ReadLog(ctx context.Context, req wire.ReadLogRequest, w io.Writer) (job wire.Job, err error) {
	for {
		var text string
		if err := h.reach(func(*machine) error { job, text = h.runs[req.ID-1].Job, h.runs[req.ID-1].log(); return nil }); err != nil {
			return job, err
		}
		n, err := io.Copy(w, strings.NewReader(text[min(req.Offset, int64(len(text))):]))
		req.Offset += n
		if err != nil || job.Status.Ended() || !req.Follow {
			return job, err
		}
		if err := h.await(ctx, func() bool { e := h.runs[req.ID-1]; return e.Status.Ended() || !reachable(e.on) }); err != nil {
			return job, err
		}
	}
}

func (h head) Hold(ctx context.Context, held func()) error {
	var on *machine
	defer h.do(func() {
		if on != nil {
			on.holds--
		}
	})
	if err := h.reach(func(m *machine) error { on, m.holds = m, m.holds+1; return nil }); err != nil {
		return err
	}
	held()
	return cmp.Or(h.await(ctx, func() bool { return !reachable(on) }), wire.ErrInterrupted)
}

func (h head) WatchPrimaries(_ context.Context, ips []string) error {
	return h.reach(func(m *machine) error { m.primaries = ips; return nil })
}

func (h head) SetHosts(context.Context, []wire.Host) (string, error) {
	return "", h.reach(func(*machine) error { return nil })
}

func (head) Heard() time.Time { return time.Now() }
func (head) Close()           {}
