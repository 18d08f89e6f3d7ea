package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/deadline"
)

// maxDeadline bounds a replay, which takes a decision for every five minutes of it.
const maxDeadline = 366 * 24 * time.Hour

// Job is what is replayed. Start is a time of the trace, and Deadline counts from Start.
type Job struct {
	Start, Duration, Deadline, Restart time.Duration
	// MoveCost is for each start in another region than the last. Budget is 0 for none.
	MoveCost, Budget float64
}

// Policy decides for a job. It is given the present prices, and what its own tries have shown.
type Policy func(deadline.State, *deadline.History) deadline.Decision

// Step is one time that a machine was held. Its times count from the job's start.
type Step struct {
	Start, End  time.Duration
	Zone        string
	Spot, Probe bool
	// Cost includes the move to it.
	Cost float64
	// Why is the reason for taking it. Lost means that it ended in a preemption.
	Why  string
	Lost bool
}

// Result is how a replay went.
type Result struct {
	Cost float64
	// Ended is when the work was done, or else when the job stopped for its budget, with the work Left.
	Ended, Left time.Duration
	Steps       []Step
}

// Check says why a job cannot be replayed on a trace.
func (j Job) Check(trace Trace) error {
	begun := slices.ContainsFunc(trace, func(z Zone) bool { return z.Rows[0].At <= j.Start })
	switch {
	case j.Duration <= 0:
		return errors.New("the duration must be more than 0")
	case j.Start < 0 || j.Restart < 0 || !(j.MoveCost >= 0 && j.MoveCost <= maxPrice) || !(j.Budget >= 0):
		return errors.New("the start, the restart, the move's cost and the budget must be numbers from 0")
	case max(j.Deadline, j.Duration, j.Restart) > maxDeadline || j.Start > maxTime:
		return errors.New("a replay can cover at most 366 days")
	case j.Deadline < j.Duration+j.Restart:
		return fmt.Errorf("that deadline cannot be kept; the nearest that can is %s, for the work and one start", j.Duration+j.Restart)
	case !begun:
		return errors.New("the trace begins after the start")
	}
	return nil
}

// Run replays a job. A start is billed for the restart, and does no work in it. Spot ends the moment that its zone
// is unavailable, and no finished work is lost. A try that fails is free, and a probe is billed for a minute.
func Run(ctx context.Context, trace Trace, job Job, policy Policy) (Result, error) {
	if err := job.Check(trace); err != nil {
		return Result{}, err
	}
	r := &run{Job: job, trace: trace, zones: map[string]*Zone{}, tried: map[string]time.Duration{}, held: -1}
	r.Left = job.Duration
	for i := range trace {
		r.zones[key(&trace[i], true)], r.zones[key(&trace[i], false)] = &trace[i], &trace[i]
	}
	r.worstCase = deadline.Plan(r.state(), &r.history).Worst
	// A job that cannot afford on-demand waits for spot, which is in vain once the trace has ended.
	hopeless := max(job.Deadline, min(trace.End()-job.Start, maxDeadline)) + deadline.TryEvery
	for r.Left > 0 && !r.isOutOfMoney && (r.held >= 0 || r.Ended <= hopeless) && ctx.Err() == nil {
		r.advance(r.follow(policy(r.state(), &r.history)))
	}
	return r.Result, ctx.Err()
}

// run is a replay under way. Ended is its clock.
type run struct {
	Job
	Result
	trace     Trace
	zones     map[string]*Zone
	history   deadline.History
	tried     map[string]time.Duration
	worstCase float64

	// held is the index of the step that is open, or -1. option is what that step holds, or the last one held.
	held         int
	option       deadline.Option
	isOutOfMoney bool
}

func key(z *Zone, isSpot bool) string {
	if isSpot {
		return "spot " + z.Name
	}
	return "on-demand " + z.Name
}

// clock turns a time of the replay into one that the policy can use.
func clock(at time.Duration) time.Time { return time.Unix(0, 0).Add(at) }

func (r *run) state() deadline.State {
	s := deadline.State{
		Now: clock(r.Ended), Deadline: clock(r.Deadline), Work: r.Left, Region: r.option.Region, MoveCost: r.MoveCost,
		Spent: r.Cost, Budget: r.Budget, WorstCase: r.worstCase, Options: make([]deadline.Option, 0, 2*len(r.trace)),
	}
	for i := range r.trace {
		z := &r.trace[i]
		if row, exists := z.At(r.Start + r.Ended); exists {
			s.Options = append(s.Options,
				deadline.Option{Key: key(z, true), Region: z.Region, Kind: deadline.Spot, Price: row.SpotPrice, Restart: r.Restart},
				deadline.Option{Key: key(z, false), Region: z.Region, Kind: deadline.OnDemand, Price: row.Price, Restart: r.Restart})
		}
	}
	if r.held >= 0 {
		now := s.Options[slices.IndexFunc(s.Options, func(o deadline.Option) bool { return o.Key == r.option.Key })]
		s.Held = &deadline.Holding{Option: now, Starting: r.starting()}
	}
	return s
}

