// Package scheduler decides which waiting jobs start, and where. Decide is a pure function, so tests and
// simulations drive the very code that the controller of managed jobs does.
package scheduler

import "time"

// Patience is how long a reservation whose start is unknown holds only the machines that are closest to having room.
// After that it holds every machine that could take the job, as the jobs on the first ones may never end.
const Patience = 15 * time.Minute

// State is all that a decision depends on.
type State struct {
	Now time.Time
	// Resources are the machines and the limits. Each has what is there for managed jobs when none runs.
	Resources []Amount
	// Waiting is oldest first.
	Waiting []Job
	Running []Holding
	// Users and Workspaces may lack those that have the defaults.
	Users, Workspaces map[string]Account
}

// Account is a user's or a workspace's claim to a share.
type Account struct {
	// Weight is 1 if it is 0.
	Weight float64
	// GPUHours is recent use.
	GPUHours float64
	// Guaranteed is a workspace's share of each accelerator, which others only borrow.
	Guaranteed map[string]float64
}

// Job is a job that waits.
type Job struct {
	User, Workspace string
	Priority        int
	Recovering      bool
	// Reserved is when it was given the reservation that it has, if it has one.
	Reserved time.Time
	// Duration is the longest that it can hold its machines, or 0 if that is unknown.
	Duration time.Duration
	// Limits are the resources that an option's Total counts against.
	Limits []int
	// Options are best first. Jobs that share them are quicker to decide on.
	Options []*Option
}

// Option is one way to run a job.
type Option struct {
	// Parts is empty where nobody knows what is free, as on a cloud. Only limits then hold the job back.
	Parts []Part
	Total Amount
	// Accelerators counts them by name.
	Accelerators map[string]float64
	// SoldOut means that it is not to be tried now.
	SoldOut bool
}

// Part is some nodes that are alike.
type Part struct {
	Nodes int
	// Spread gives each node a machine of its own.
	Spread bool
	// Slots has each machine that could take a node, with what the node would take of it.
	Slots []Slot
}

// Slot is some of a resource.
type Slot struct {
	Resource int
	Takes    Amount
}

// Holding is what a job that has been started holds.
type Holding struct {
	User, Workspace string
	Priority        int
	// End is the latest that it can end, or zero if that is unknown.
	Began, End time.Time
	// Slots covers its machines and its limits.
	Slots        []Slot
	Accelerators map[string]float64
	// Leaving means that it is already giving its machines up.
	Preemptible, Leaving bool
}

// Decision is what to do now.
type Decision struct {
	// Verdicts has one for each waiting job, in the order of the line.
	Verdicts []Verdict
	// Preempt has indexes of State.Running.
	Preempt []Preemption
}

// Preemption ends a holding for the sake of a waiting job.
type Preemption struct{ Holding, For int }

// Verdict says that a job starts, or why it waits.
type Verdict struct {
	// Job is an index of State.Waiting.
	Job int
	// Reason is zero if it starts.
	Reason Reason
	// Plan is set if it starts, or has a reservation.
	Plan *Plan
}

// Starts reports whether the job is to start now.
func (v Verdict) Starts() bool { return v.Reason.Cause == 0 }

// Plan is where a job starts, or will.
type Plan struct {
	// Option is an index of Job.Options.
	Option int
	// Nodes has a slot for each node of each part.
	Nodes [][]Slot
	// By is when a reserved job will have room at the latest, or zero if that is unknown.
	By time.Time
}

// Reason says why a job cannot start with one of its options.
type Reason struct {
	Cause  Cause
	Option *Option
	// Limit is the resource that is short, for OverLimit. Part is the index of the part that found no machines, for NoRoom.
	Limit, Part int
	// Kind is what is short, and Free how much of it there is.
	Kind Kind
	Free float64
	// Behind is the index of the waiting job that has the reservation, for Reserved.
	Behind int
}

// Cause is a kind of reason.
type Cause int

// The causes.
const (
	// SoldOut repeats Option.SoldOut.
	SoldOut Cause = iota + 1
	// OverLimit means that the job would go past a limit.
	OverLimit
	// NoRoom means that the machines lack room.
	NoRoom
	// Scattered means that there is enough of each kind, but not on the same machines.
	Scattered
	// Reserved means that there is room, which is kept for a job that is ahead.
	Reserved
	// Preempting means that other jobs are being ended to make room.
	Preempting
)

// Decide goes down the line once. Recoveries come first, then the jobs within their workspace's guarantee, and then the rest.
//
// The first job that finds no room on some machines gets a reservation on them. Those behind it start only where they
// cannot delay it, and keep room in turn on the other machines.
// A limit is reserved in the same way, so that a user's small jobs do not starve their large one.
func Decide(s State) Decision {
	p := newPass(s)
	line := order(s)
	rest := line[:0]
	for _, job := range line {
		if s.Waiting[job].Recovering {
			p.consider(job)
		} else {
			rest = append(rest, job)
		}
	}
	line, rest = rest, rest[:0]
	for _, job := range line {
		if p.guaranteedOption(&s.Waiting[job]) >= 0 {
			p.consider(job)
		} else {
			p.passOver(&s.Waiting[job])
			rest = append(rest, job)
		}
	}
	for _, job := range rest {
		p.consider(job)
	}
	return p.decision
}
