package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/deadline"
	"github.com/aloft-run/aloft/internal/store"
)

// This file drives the policy of package deadline for a task that has no machines, and moves.go for one that has.
// The policy only says which ways are open, and in which order. The queue still says whose turn it is.

// leastPatience is the least time that a launch is given, beyond what it is expected to take.
const leastPatience = time.Minute

var errTooSlow = errors.New("the launch took longer than the job's deadline allows")

// course is what the policy has decided for a task, in the queue's terms.
type course struct {
	deadline.Decision
	// ways has a way for each of the tries.
	ways []Way
	// sureBy is when the task must turn to on-demand. It is zero if there is none to turn to.
	sureBy time.Time
}

func (t *taskRun) hasDeadline() bool { return t.state().Rules.HasDeadline() }

// decide asks the policy, and records whether the deadline is in danger.
func (t *taskRun) decide(ctx context.Context, ways []Way) (c course, _ error) {
	_ = t.learnt.catchUp(ctx, t.Records, t.job.OwnerID) // it then goes by what it knew before
	state, now := t.state(), time.Now()
	s := t.learnt.situation(&state, state.Rules.Due(t.job.Submitted), ways, now)
	fallback, hasFallback := s.Fallback()
	if hasFallback {
		c.sureBy = now.Add(s.Slack() - s.AtRisk())
	}
	updated := state.Course
	if updated.WorstCase == 0 && s.Held == nil && hasFallback {
		s.WorstCase = s.Spent + deadline.Plan(s, &t.learnt.history).Worst
		updated.WorstCase, updated.OnDemandPrice = s.WorstCase, fallback.Price
	}
	c.Decision = deadline.Decide(s, &t.learnt.history)
	for _, try := range c.Tries {
		way := ways[slices.IndexFunc(ways, func(w Way) bool { return w.Option.Key == try.Key })]
		way.try = try
		c.ways = append(c.ways, way)
	}
	updated.Danger = c.Danger
	if updated == state.Course {
		return c, nil
	} else if c.Danger != state.Course.Danger && c.Danger != "" {
		t.notef(ctx, "Its deadline is in danger: %s.", c.Danger)
	}
	return c, t.setCourse(ctx, func(own *store.JobCourse) {
		own.WorstCase, own.OnDemandPrice, own.Danger = updated.WorstCase, updated.OnDemandPrice, updated.Danger
	})
}

func (t *taskRun) setCourse(ctx context.Context, change func(*store.JobCourse)) error {
	if err := t.set(ctx, func(state *store.JobTask) { change(&state.Course) }); err != nil {
		return unsavedError{err}
	}
	return nil
}

// see adds to what the owner's jobs have learnt.
func (t *taskRun) see(ctx context.Context, key string, outcome deadline.Outcome, startup time.Duration) {
	if key != "" {
		seen := store.Sighting{Sighting: deadline.Sighting{Key: key, At: time.Now(), Outcome: outcome}, Startup: startup}
		_ = t.Records.AddSighting(ctx, t.job.OwnerID, seen) // without it, forecasts are only a little worse
	}
}

// chosenWays returns the ways that the policy opens to a task that has no machines, and when it must be asked again.
func (s *search) chosenWays(ctx context.Context, ways []Way) (open []Way, changes time.Time, _ error) {
	// The queue has not let the task onto these since it last looked.
	for _, key := range s.passedOver {
		s.see(ctx, key, deadline.SoldOut, 0)
	}
	c, err := s.decide(ctx, ways)
	if err != nil {
		return nil, changes, err
	}
	s.sureBy, s.passedOver = c.sureBy, nil
	queues := s.attemptSpec().Attempt.Queues
	for _, way := range c.ways {
		if way.Option.Kind == deadline.Owned {
			s.passedOver = append(s.passedOver, way.Option.Key)
		}
		if way.Queue.indexIn(queues) < 0 {
			open = append(open, way)
		}
	}
	if len(queues) > 0 { // their own reasons are shown
		c.Why = ""
	}
	if len(open) == 0 {
		if err := s.report(ctx, store.JobPending, c.Why); err != nil {
			return nil, changes, unsavedError{err}
		}
	}
	return open, time.Now().Add(c.Within), nil
}

// buy launches on a way that the policy has chosen. Only on-demand may take longer than until the task must turn to on-demand.
func (t *taskRun) buy(
	ctx, seeking context.Context, way *Way, sureBy time.Time, attempt AttemptSpec, where PlaceRules, events event.Sink,
) (Provisioned, error) {
	try, launching, began := way.try, seeking, time.Now()
	if try.Kind != deadline.OnDemand && !sureBy.IsZero() {
		var cancel context.CancelFunc
		launching, cancel = context.WithTimeoutCause(seeking, max(time.Until(sureBy), try.Restart+leastPatience), errTooSlow)
		defer cancel()
	}
	named := attempt.Named
	attempt.Named = func(cluster string) {
		attempt.Cluster = cluster
		named(cluster)
	}
	found, err := t.Infra.Provision(launching, attempt, where, events)
	_, soldOut := errors.AsType[*NoCapacityError](err)
	switch {
	case seeking.Err() != nil:
	case err == nil:
		found.Purchase = store.Purchase{Key: try.Key, Kind: try.Kind, Why: try.Why}
		t.see(ctx, try.Key, deadline.Found, 0)
	case launching.Err() != nil: // it may have kept a place in its provider's queue
		t.see(ctx, try.Key, deadline.SoldOut, 0)
		err = &NoCapacityError{errors.Join(errTooSlow, t.remove(seeking, attempt))}
	case soldOut:
		t.see(ctx, try.Key, deadline.SoldOut, 0)
	}
	if err != nil || !try.Probe {
		return found, err
	}
	attempt.Cluster = found.Cluster
	if err := t.remove(seeking, attempt); err != nil {
		return Provisioned{}, err
	}
	cost := try.Price * time.Since(began).Hours()
	t.notef(ctx, "A probe found machines on %s, for $%.2f. The job goes there if they last.", way.Infra, cost)
	if err := t.setCourse(ctx, func(own *store.JobCourse) { own.Overhead += cost }); err != nil {
		return Provisioned{}, err
	}
	return Provisioned{}, errAgain
}

// notePlacement counts the transfer of a task's checkpoint to its new machines, within the update that records them.
func notePlacement(state *store.JobTask) {
	if from := lastRegion(state); state.Rules.CanSave && from != "" && from != regionOf(state.Latest().Placement) {
		state.Course.Overhead += state.Course.Progress.MoveCost(state.Rules.OutputGB)
	}
}

// noteEnd settles what a task with a deadline keeps of an attempt, within the update that ends it.
func noteEnd(state *store.JobTask, status store.JobStatus) {
	progress := &state.Course.Progress
	if !state.Rules.HasDeadline() {
		return
	} else if status == store.JobSucceeded {
		progress.Done, progress.Saved, progress.At = 1, 1, time.Time{}
		return
	}
	progress.End(state.Rules.Duration, state.Rules.CanSave)
}

// warnWhileHeld has a task's webhooks told if the jobs that it comes after leave it too little time.
func (t *taskRun) warnWhileHeld(ctx context.Context) (stop func()) {
	rules := t.state().Rules
	if !rules.HasDeadline() || t.job.Schedule != nil {
		return func() {}
	}
	timer := time.AfterFunc(time.Until(rules.Due(t.job.Submitted))-rules.Duration-cloudStartup, func() {
		// If this fails, so does the task's next write.
		_ = t.setCourse(ctx, func(own *store.JobCourse) { own.Danger = "it still waits for other jobs, and has no slack left" })
	})
	return func() { timer.Stop() }
}
