package jobs

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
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
)

// errNoRoom marks a launch that found no capacity. The queue decides when it is tried again.
var errNoRoom = errors.New("no room")

// provision launches until that works, or until seeking ends. Records are written under ctx.
func (t *taskRun) provision(ctx, seeking context.Context) (Provisioned, error) {
	events := t.events(ctx)
	for failures, faults := 0, 0; ; {
		found, err := t.launch(ctx, seeking, events)
		_, isUnsaved := errors.AsType[unsavedError](err)
		switch {
		case err == nil, seeking.Err() != nil, isUnsaved, errors.Is(err, store.ErrStale), errors.Is(err, errGroupIncomplete):
			return found, err
		case errors.Is(err, errNoRoom):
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
		events.Warnf("%v", err)
		pause := backoff(faultPause).Delay(failures)
		if mayPass {
			pause = min(pause, outagePause)
		}
		if err := wake.After(seeking, pause); err != nil {
			return found, err
		}
	}
}

// launch waits for the task's turn, and tries once.
func (t *taskRun) launch(ctx, seeking context.Context, events event.Sink) (Provisioned, error) {
	granted, where, err := t.awaitGrant(ctx, seeking, events)
	if err != nil {
		return Provisioned{}, err
	}
	if granted.trial == nil {
		if err := t.report(ctx, store.JobStarting, ""); err != nil {
			return Provisioned{}, unsavedError{err}
		}
	}
	q, attempt := t.queue, t.attemptSpec()
	attempt.Named = func(cluster string) { q.onHolding(t, func(h *holding) { h.cluster = cluster }) }
	events, showProgress := t.withProgress(ctx, events)
	attempt.Queued = func() {
		q.onHolding(t, func(h *holding) { q.throttle.queue(h.permit) })
		showProgress()
	}
	if granted.part != nil {
		where.Accepts, where.Limits = granted.part.Accepts, &granted.limits
	}
	for _, node := range granted.nodes {
		where.Machines = append(where.Machines, node.machine)
	}
	stopShowing := func() {}
	if granted.trial == nil {
		stopShowing = callAfter(slowLaunch, showProgress)
	}
	found, err := t.Infra.Provision(seeking, attempt, where, events)
	stopShowing()
	t.mayHaveCluster = true

	_, soldOut := errors.AsType[*NoCapacityError](err)
	soldOut = soldOut && seeking.Err() == nil
	q.onHolding(t, func(h *holding) { q.launched(h, err == nil, soldOut) })
	if err == nil {
		return found, nil
	}
	q.expectAgain(t)
	t.dropGrants()
	t.ways.forget(t.waysKey())
	if !soldOut {
		return found, err
	}
	events.Warnf("%v", err)
	if t.isGroupStarting() {
		return found, errGroupIncomplete
	}
	// The warning lasts through the next tries, until the task has machines.
	if warning := "its last try: " + err.Error(); t.state().Warning != warning {
		if err := t.set(ctx, func(state *store.JobTask) { state.Warning = warning }); err != nil {
			return found, unsavedError{err}
		}
	}
	if err := t.report(ctx, store.JobPending, ""); err != nil {
		return found, unsavedError{err}
	}
	return found, errNoRoom
}

// slowLaunch is how long a launch goes on before the task shows what it waits for.
const slowLaunch = 10 * time.Second

// callAfter calls do after a delay. Once stop has returned, do is not running and will not run.
func callAfter(delay time.Duration, do func()) (stop func()) {
	done := make(chan struct{})
	timer := time.AfterFunc(delay, func() {
		defer close(done)
		do()
	})
	return func() {
		if !timer.Stop() {
			<-done
		}
	}
}

// withProgress returns a sink that, once show is called, makes the launch's latest progress the task's details.
// That is how a job shows the reasons of its provider's own queue.
func (t *taskRun) withProgress(ctx context.Context, events event.Sink) (_ event.Sink, show func()) {
	var mu sync.Mutex
	latest, isShown := "", false
	update := func(change func()) {
		mu.Lock()
		defer mu.Unlock()
		change()
		if isShown {
			_ = t.report(ctx, store.JobStarting, latest) // the next write finds the failure too
		}
	}
	return func(e event.Event) {
		events.Send(e)
		if e.Kind == event.Progress && e.Text != "" {
			update(func() { latest = e.Text })
		}
	}, func() { update(func() { isShown = true }) }
}

// awaitGrant returns once the task may launch, and says where.
func (t *taskRun) awaitGrant(ctx, seeking context.Context, events event.Sink) (grant, PlaceRules, error) {
	t.admitted.Store(nil)
	if t.mayHaveCluster { // the queue would take a cluster that was left behind for someone else's, and wait for it to go
		queued, err := t.Infra.TakeUp(seeking, t.attemptSpec(), events)
		if err != nil {
			return grant{}, PlaceRules{}, err
		} else if queued != nil {
			t.queue.resume(t, queued)
			t.onlyWaits.Store(false)
			where, err := t.placeRules(seeking)
			return grant{}, where, err
		}
	}
	where, err := t.placeRules(seeking)
	if err != nil {
		return grant{}, where, err
	} else if granted, withGroup := t.queue.granted(t); withGroup {
		return granted, where, nil
	}
	lookUp := func() ([]Way, error) {
		if err := acquire(seeking, t.queue.lookups); err != nil {
			return nil, err
		}
		defer func() { <-t.queue.lookups }()
		ways, admitted, err := t.Infra.Ways(seeking, t.attemptSpec(), where)
		t.admitted.Store(admitted)
		return ways, err
	}
	if t.job.NumJobs > 1 && !t.job.Group && where.Prefer == nil && where.Avoid == nil {
		own := lookUp
		lookUp = func() ([]Way, error) { return t.ways.get(seeking, t.waysKey(), own) }
	}
	if t.state().Status == store.JobStarting {
		if err := t.report(ctx, store.JobPending, ""); err != nil {
			return grant{}, where, unsavedError{err}
		}
	}
	granted, err := t.awaitTurn(ctx, seeking, func() ([]Way, error) {
		ways, err := lookUp()
		if _, mayPass := errors.AsType[*NoCapacityError](err); mayPass && t.lastWays != nil { // an outage must not cost it its place
			ways, err = t.lastWays, nil
		} else if err == nil {
			t.lastWays = ways
		}
		if err == nil && t.state().Recoveries == 0 {
			err = t.report(ctx, store.JobPending, "") // an earlier failure is no longer why it waits
		}
		return ways, err
	})
	return granted, where, err
}

// launched frees a launch's permit, and notes how it went for the launches that are like it.
func (q *queue) launched(h *holding, succeeded, soldOut bool) {
	defer q.endLaunch(h)
	switch {
	case h.way == nil:
	case h.trial != nil:
		if succeeded { // the site has grown, and may again
			h.trial.nextTrial = time.Now()
		}
	case succeeded && h.part == &h.way.Parts[len(h.way.Parts)-1]:
		q.throttle.succeeded(h.way)
	case soldOut:
		q.throttle.foundNoRoom(h.way, len(h.nodes) > 0, time.Now())
	}
}
