package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"sort"
)

// claim is a workspace's attempt to get an option's machines back.
type claim struct {
	workspace string
	option    *Option
}

// guaranteedOption is the first of a job's options that keeps its workspace within its guarantee, or -1.
func (p *pass) guaranteedOption(job *Job) int {
	guaranteed := p.Workspaces[job.Workspace].Guaranteed
	if len(guaranteed) == 0 {
		return -1
	}
	return slices.IndexFunc(job.Options, func(option *Option) bool {
		for name, n := range option.Accelerators {
			if key := (share{job.Workspace, name}); p.passedOver[key] || p.held[key]+p.promised[key]+n > guaranteed[name]+rounding {
				return false
			}
		}
		return len(option.Accelerators) > 0 && !option.SoldOut
	})
}

// passOver keeps the jobs behind one that is beyond its workspace's guarantee from using the guarantee to get past it.
// A job that could not start anyway holds none back.
func (p *pass) passOver(job *Job) {
	guaranteed := p.Workspaces[job.Workspace].Guaranteed
	for _, option := range job.Options {
		for name := range option.Accelerators {
			key := share{job.Workspace, name}
			if guaranteed[name] > 0 && !p.passedOver[key] && p.couldStart(job, option) {
				p.passedOver[key] = true
			}
		}
	}
}

// couldStart reports whether only other jobs' machines keep a job from starting with an option.
func (p *pass) couldStart(job *Job, option *Option) bool {
	if option.SoldOut || p.tooLarge[option] || p.withinLimits(job, option).Cause != 0 {
		return false
	}
	_, fits := p.place(option, func(machine int) Amount { return p.Resources[machine] }, nil)
	p.tooLarge[option] = !fits
	return fits
}

// reclaim preempts as few borrowers as make room for a guaranteed job, or none if all of them would not.
// It returns where the job's nodes will go once the jobs that are leaving have left, or nil.
func (p *pass) reclaim(index int, option *Option) [][]Slot {
	key := claim{p.Waiting[index].Workspace, option}
	if p.unreclaimed[key] {
		return nil
	}
	isOpen := p.machinesOf(option, func(r *room) bool { return !r.contested })
	var leaving []*Holding
	var candidates []int
	for i := range p.Running {
		switch h := &p.holdings[i]; {
		case !slices.ContainsFunc(h.Slots, func(slot Slot) bool { return isOpen[slot.Resource] }):
		case h.Leaving:
			leaving = append(leaving, h)
		case h.Preemptible && h.Workspace != key.workspace:
			candidates = append(candidates, i)
		}
	}
	// The least important go first, and among those the ones that lose the least work.
	slices.SortStableFunc(candidates, func(a, b int) int {
		x, y := &p.holdings[a], &p.holdings[b]
		return cmp.Or(cmp.Compare(x.Priority, y.Priority), y.Began.Compare(x.Began))
	})
	placeWithout := func(victims []int) [][]Slot {
		ended := slices.Clone(leaving)
		for _, victim := range victims {
			ended = append(ended, &p.holdings[victim])
		}
		free := p.freeWithout(ended)
		for machine := range free {
			if !isOpen[machine] {
				free[machine] = Amount{}
			}
		}
		if nodes, ok := p.place(option, func(machine int) Amount { return free[machine] }, nil); ok {
			return nodes
		}
		return nil
	}

	victims, found := p.pickVictims(candidates, func(victims []int) bool { return placeWithout(victims) != nil })
	if !found {
		p.unreclaimed[key] = true
		return nil
	}
	for _, victim := range victims {
		h := &p.holdings[victim]
		h.Leaving = true
		count(p.held, h.Workspace, h.Accelerators, -1)
		p.decision.Preempt = append(p.decision.Preempt, Preemption{Holding: victim, For: index})
	}
	return placeWithout(victims)
}

// pickVictims returns some of the candidates that are enough, of which none is needless, and each of which has borrowed.
func (p *pass) pickVictims(candidates []int, areEnough func([]int) bool) (victims []int, found bool) {
	candidates = slices.DeleteFunc(candidates, func(i int) bool { return !p.haveBorrowed([]int{i}) })
	if !areEnough(candidates) {
		return nil, false
	}
	// A workspace may have more candidates than it has borrowed. The last of a set that takes too many is then passed over.
	for range len(candidates) + 1 {
		n := sort.Search(len(candidates)+1, func(n int) bool { return areEnough(candidates[:n]) })
		if n > len(candidates) {
			break
		}
		victims = slices.Clone(candidates[:n])
		for i := len(victims) - 2; i >= 0; i-- {
			if without := slices.Delete(slices.Clone(victims), i, i+1); areEnough(without) {
				victims = without
			}
		}
		if p.haveBorrowed(victims) {
			return victims, true
		}
		candidates = slices.Delete(candidates, n-1, n)
	}
	return nil, false
}

// haveBorrowed reports whether each of some holdings is of a workspace that is over its guarantee, even once those before it have ended.
func (p *pass) haveBorrowed(victims []int) bool {
	held := maps.Clone(p.held)
	for _, victim := range victims {
		h, isOver := &p.holdings[victim], false
		for name := range h.Accelerators {
			isOver = isOver || held[share{h.Workspace, name}] > p.Workspaces[h.Workspace].Guaranteed[name]+rounding
		}
		if !isOver {
			return false
		}
		count(held, h.Workspace, h.Accelerators, -1)
	}
	return true
}
