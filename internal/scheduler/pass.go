package scheduler

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// never is the end of a job that has no bound, as a time from now.
const never = time.Duration(math.MaxInt64)

// pass is the state of one decision, as it goes down the line.
type pass struct {
	State
	decision Decision
	rooms    []room
	// holdings is State.Running, and then the jobs that this pass has started.
	holdings []Holding
	// held is what each workspace has of each accelerator, and promised what its guaranteed jobs further up the line wait for.
	held, promised map[share]float64
	promisedTo     map[share]int
	// passedOver marks the guarantees that no job further down the line may use.
	passedOver map[share]bool
	// Room only shrinks during a pass, so what has failed once is not tried again.
	unplaced                            map[*Option]failure
	unreservable, undrainable, tooLarge map[*Option]bool
	unreclaimed                         map[claim]bool
	drains                              int
}

type share struct{ workspace, accelerator string }

// failure says that an option finds no machines for a job that lasts this long, or longer.
type failure struct {
	lasts  time.Duration
	reason Reason
}

// room is what is left of one resource.
type room struct {
	free Amount
	// contested means that a job further up the line waits for it, so no other may reserve it.
	contested   bool
	reservation *reservation
}

// reservation keeps room for a job.
type reservation struct {
	job int
	// until is when the job will have room, as a time from now. It is 0 if that is unknown.
	until time.Duration
	// spare is what the job will not need, which others may keep for as long as they like.
	spare Amount
}

// available is what a job may take if it lasts that long.
func (r *room) available(lasts time.Duration) Amount {
	free := r.free
	if r.reservation != nil && lasts > r.reservation.until {
		for kind := range free {
			free[kind] = min(free[kind], r.reservation.spare[kind])
		}
	}
	return free
}

func (r *room) take(amount Amount, lasts time.Duration) {
	r.free = r.free.Minus(amount)
	if r.reservation != nil && lasts > r.reservation.until {
		r.reservation.spare = r.reservation.spare.Minus(amount)
	}
}

func newPass(s State) *pass {
	p := &pass{
		State: s, rooms: make([]room, len(s.Resources)), holdings: slices.Clone(s.Running),
		held: map[share]float64{}, promised: map[share]float64{}, promisedTo: map[share]int{}, passedOver: map[share]bool{},
		unplaced: map[*Option]failure{}, unreclaimed: map[claim]bool{},
		unreservable: map[*Option]bool{}, undrainable: map[*Option]bool{}, tooLarge: map[*Option]bool{},
	}
	p.decision.Verdicts = make([]Verdict, 0, len(s.Waiting))
	for i, capacity := range s.Resources {
		p.rooms[i].free = capacity
	}
	for _, h := range s.Running {
		for _, slot := range h.Slots {
			p.rooms[slot.Resource].take(slot.Takes, never)
		}
		if !h.Leaving {
			count(p.held, h.Workspace, h.Accelerators, 1)
		}
	}
	return p
}

func count(counts map[share]float64, workspace string, accelerators map[string]float64, sign float64) {
	for name, n := range accelerators {
		counts[share{workspace, name}] += sign * n
	}
}

func (j *Job) lasts() time.Duration {
	return cmp.Or(j.Duration, never)
}

// consider starts a job with the first of its options that has room, or else says why it waits.
func (p *pass) consider(index int) {
	job := &p.Waiting[index]
	verdict := Verdict{Job: index, Reason: Reason{Cause: NoRoom}}
	for i, option := range job.Options {
		nodes, reason := p.fit(job, option)
		if reason.Cause == 0 {
			p.take(job, option, nodes, job.Duration)
			count(p.held, job.Workspace, option.Accelerators, 1)
			p.decision.Verdicts = append(p.decision.Verdicts, Verdict{Job: index, Plan: &Plan{Option: i, Nodes: nodes}})
			return
		} else if i == 0 {
			verdict.Reason = reason
		}
	}
	if i := p.guaranteedOption(job); i >= 0 && p.withinLimits(job, job.Options[i]).Cause == 0 {
		option := job.Options[i]
		if nodes := p.reclaim(index, option); nodes != nil {
			p.take(job, option, nodes, 0) // the room is the job's from now on
			verdict.Reason, verdict.Plan = Reason{Cause: Preempting, Option: option}, &Plan{Option: i, Nodes: nodes}
		} else {
			verdict.Plan = p.reserve(index, i)
		}
		for name, n := range option.Accelerators {
			if verdict.Plan != nil {
				key := share{job.Workspace, name}
				p.promised[key], p.promisedTo[key] = p.promised[key]+n, index
			}
		}
	}
	for i := 0; i < len(job.Options) && verdict.Plan == nil; i++ {
		verdict.Plan = p.reserve(index, i)
	}
	if verdict.Plan == nil && len(job.Options) > 0 {
		p.drain(index, job.Options[0])
	}
	p.decision.Verdicts = append(p.decision.Verdicts, verdict)
}

