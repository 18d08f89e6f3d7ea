// Package deadline decides where a job runs, so that it ends by its deadline at the least cost. It does no waiting and no I/O:
// the controller of managed jobs drives it in life, and package replay on a trace.
//
// Two things are kept apart. The deadline is kept by a rule that needs no forecast: the job never does anything after which
// on-demand machines could not finish it in time. Within that rule, the cost is lowered by a dynamic programme (values.go)
// over what a History has learnt of each zone.
package deadline

import "time"

const (
	// TryEvery is how often one option may be tried.
	TryEvery = 5 * time.Minute
	// ProbeTime is what a machine is billed for if it is given up at once.
	ProbeTime = time.Minute
)

// Kind says how far an option can be relied on.
type Kind string

// The kinds of option.
const (
	// Spot may be sold out, and may be taken away.
	Spot Kind = "spot"
	// OnDemand is what the deadline rests on.
	OnDemand Kind = "on-demand"
	// Owned is a fixed set of machines. It may be full, but a job that has started there stays.
	Owned Kind = "owned"
)

// Option is one way to get the job's machines. Money is in USD throughout.
type Option struct {
	// Key names the option in a History.
	Key    string
	Region string
	Kind   Kind
	// Price is for an hour.
	Price float64
	// Restart is how long a start is billed before the job does any work.
	Restart time.Duration
	// WasSoldOut marks on-demand that could not be had just lately. The deadline rests on it only if there is no other.
	WasSoldOut bool
}

// Holding is the option that a job has machines of.
type Holding struct {
	Option
	// Starting is what is left of the restart.
	Starting time.Duration
	// Unsaved is the work since the last checkpoint.
	Unsaved time.Duration
}

// State is all that is known of a job at one moment.
type State struct {
	Now, Deadline time.Time
	// Work is what remains if nothing is lost.
	Work time.Duration
	// Margin is kept in hand for on-demand being sold out, and for a wrong estimate.
	Margin time.Duration
	// SaveEvery is the most work that a preemption is expected to undo.
	SaveEvery time.Duration
	// Pinned means that the job has nowhere to save. It is never moved, and a preemption undoes all its work.
	Pinned bool

	Options []Option
	// Held is nil while the job has no machines.
	Held *Holding
	// Region is where the job last ran, if it has. A start anywhere else costs MoveCost.
	Region   string
	MoveCost float64

	Spent float64
	// Budget is never passed, even if the deadline then is. WorstCase is what the plan has promised. Each is 0 if there is none.
	Budget, WorstCase float64
}

// Try is a launch.
type Try struct {
	Option
	// Probe means that the machines are given up at once, as the launch is only to learn whether they can be had.
	Probe bool
	// Why is the reason for taking the machines.
	Why string
}

// Decision is what to do now.
type Decision struct {
	// Tries are made in order, until one succeeds. Unless that is a probe, the job then moves there.
	Tries []Try
	// Release means that the job gives up its machines even if no try succeeds.
	Release bool
	// IsUrgent means that the deadline rests on the move.
	IsUrgent bool
	// Why is the reason for having no machines, if it comes to that.
	Why string
	// Danger says why the deadline may be missed. It is empty while the deadline is safe.
	Danger string
	// Within is the longest until the next decision. A preemption calls for one at once.
	Within time.Duration
}

// AtRisk is the work that a preemption would undo now.
func (s *State) AtRisk() time.Duration {
	if s.Held == nil || s.Held.Kind != Spot {
		return 0
	}
	return s.Held.Unsaved
}

// unsaved is the work that a move would undo now, on any kind of machine, if the job does not save when it is told to.
func (s *State) unsaved() time.Duration {
	if s.Held == nil {
		return 0
	}
	return s.Held.Unsaved
}

// undoes is the most work that the loss of a new machine of an option would undo.
func (s *State) undoes(o Option) time.Duration {
	switch {
	case o.Kind != Spot:
		return 0
	case s.Pinned:
		return s.Work
	}
	return min(s.SaveEvery, s.Work)
}

func (s *State) moveCost(o Option) float64 {
	if s.Region == "" || s.Region == o.Region {
		return 0
	}
	return s.MoveCost
}

// costToFinish is what the rest of the job would cost on new machines of an option, if they lasted.
func (s *State) costToFinish(o Option) float64 {
	return o.Price*(o.Restart+s.Work).Hours() + s.moveCost(o)
}

// Fallback returns the option that the deadline rests on: the cheapest on-demand that is in time, or else the quickest.
// Without any, the job can only hope for the others, and the dearest stands in.
func (s *State) Fallback() (best Option, exists bool) {
	late := func(o Option) time.Duration { return max(0, s.Now.Add(o.Restart+s.Work).Sub(s.Deadline)) }
	for _, o := range s.Options {
		switch {
		case o.Kind != OnDemand:
			if !exists && o.Price >= best.Price {
				best = o
			}
		case exists && o.WasSoldOut != best.WasSoldOut:
			if best.WasSoldOut {
				best = o
			}
		case !exists, late(o) < late(best), late(o) == late(best) && s.costToFinish(o) < s.costToFinish(best):
			best, exists = o, true
		}
	}
	return best, exists
}

// Slack is how long the job could go without progress, and still finish on on-demand with its margin in hand.
func (s *State) Slack() time.Duration {
	fallback, _ := s.Fallback()
	return s.Deadline.Sub(s.Now) - s.Work - fallback.Restart - s.Margin
}
