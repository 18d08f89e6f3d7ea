package scheduler

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// maxDrains bounds the jobs for which machines are drained in one pass.
const maxDrains = 64

// reserve keeps room for a job that cannot start with an option. It returns a plan only if the job is first in line for its machines.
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
	p.unreservable[option] = true
	isOpen := p.machinesOf(option, func(r *room) bool { return !r.contested && r.reservation == nil })
	plan, then := p.earliest(option, isOpen)
	if plan == nil {
		return nil
	}
	plan.Option = optionIndex
	p.keep(index, slices.Concat(plan.Nodes...), plan.By, then)
	isImpatient := plan.By.IsZero() && !job.Reserved.IsZero() && p.Now.Sub(job.Reserved) >= Patience
	for _, part := range option.Parts {
		for _, slot := range part.Slots {
			room := &p.rooms[slot.Resource]
			if isImpatient && isOpen[slot.Resource] && room.reservation == nil && p.Resources[slot.Resource].Covers(slot.Takes) {
				p.keep(index, []Slot{slot}, plan.By, then)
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

// drain keeps room for a job that is not first in line, on machines that are kept for no other. That promises the job nothing, as it
// is worked out afresh in each pass. Without it, small jobs at the end of the line would refill each machine before a large one fitted.
func (p *pass) drain(index int, option *Option) {
	if p.drains == maxDrains || p.undrainable[option] || option.SoldOut || p.withinLimits(&p.Waiting[index], option).Cause != 0 {
		return
	}
	plan, then := p.earliest(option, p.machinesOf(option, func(r *room) bool { return r.reservation == nil }))
	if plan == nil {
		p.undrainable[option] = true
		return
	}
	p.keep(index, slices.Concat(plan.Nodes...), plan.By, then)
	p.drains++
}

// keep reserves some slots from a time, at which then is free.
func (p *pass) keep(index int, slots []Slot, from time.Time, then []Amount) {
	for _, slot := range slots {
		room := &p.rooms[slot.Resource]
		if room.reservation == nil {
			room.reservation = &reservation{job: index, until: p.fromNow(from), spare: then[slot.Resource]}
		}
		room.reservation.spare = room.reservation.spare.Minus(slot.Takes)
	}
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
func (p *pass) earliest(option *Option, isOpen []bool) (*Plan, []Amount) {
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
	now, ending := p.freeWithout(nil), p.endingOn(func(resource int) bool { return isOpen[resource] })
	ended := sort.Search(len(ending)+1, func(n int) bool {
		_, ok := p.place(option, within(p.freeWithout(ending[:n])), nil)
		return ok
	})
	if ended == 0 || ended > len(ending) {
		missing := func(slot Slot) float64 { return now[slot.Resource].shortfall(slot.Takes) }
		nodes, ok := p.place(option, within(p.Resources), missing)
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

// machinesOf marks the machines of an option that pass a test.
func (p *pass) machinesOf(option *Option, test func(*room) bool) []bool {
	isOpen := make([]bool, len(p.rooms))
	for _, part := range option.Parts {
		for _, slot := range part.Slots {
			isOpen[slot.Resource] = test(&p.rooms[slot.Resource])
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
