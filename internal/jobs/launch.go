package jobs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// faultPause is the first wait after a launch that failed for another reason than room.
	faultPause = 2 * time.Second
	// outagePause bounds the wait while a provider does not answer, as the task is out of the line meanwhile.
	outagePause = 15 * time.Second
	// maxFaults is how many launches may fail so before a task that never ran is given up.
	maxFaults = 3
	// slowLaunch is how long a launch goes on before the task shows what it waits for.
	slowLaunch = 10 * time.Second
)

// errAgain sends a task back to the line, which decides when it is tried again.
var errAgain = errors.New("it has yet to find room")

// provision launches until that works, or until seeking ends. Records are written under ctx.
func (t *taskRun) provision(ctx, seeking context.Context) (Provisioned, error) {
	s := newSearch(ctx, t)
	seeking, stop := context.WithCancel(seeking)
	defer stop()
	defer s.close()
	for failures, faults := 0, 0; ; {
		found, err := s.try(ctx, seeking)
		_, isUnsaved := errors.AsType[unsavedError](err)
		switch {
		case err == nil, seeking.Err() != nil, isUnsaved, errors.Is(err, store.ErrStale), errors.Is(err, errGroupIncomplete):
			return found, err
		case errors.Is(err, errOverBudget):
			return found, &RefusedError{store.JobFailed, err}
		case errors.Is(err, errAgain):
			continue
		}
		t.queue.expectWithin(t.job.ID, 0)

		_, mayPass := errors.AsType[*NoCapacityError](err)
		_, isRefused := errors.AsType[*RefusedError](err)
		failures++
		if !mayPass {
			faults++
		}
		// A task that has run is waited for whatever is wrong, as with credentials that have expired.
		if neverRan := t.state().Recoveries == 0; neverRan && isRefused {
			return found, err
		} else if neverRan && faults == maxFaults {
			return found, refused(err)
		}
		if err := t.report(ctx, store.JobPending, fmt.Sprintf("it will be tried again: %v", err)); err != nil {
			return found, err
		}
		s.sink.Warnf("%v", err)
		pause := backoff(faultPause).Delay(failures)
		if mayPass {
			pause = min(pause, outagePause)
		}
		pausing, resume := s.untilOneEnds(seeking)
		_ = wake.After(pausing, pause) // the next try finds out why it was cut short
		resume()
	}
}

// try waits for the task's turn, and launches once. It returns sooner if a launch in a provider's queue ends.
func (s *search) try(ctx, seeking context.Context) (Provisioned, error) {
	if l := s.takeEnded(); l != nil {
		return s.conclude(ctx, seeking, l)
	} else if seeking.Err() != nil {
		return Provisioned{}, context.Cause(seeking)
	}
	l, err := s.launchNext(ctx, seeking)
	if err != nil {
		return Provisioned{}, err
	}
	if l.trial == nil {
		defer time.AfterFunc(slowLaunch, func() { s.showProgress(ctx, l) }).Stop()
	}
	if s.awaitLaunch(l) {
		return Provisioned{}, s.leaveInQueue(ctx, l)
	}
	return s.conclude(ctx, seeking, s.takeEnded())
}

// launchNext starts a launch once the task may.
func (s *search) launchNext(ctx, seeking context.Context) (*launch, error) {
	s.admitted.Store(nil)
	left, err := s.takeUp(ctx, seeking)
	if err != nil {
		return nil, err
	}
	where, err := s.placeRules(seeking)
	if err != nil {
		return nil, err
	}
	l := &launch{}
	if left != nil {
		l.cluster = left.Cluster
		s.queue.resume(s.taskRun, &left.Part)
		s.onlyWaits.Store(false)
	} else if l.grant, err = s.awaitGrant(ctx, seeking, where); err != nil {
		return nil, err
	}
	if l.way != nil {
		l.queue = l.way.Queue
	}
	where = l.narrow(where)
	if l.trial == nil && l.queue == nil { // those may well go on waiting
		if err := s.report(ctx, store.JobStarting, ""); err != nil {
			return nil, unsavedError{err}
		}
	}
	admitted, sureBy, where := s.admitted.Swap(nil), s.sureBy, where.withinBudget(s.state())
	s.start(ctx, l, func(attempt AttemptSpec) (Provisioned, error) {
		attempt.TakeAdmitted = func() *Admitted { return admitted }
		return s.whileFunded(ctx, seeking, l.way, func(seeking context.Context) (Provisioned, error) {
			if l.way != nil && l.way.try.Key != "" {
				return s.buy(ctx, seeking, l.way, sureBy, attempt, where, s.withProgress(ctx, l))
			}
			return s.Infra.Provision(seeking, attempt, where, s.withProgress(ctx, l))
		})
	})
	return l, nil
}

