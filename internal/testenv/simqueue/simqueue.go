// Package simqueue runs generated jobs through a scheduler in simulated time, and checks the promises of the queue at every step.
package simqueue

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/scheduler"
)

// Accelerator is the one kind of GPU that there is.
const Accelerator = "H100"

// Job is a generated job, with what became of it.
type Job struct {
	User, Workspace string
	Priority        int
	Nodes           int
	GPUs            float64
	Preemptible     bool
	// Lasts is how long it runs. Bound is its max_duration, which is no less, or 0.
	Arrives, Lasts, Bound time.Duration

	Started, Ended time.Duration
	Done           bool
	Preemptions    int

	reserved time.Time
	// promised is the earliest time that its reservation has named.
	promised time.Time
	holding  scheduler.Holding
	ends     time.Duration
}

// World is machines and the rules for them.
type World struct {
	// Machines has the GPUs of each, and Limits the GPUs that some users may hold.
	Machines          []float64
	Limits            map[string]float64
	Users, Workspaces map[string]scheduler.Account
	Grace             time.Duration
	// Submit, if set, is called when a job has ended, and returns more jobs.
	Submit func(ended *Job) []*Job
}

// Result is what a run came to.
type Result struct {
	// GPUHours is by user, and Busy is the part of all the GPUs' time that they come to.
	GPUHours map[string]float64
	Busy     float64
	// Reservations counts the jobs that were promised a time, and Backfills those that started while one ahead had a reservation.
	Reservations, Backfills, Preemptions int
	// Broken lists the promises that were broken.
	Broken []string
}

type run struct {
	World
	Result
	now                        time.Duration
	arriving, waiting, running []*Job
	resources                  []scheduler.Amount
	limitOf                    map[string][]int
	options                    map[[2]float64][]*scheduler.Option
}

func (r *run) at(since time.Duration) time.Time { return time.Unix(1e9, 0).Add(since) }

// Run lets decide schedule the jobs, until all have ended or the time is up.
func (w World) Run(jobs []*Job, until time.Duration, decide func(scheduler.State) scheduler.Decision) Result {
	r := &run{World: w, limitOf: map[string][]int{}, options: map[[2]float64][]*scheduler.Option{}}
	r.GPUHours, r.Users, r.Workspaces = map[string]float64{}, clone(w.Users), clone(w.Workspaces)
	r.arriving = slices.SortedStableFunc(slices.Values(jobs), func(a, b *Job) int { return cmp.Compare(a.Arrives, b.Arrives) })
	var all float64
	for _, gpus := range w.Machines {
		r.resources, all = append(r.resources, scheduler.Amount{scheduler.GPUs: gpus}), all+gpus
	}
	for user, gpus := range w.Limits {
		r.limitOf[user], r.resources = []int{len(r.resources)}, append(r.resources, scheduler.Amount{scheduler.GPUs: gpus})
	}
	for r.now < until && len(r.arriving)+len(r.waiting)+len(r.running) > 0 {
		for len(r.arriving) > 0 && r.arriving[0].Arrives <= r.now {
			r.waiting, r.arriving = append(r.waiting, r.arriving[0]), r.arriving[1:]
		}
		r.apply(decide(r.state()))
		next := min(until, r.now+scheduler.Patience)
		if len(r.arriving) > 0 {
			next = min(next, r.arriving[0].Arrives)
		}
		for _, job := range r.running {
			next = min(next, job.ends)
		}
		r.advance(next)
	}
	for _, hours := range r.GPUHours {
		r.Busy += hours / (all * r.now.Hours())
	}
	return r.Result
}

func clone(accounts map[string]scheduler.Account) map[string]scheduler.Account {
	own := map[string]scheduler.Account{}
	maps.Copy(own, accounts)
	return own
}

func (r *run) breach(format string, args ...any) {
	r.Broken = append(r.Broken, fmt.Sprintf("at %s: ", r.now)+fmt.Sprintf(format, args...))
}

func (j *Job) total() float64 { return j.GPUs * float64(j.Nodes) }

func (r *run) state() scheduler.State {
	s := scheduler.State{Now: r.at(r.now), Resources: r.resources, Users: r.Users, Workspaces: r.Workspaces}
	for _, job := range r.waiting {
		shape := [2]float64{float64(job.Nodes), job.GPUs}
		if r.options[shape] == nil {
			part := scheduler.Part{Nodes: job.Nodes}
			for machine := range r.Machines {
				part.Slots = append(part.Slots, scheduler.Slot{Resource: machine, Takes: scheduler.Amount{scheduler.GPUs: job.GPUs}})
			}
			r.options[shape] = []*scheduler.Option{{
				Parts: []scheduler.Part{part}, Total: scheduler.Amount{scheduler.GPUs: job.total()},
				Accelerators: map[string]float64{Accelerator: job.total()},
			}}
		}
		s.Waiting = append(s.Waiting, scheduler.Job{
			User: job.User, Workspace: job.Workspace, Priority: job.Priority, Reserved: job.reserved, Duration: job.Bound,
			Limits: r.limitOf[job.User], Options: r.options[shape],
		})
	}
	for _, job := range r.running {
		s.Running = append(s.Running, job.holding)
	}
	return s
}