func (r *run) starting() time.Duration { return max(0, r.Steps[r.held].Start+r.Restart-r.Ended) }

func (r *run) see(key string, outcome deadline.Outcome) {
	r.history.Add(deadline.Sighting{Key: key, At: clock(r.Ended), Outcome: outcome})
}

// follow makes a decision's tries, and returns how long it is until the next decision.
func (r *run) follow(d deadline.Decision) time.Duration {
	for _, try := range d.Tries {
		zone, isSpot, now := r.zones[try.Key], try.Kind == deadline.Spot, r.Start+r.Ended
		step := Step{Start: r.Ended, End: r.Ended, Zone: zone.Name, Spot: isSpot, Probe: try.Probe, Why: try.Why}
		if try.Probe {
			step.End, step.Cost = r.Ended+deadline.ProbeTime, zone.Cost(now, now+deadline.ProbeTime, isSpot)
		} else if r.option.Region != "" && r.option.Region != zone.Region {
			step.Cost = r.MoveCost
		}
		if r.Budget > 0 && r.Cost+step.Cost > r.Budget {
			r.isOutOfMoney = r.held < 0
			continue
		}
		if isSpot && !r.trySpot(try.Key) {
			continue
		}
		r.Steps, r.Cost, r.isOutOfMoney = append(r.Steps, step), r.Cost+step.Cost, false
		if !try.Probe {
			r.held, r.option = len(r.Steps)-1, try.Option
			return deadline.TryEvery
		}
		break
	}
	if d.Release {
		r.held = -1
		return 0
	}
	return d.Within
}

// trySpot holds every policy to the limit on tries.
func (r *run) trySpot(key string) bool {
	if last, wasTried := r.tried[key]; wasTried && r.Ended < last+deadline.TryEvery {
		return false
	}
	r.tried[key] = r.Ended
	row, _ := r.zones[key].At(r.Start + r.Ended)
	if row.Available {
		r.see(key, deadline.Found)
	} else {
		r.see(key, deadline.SoldOut)
	}
	return row.Available
}

// advance lets time pass, until the job ends or is preempted at the latest.
func (r *run) advance(by time.Duration) {
	until := r.Ended + by
	if r.held < 0 {
		r.Ended = until
		return
	}
	step, zone := &r.Steps[r.held], r.zones[r.option.Key]
	for r.Ended < until && r.Left > 0 && !r.isOutOfMoney && !step.Lost {
		now, starting := r.Start+r.Ended, r.starting()
		row, _ := zone.At(now)
		span, price := min(zone.nextChange(now, r.Start+until)-now, starting+r.Left), row.price(step.Spot)
		if left := r.Budget - r.Cost; r.Budget > 0 && price*span.Hours() > left+1e-9 {
			span, r.isOutOfMoney = time.Duration(max(0, left)/price*float64(time.Hour)).Truncate(time.Millisecond), true
		}
		step.Cost, r.Cost = step.Cost+price*span.Hours(), r.Cost+price*span.Hours()
		r.Ended, r.Left = r.Ended+span, r.Left-max(0, span-starting)
		row, _ = zone.At(r.Start + r.Ended)
		step.End, step.Lost = r.Ended, step.Spot && !row.Available && r.Left > 0
	}
	if step.Lost {
		r.see(r.option.Key, deadline.Lost)
		r.held = -1
	} else if step.Spot {
		r.see(r.option.Key, deadline.Kept)
	}
}

// Failover is the plain policy to compare with. It takes the cheapest spot that it finds and stays until it is preempted.
// It changes to on-demand when its slack is used up.
func Failover(s deadline.State, h *deadline.History) deadline.Decision {
	d, slack := deadline.Decision{Within: deadline.TryEvery}, s.Slack()
	if s.Held != nil {
		return d
	} else if slack <= s.Options[0].Restart {
		return OnDemand(s, h)
	}
	d.Tries, d.Within = cheapestFirst(s, deadline.Spot), min(d.Within, slack)
	return d
}

// OnDemand runs the whole job on the cheapest on-demand machines.
func OnDemand(s deadline.State, _ *deadline.History) deadline.Decision {
	d := deadline.Decision{Within: deadline.TryEvery}
	if s.Held == nil {
		d.Tries = cheapestFirst(s, deadline.OnDemand)
	}
	return d
}

func cheapestFirst(s deadline.State, kind deadline.Kind) (tries []deadline.Try) {
	for _, o := range s.Options {
		if o.Kind == kind {
			tries = append(tries, deadline.Try{Option: o})
		}
	}
	slices.SortStableFunc(tries, func(a, b deadline.Try) int { return cmp.Compare(a.Price, b.Price) })
	return tries
}
