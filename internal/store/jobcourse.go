package store

import (
	"time"

	"github.com/aloft-run/aloft/internal/deadline"
	"github.com/aloft-run/aloft/internal/wire"
)

// DeadlineRules says by when, and for how much, a task must be done. Money is in USD.
type DeadlineRules struct {
	// The deadline is DueAt, or DueWithin of the job's submission.
	DueAt     time.Time     `json:"due_at,omitzero"`
	DueWithin time.Duration `json:"due_within,omitempty"`
	// Duration is the user's estimate of the work.
	Duration time.Duration `json:"duration,omitempty"`
	Budget   float64       `json:"budget,omitempty"`
	// CanSave means that the task has a lasting place for checkpoints. OutputGB is their size, if it has said.
	CanSave  bool    `json:"can_save,omitempty"`
	OutputGB float64 `json:"output_gb,omitempty"`
}

// HasDeadline reports whether there is a deadline.
func (r DeadlineRules) HasDeadline() bool { return !r.DueAt.IsZero() || r.DueWithin > 0 }

// Due is the deadline of a job that was submitted at a time. It is zero if there is none.
func (r DeadlineRules) Due(submitted time.Time) time.Time {
	if r.DueWithin > 0 {
		return submitted.Add(r.DueWithin)
	}
	return r.DueAt
}

// JobCourse is how a task with a deadline is getting on.
type JobCourse struct {
	Progress deadline.Progress `json:"progress,omitzero"`
	// WorstCase and OnDemandPrice, which is for an hour, are from the plan at the task's first decision.
	WorstCase     float64 `json:"worst_case,omitempty"`
	OnDemandPrice float64 `json:"on_demand_price,omitempty"`
	// Overhead is what probes, launches that came to nothing and the transfers of checkpoints have cost.
	Overhead float64 `json:"overhead,omitempty"`
	// Danger says why the deadline may be missed, while it may.
	Danger string `json:"danger,omitempty"`
	// Spare is set from before a second cluster is launched beside the task's own, until it is gone or has become the task's own.
	Spare *SpareCluster `json:"spare,omitempty"`
}

// SpareCluster is a cluster that is launched while its task runs elsewhere, to probe a zone or to move there.
type SpareCluster struct {
	Since      time.Time `json:"since"`
	HourlyCost float64   `json:"hourly_cost"`
	// Placement is set once the task is to move there. The cluster has waited for it since Ready.
	Placement *Placement `json:"placement,omitempty"`
	Ready     time.Time  `json:"ready,omitzero"`
}

// Cost is what the cluster has cost, which is nothing if there is none.
func (s *SpareCluster) Cost(now time.Time) float64 {
	if s == nil {
		return 0
	}
	if p := s.Placement; p != nil && p.IdleLimit > 0 {
		now = earlier(now, s.Ready.Add(p.IdleLimit+wire.BudgetTeardown))
	}
	return s.HourlyCost * span(s.Since, time.Time{}, now).Hours()
}

// Purchase is what a task with a deadline has taken machines as, and why.
type Purchase struct {
	Key  string        `json:"key"`
	Kind deadline.Kind `json:"kind"`
	Why  string        `json:"why"`
	// Startup is the time from the launch until the run script began, once it has.
	Startup time.Duration `json:"startup,omitempty"`
}

// FundedUntil is when the machines of the latest attempt will have used up the task's budget. It is zero if they never will.
func (t *JobTask) FundedUntil(now time.Time) time.Time {
	const longest = 100 * 365 * 24
	a := t.Latest()
	if t.Rules.Budget == 0 || a == nil || a.Placement == nil || a.Placement.HourlyCost == 0 {
		return time.Time{}
	}
	_, spent := t.Totals(now)
	if spare := t.Course.Spare; spare != nil { // it may be billed for a while with no controller
		spent += spare.HourlyCost * SpareAllowance.Hours()
	}
	return now.Add(time.Duration(min((t.Rules.Budget-spent)/a.Placement.HourlyCost, longest) * float64(time.Hour)))
}

// SpareAllowance is how long a spare cluster can outlive its controller: the time to start it, and that of its idle timer.
const SpareAllowance = 30 * time.Minute

// withinBudget brings a time forward, if the latest attempt's machines must begin to go sooner.
func (t *JobTask) withinBudget(at time.Time) time.Time {
	if funded := t.FundedUntil(t.Latest().Ended); !funded.IsZero() {
		return earlier(at, funded.Add(-wire.BudgetTeardown))
	}
	return at
}

// NoteGone ends the bill of an attempt that has just been closed, and whose machines were found gone, if their timers
// must have ended them before now.
func (t *JobTask) NoteGone(status JobStatus, now time.Time) {
	a := t.Latest()
	if a.Placement == nil || a.Placement.IdleLimit == 0 {
		return
	}
	stay := a.Placement.IdleLimit
	if status != JobSucceeded {
		stay = max(stay, t.Rules.KeepFailed)
	}
	if gone := t.withinBudget(a.Ended.Add(stay)).Add(wire.BudgetTeardown); gone.Before(now) {
		a.Gone = gone
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