func (r *run) apply(d scheduler.Decision) {
	for _, p := range d.Preempt {
		r.preempt(r.running[p.Holding], r.waiting[p.For])
	}
	if len(d.Verdicts) != len(r.waiting) {
		r.breach("%d verdicts on %d jobs", len(d.Verdicts), len(r.waiting))
	}
	var ahead []*Job
	isReserved := false
	for _, v := range d.Verdicts {
		job := r.waiting[v.Job]
		if v.Starts() {
			r.start(job, v.Plan)
			if isReserved {
				r.Backfills++
			}
		} else {
			r.keepWaiting(job, v, ahead)
			isReserved = isReserved || v.Plan != nil
		}
		ahead = append(ahead, job)
	}
	r.waiting = slices.DeleteFunc(r.waiting, func(job *Job) bool { return job.ends > 0 })
	r.checkCapacity()
}

func (r *run) start(job *Job, plan *scheduler.Plan) {
	if len(plan.Nodes) != 1 || len(plan.Nodes[0]) != job.Nodes {
		r.breach("%+v was started with %v", job, plan.Nodes)
	}
	job.Started, job.ends, job.reserved, job.promised = r.now, r.now+job.Lasts, time.Time{}, time.Time{}
	job.holding = scheduler.Holding{
		User: job.User, Workspace: job.Workspace, Priority: job.Priority, Began: r.at(r.now), Slots: slices.Concat(plan.Nodes...),
		Accelerators: map[string]float64{Accelerator: job.total()}, Preemptible: job.Preemptible,
	}
	if job.Bound > 0 {
		job.holding.End = r.at(r.now + job.Bound)
	}
	for _, limit := range r.limitOf[job.User] {
		job.holding.Slots = append(job.holding.Slots, scheduler.Slot{Resource: limit, Takes: scheduler.Amount{scheduler.GPUs: job.total()}})
	}
	r.running = append(r.running, job)
}

// keepWaiting holds a job's reservation to the time that it named. Only a job that outranks it may void that.
func (r *run) keepWaiting(job *Job, v scheduler.Verdict, ahead []*Job) {
	if job.reserved.IsZero() && v.Plan == nil {
		return
	}
	outranks := func(other *Job) bool {
		return other.Priority > job.Priority || other.Workspace != job.Workspace && len(r.Workspaces[other.Workspace].Guaranteed) > 0
	}
	switch {
	case slices.ContainsFunc(ahead, outranks) || v.Reason.Cause == scheduler.Preempting:
		job.promised = time.Time{}
	case !job.reserved.IsZero() && v.Plan == nil:
		r.breach("%+v lost its reservation: %+v", job, v.Reason)
	case !job.promised.IsZero() && (v.Plan.By.IsZero() || v.Plan.By.After(job.promised) || !r.at(r.now).Before(job.promised)):
		r.breach("%+v was promised %s, and now %s", job, job.promised, v.Plan.By)
	}
	if v.Plan == nil {
		job.reserved, job.promised = time.Time{}, time.Time{}
		return
	}
	job.reserved = cmp.Or(job.reserved, r.at(r.now))
	if v.Plan.By.After(r.at(r.now)) { // jobs that have been preempted count as ending now, though they have their grace
		if job.promised.IsZero() {
			r.Reservations++
		}
		job.promised = v.Plan.By
	}
}

func (r *run) heldBy(workspace string) (gpus float64) {
	for _, job := range r.running {
		if job.Workspace == workspace && !job.holding.Leaving {
			gpus += job.total()
		}
	}
	return gpus
}

func (r *run) preempt(victim, wanting *Job) {
	guarantee := func(job *Job) float64 { return r.Workspaces[job.Workspace].Guaranteed[Accelerator] }
	switch {
	case !victim.Preemptible || victim.holding.Leaving:
		r.breach("%+v must not be preempted", victim)
	case r.heldBy(victim.Workspace) <= guarantee(victim):
		r.breach("%+v was preempted, though its workspace had borrowed nothing", victim)
	case r.heldBy(wanting.Workspace)+wanting.total() > guarantee(wanting):
		r.breach("%+v preempted another job, beyond its workspace's guarantee", wanting)
	}
	r.Preemptions++
	victim.holding.Leaving, victim.ends = true, min(victim.ends, r.now+r.Grace)
}

func (r *run) checkCapacity() {
	free := slices.Clone(r.resources)
	for _, job := range r.running {
		for _, slot := range job.holding.Slots {
			if free[slot.Resource] = free[slot.Resource].Minus(slot.Takes); free[slot.Resource][scheduler.GPUs] < 0 {
				r.breach("resource %d is given out twice", slot.Resource)
			}
		}
	}
}

func (r *run) advance(to time.Duration) {
	hours, fade := (to - r.now).Hours(), scheduler.Fade(to-r.now)
	for _, accounts := range []map[string]scheduler.Account{r.Users, r.Workspaces} {
		for name, account := range accounts {
			account.GPUHours *= fade
			accounts[name] = account
		}
	}
	for _, job := range r.running {
		user, workspace := r.Users[job.User], r.Workspaces[job.Workspace]
		user.GPUHours += hours * job.total()
		workspace.GPUHours += hours * job.total()
		r.Users[job.User], r.Workspaces[job.Workspace] = user, workspace
		r.GPUHours[job.User] += hours * job.total()
	}
	r.now = to
	r.running = slices.DeleteFunc(r.running, func(job *Job) bool {
		if job.ends > to {
			return false
		}
		job.ends = 0
		if to < job.Started+job.Lasts {
			job.Lasts, job.Preemptions = job.Lasts-(to-job.Started), job.Preemptions+1
			at, _ := slices.BinarySearchFunc(r.waiting, job, func(a, b *Job) int { return cmp.Compare(a.Arrives, b.Arrives) })
			r.waiting = slices.Insert(r.waiting, at, job)
			return true
		}
		job.Done, job.Ended = true, to
		if r.Submit != nil {
			r.waiting = append(r.waiting, r.Submit(job)...)
		}
		return true
	})
}