// conclude takes the outcome of a launch that has ended.
func (s *search) conclude(ctx, seeking context.Context, l *launch) (Provisioned, error) {
	q, t, err := s.queue, s.taskRun, l.err
	_, soldOut := errors.AsType[*NoCapacityError](err)
	soldOut = soldOut && seeking.Err() == nil
	if l.isLeft {
		q.change(func() { q.launched(&holding{grant: l.grant, permit: l.permit}, err == nil, soldOut) })
	} else {
		q.onHolding(t, func(h *holding) { q.launched(h, err == nil, soldOut) })
	}
	if err == nil {
		if l.isLeft {
			q.resume(t, l.part)
		}
		return l.found, nil
	}
	q.expectAgain(t)
	t.dropGrants()
	if err := s.save(ctx); err != nil {
		return Provisioned{}, err
	}
	t.ways.forget(t.waysKey())
	if !soldOut {
		return Provisioned{}, err
	}
	s.sink.Warnf("%v", err)
	if t.isGroupStarting() {
		return Provisioned{}, errGroupIncomplete
	}
	// The warning lasts through the next tries, until the task has machines.
	if warning := "its last try: " + err.Error(); t.state().Warning != warning {
		if err := t.set(ctx, func(state *store.JobTask) { state.Warning = warning }); err != nil {
			return Provisioned{}, unsavedError{err}
		}
	}
	if err := t.report(ctx, store.JobPending, ""); err != nil {
		return Provisioned{}, unsavedError{err}
	}
	return Provisioned{}, errAgain
}

// awaitGrant returns once the task may launch. It gives errAgain if the ways that are open to it change first.
func (s *search) awaitGrant(ctx, seeking context.Context, where PlaceRules) (grant, error) {
	if granted, withGroup := s.queue.granted(s.taskRun); withGroup {
		return granted, nil
	}
	if s.state().Status == store.JobStarting {
		if err := s.report(ctx, store.JobPending, ""); err != nil {
			return grant{}, unsavedError{err}
		}
	}
	waiting, stop := s.untilOneEnds(seeking)
	defer stop()
	lookUp := func() (open []Way, changes time.Time, err error) {
		ways, err := s.lookUpWays(ctx, seeking, where)
		if err == nil {
			ways, err = s.affordableWays(ways)
		}
		if err == nil && s.hasDeadline() {
			return s.chosenWays(ctx, ways)
		}
		open, changes = openWays(ways, s.state(), time.Now())
		return open, changes, err
	}
	return s.awaitTurn(ctx, waiting, lookUp)
}

// lookUpWays lists all the task's ways. The jobs of a sweep share one look at the offers.
func (t *taskRun) lookUpWays(ctx, seeking context.Context, where PlaceRules) (ways []Way, err error) {
	lookUp := func() ([]Way, error) {
		if err := wake.Acquire(seeking, t.queue.lookups); err != nil {
			return nil, err
		}
		defer func() { <-t.queue.lookups }()
		ways, admitted, err := t.Infra.Ways(seeking, t.attemptSpec(), where)
		t.admitted.Store(admitted)
		return ways, err
	}
	if t.job.NumJobs > 1 && !t.job.Group && where.Prefer == nil && where.Avoid == nil {
		ways, err = t.ways.get(seeking, t.waysKey(), lookUp)
	} else {
		ways, err = lookUp()
	}
	if _, mayPass := errors.AsType[*NoCapacityError](err); mayPass && t.lastWays != nil { // an outage must not cost it its place
		ways, err = t.lastWays, nil
	} else if err == nil {
		t.lastWays = ways
	}
	if err == nil && t.state().Recoveries == 0 {
		err = t.report(ctx, store.JobPending, "") // an earlier failure is no longer why it waits
	}
	return ways, err
}