// fit finds machines for an option now. The reason is zero if it does.
func (p *pass) fit(job *Job, option *Option) ([][]Slot, Reason) {
	if option.SoldOut {
		return nil, Reason{Cause: SoldOut, Option: option}
	} else if reason := p.withinLimits(job, option); reason.Cause != 0 {
		return nil, reason
	}
	lasts := job.lasts()
	if known, failed := p.unplaced[option]; failed && lasts >= known.lasts {
		return nil, known.reason
	}
	nodes, ok := p.place(option, func(machine int) Amount { return p.rooms[machine].available(lasts) }, nil)
	if ok {
		return nodes, Reason{}
	}
	reason := p.explain(option)
	if reason.Cause != Reserved { // no job is short enough
		lasts = 0
	}
	p.unplaced[option] = failure{lasts, reason}
	return nil, reason
}

// withinLimits also keeps a job from using up the guarantee on which a job further up the line relies.
func (p *pass) withinLimits(job *Job, option *Option) Reason {
	for _, limit := range job.Limits {
		room := &p.rooms[limit]
		if kind, lacks := room.free.Lacks(option.Total); lacks {
			return Reason{Cause: OverLimit, Option: option, Limit: limit, Kind: kind, Free: max(0, room.free[kind])}
		} else if !room.available(job.lasts()).Covers(option.Total) {
			return Reason{Cause: Reserved, Option: option, Behind: room.reservation.job}
		}
	}
	for name, n := range option.Accelerators {
		key := share{job.Workspace, name}
		if p.promised[key] > 0 && p.held[key]+p.promised[key]+n > p.Workspaces[job.Workspace].Guaranteed[name]+rounding {
			return Reason{Cause: Reserved, Option: option, Behind: p.promisedTo[key]}
		}
	}
	return Reason{}
}

// take gives a job room for a time, or with 0 for good.
func (p *pass) take(job *Job, option *Option, nodes [][]Slot, duration time.Duration) {
	h := Holding{Workspace: job.Workspace, Slots: slices.Concat(nodes...)}
	if duration > 0 {
		h.End = p.Now.Add(duration)
	}
	for _, limit := range job.Limits {
		h.Slots = append(h.Slots, Slot{limit, option.Total})
	}
	for _, slot := range h.Slots {
		p.rooms[slot.Resource].take(slot.Takes, cmp.Or(duration, never))
	}
	if len(h.Slots) > 0 {
		p.holdings = append(p.holdings, h)
	}
}

// explain says why an option finds no machines.
func (p *pass) explain(option *Option) Reason {
	free := func(machine int) Amount { return p.rooms[machine].free }
	nodes, ok := p.place(option, free, nil)
	for _, slot := range slices.Concat(nodes...) {
		if kept := p.rooms[slot.Resource].reservation; ok && kept != nil {
			return Reason{Cause: Reserved, Option: option, Behind: kept.job}
		}
	}
	reason := Reason{Cause: NoRoom, Option: option}
	reason.Part = max(0, slices.IndexFunc(nodes, func(slots []Slot) bool { return slots == nil }))
	part := option.Parts[reason.Part]

	// What is short is the first kind of which the machines that have enough of the earlier kinds have too little.
	slots := slices.Clone(part.Slots)
	for kind := range numKinds {
		var fitting, most, all float64
		slots = slices.DeleteFunc(slots, func(slot Slot) bool {
			has, wants := max(0, free(slot.Resource)[kind]), slot.Takes[kind]
			most, all = max(most, has), all+has
			if wants == 0 {
				fitting = math.Inf(1)
				return false
			}
			fitting += math.Floor(has/wants + rounding)
			return has+rounding < wants
		})
		reason.Kind, reason.Free = kind, most
		if part.Nodes > 1 || len(option.Parts) > 1 {
			reason.Free = all
		}
		if fitting < float64(part.Nodes) {
			return reason
		}
	}
	return Reason{Cause: Scattered, Option: option}
}
