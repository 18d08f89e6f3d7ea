package scheduler

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// reserve keeps room for a job that cannot start with an option. It returns nil unless the room is on machines.
//
// A job that is over a limit reserves only the limit. Machines would stand idle for one user's sake.
func (p *pass) reserve(index, optionIndex int) *Plan {
	job := &p.Waiting[index]
	option := job.Options[optionIndex]
	if option.SoldOut {
		return nil
	}
	if p.withinLimits(job, option).Cause != 0 {
		p.reserveLimits(index, option)
		return nil
	}
	if p.unreservable[option] {
		return nil
	}
	plan, then := p.earliest(option)
	p.unreservable[option] = true
	if plan == nil {
		return nil
	}
	plan.Option = optionIndex
	until := p.fromNow(plan.By)
	keep := func(slot Slot) {
		room := &p.rooms[slot.Resource]
		if room.reservation == nil {
			room.reservation = &reservation{job: index, until: until, spare: then[slot.Resource]}
		}
		room.reservation.spare = room.reservation.spare.Minus(slot.Takes)
	}
	for _, slot := range slices.Concat(plan.Nodes...) {
		keep(slot)
	}
	isImpatient := plan.By.IsZero() && !job.Reserved.IsZero() && p.Now.Sub(job.Reserved) >= Patience
	for _, part := range option.Parts {
		for _, slot := range part.Slots {
			room := &p.rooms[slot.Resource]
			if isImpatient && !room.contested && room.reservation == nil && p.Resources[slot.Resource].Covers(slot.Takes) {
				keep(slot)
			}
			room.contested = true
		}
	}
	// The machines may have room sooner than they must, and the job's limits must then have room too.
	for _, limit := range job.Limits {
		room := &p.rooms[limit]
		room.reservation = &reservation{job: index, spare: room.available(never).Minus(option.Total)}
	}
	return plan
}

// reserveLimits keeps what an option needs of each of a job's limits, from the time at which that limit has room.
func (p *pass) reserveLimits(index int, option *Option) {
	job := &p.Waiting[index]
	for _, limit := range job.Limits {
		room := &p.rooms[limit]
		if room.reservation != nil || !p.Resources[limit].Covers(option.Total) {
			continue
		}
		kept := &reservation{job: index, spare: room.free}
		for _, h := range p.endingOn(func(resource int) bool { return resource == limit }) {
			if kept.spare.Covers(option.Total) {
				break
			}
			kept.until = p.fromNow(p.endOf(h))
			for _, slot := range h.Slots {
				if slot.Resource == limit {
					kept.spare = kept.spare.Plus(slot.Takes)
				}
			}
		}
		if !kept.spare.Covers(option.Total) { // it waits for a job that has no bound
			kept.until, kept.spare = 0, room.free
		}
		kept.spare = kept.spare.Minus(option.Total)
		room.reservation = kept
	}
}

// earliest finds where and when an option will have room, and what is free on each machine at that time. If that time is
// unknown, it is what is free now. The plan is nil if ending every managed job would not make room.
func (p *pass) earliest(option *Option) (*Plan, []Amount) {
	isOpen := p.openMachines(option)
	ending := p.endingOn(func(resource int) bool { return isOpen[resource] })
	within := func(amounts []Amount) func(int) Amount {
		return func(machine int) Amount {
			if !isOpen[machine] {
				return Amount{}
			}
			return amounts[machine]
		}
	}
	if _, ok := p.place(option, within(p.Resources), nil); !ok {
		return nil, nil
	}
	now := p.freeWithout(nil)
	ended := sort.Search(len(ending)+1, func(n int) bool {
		_, ok := p.place(option, within(p.freeWithout(ending[:n])), nil)
		return ok
	})
	if ended == 0 || ended > len(ending) {
		nodes, ok := p.place(option, within(p.Resources), within(now))
		if !ok { // the parts of a group were packed worse
			nodes, _ = p.place(option, within(p.Resources), nil)
		}
		return &Plan{Nodes: nodes}, now
	}
	by := p.endOf(ending[ended-1])
	then := p.freeWithout(ending[:ended])
	nodes, _ := p.place(option, within(then), nil)
	for ended < len(ending) && p.endOf(ending[ended]).Equal(by) {
		ended++
	}
	return &Plan{Nodes: nodes, By: by}, p.freeWithout(ending[:ended])
}

// openMachines marks the machines of an option for which no job further up the line waits.
func (p *pass) openMachines(option *Option) []bool {
	isOpen := make([]bool, len(p.rooms))
	for _, part := range option.Parts {
		for _, slot := range part.Slots {
			isOpen[slot.Resource] = !p.rooms[slot.Resource].contested
		}
	}
	return isOpen
}

// endingOn lists the holdings on some resources whose end is known, soonest first.
func (p *pass) endingOn(counts func(resource int) bool) (ending []*Holding) {
	for i := range p.holdings {
		h := &p.holdings[i]
		if !p.endOf(h).IsZero() && slices.ContainsFunc(h.Slots, func(slot Slot) bool { return counts(slot.Resource) }) {
			ending = append(ending, h)
		}
	}
	slices.SortStableFunc(ending, func(a, b *Holding) int { return p.endOf(a).Compare(p.endOf(b)) })
	return ending
}

func (p *pass) endOf(h *Holding) time.Time {
	if h.Leaving || !h.End.IsZero() && h.End.Before(p.Now) {
		return p.Now
	}
	return h.End
}

func (p *pass) fromNow(t time.Time) time.Duration { return cmp.Or(t, p.Now).Sub(p.Now) }

// freeWithout is what each resource would have free if some holdings ended.
func (p *pass) freeWithout(ended []*Holding) []Amount {
	free := make([]Amount, len(p.rooms))
	for i := range free {
		free[i] = p.rooms[i].free
	}
	for _, h := range ended {
		for _, slot := range h.Slots {
			free[slot.Resource] = free[slot.Resource].Plus(slot.Takes)
		}
	}
	return free
}
