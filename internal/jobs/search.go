package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

// search is the launches of one attempt, each with a cluster of its own. The task follows one launch at a time. If that one starts
// to wait in its provider's queue, the task leaves it there and tries its other ways. The first launch that succeeds has the attempt.
// No launch starts a script, so it does no harm if several succeed.
type search struct {
	*taskRun
	sink event.Sink
	// resumed has the clusters that takeUp has found.
	resumed map[string]bool
	// For a task with a deadline, sureBy is that of its latest course, and passedOver the keys of its own machines in that.
	sureBy     time.Time
	passedOver []string

	progressed wake.Signal
	// lock guards the rest, and the launches' fields. It is held while they are saved, so that nothing is once the search is closed.
	lock     chan struct{}
	launches []*launch
	isClosed bool
}

// launch is one call of Infra.Provision.
type launch struct {
	grant
	// queue is nil unless the launch may be left in a provider's queue.
	queue   *Queue
	cluster string
	// progress is the latest that it has said, which is the task's details if isShown.
	progress string
	isShown  bool
	// isQueued means that it waits in that queue. Once it isLeft there, it has the permit that the task's holding had.
	isQueued, isLeft bool
	permit           *permit

	hasEnded bool
	found    Provisioned
	err      error
}

func (l *launch) hasSucceeded() bool { return l.hasEnded && l.err == nil }

func newSearch(ctx context.Context, t *taskRun) *search {
	return &search{taskRun: t, sink: t.events(ctx), resumed: map[string]bool{}, lock: make(chan struct{}, 1)}
}

// change runs work under the lock, unless the search is over.
func (s *search) change(work func()) {
	s.lock <- struct{}{}
	defer func() { <-s.lock }()
	if !s.isClosed {
		work()
		s.progressed.Broadcast()
	}
}

// close gives back what the queue has granted to the launches that were left in providers' queues. Their clusters stay on record.
func (s *search) close() {
	s.change(func() {
		s.isClosed = true
		s.queue.forgetQueued(s.taskRun, s.launches)
	})
}

// spec returns the attempt for a call that must spare the clusters of the launches that are under way.
func (s *search) spec() AttemptSpec {
	attempt := s.attemptSpec()
	s.change(func() {
		for _, l := range s.launches {
			attempt.Spare = append(attempt.Spare, l.cluster)
		}
	})
	return attempt
}

// start runs a launch in the background.
func (s *search) start(ctx context.Context, l *launch, run func(AttemptSpec) (Provisioned, error)) {
	q, t, attempt := s.queue, s.taskRun, s.spec()
	attempt.Cluster, attempt.KeepsPlace = l.cluster, l.queue != nil
	onHolding := func(change func(*holding)) {
		if !l.isLeft { // the task's holding is then another launch's
			q.onHolding(t, change)
		}
	}
	attempt.Named = func(cluster string) {
		s.change(func() {
			l.cluster = cluster
			onHolding(func(h *holding) { h.cluster = cluster })
		})
	}
	attempt.Queued = func() {
		s.change(func() {
			l.isQueued = l.queue != nil
			onHolding(func(h *holding) { q.throttle.queue(h.permit) })
		})
		s.showProgress(ctx, l)
	}
	t.mayHaveCluster = true
	s.change(func() { s.launches = append(s.launches, l) })
	t.launching.Go(func() {
		found, err := run(attempt)
		s.change(func() { l.hasEnded, l.found, l.err = true, found, err })
	})
}

// until returns once a test of the launches passes, or ctx ends.
func (s *search) until(ctx context.Context, test func() bool) {
	for {
		s.lock <- struct{}{}
		progressed, passed := s.progressed.Next(), test()
		<-s.lock
		if passed {
			return
		}
		select {
		case <-progressed:
		case <-ctx.Done():
			return
		}
	}
}

// awaitLaunch returns once the launch that the task follows has ended or is queued, or another has succeeded.
// It takes no context, as the launch ends with its own.
func (s *search) awaitLaunch(l *launch) (isQueued bool) {
	s.until(context.Background(), func() bool {
		isOver := l.hasEnded || slices.ContainsFunc(s.launches, (*launch).hasSucceeded)
		isQueued = l.isQueued && !isOver
		return isOver || isQueued
	})
	return isQueued
}

// untilOneEnds returns a context that ends with errAgain when a launch does.
func (s *search) untilOneEnds(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var isAlone bool
	s.change(func() { isAlone = len(s.launches) == 0 })
	if !isAlone { // most of a long line has no use for a goroutine
		s.launching.Go(func() {
			s.until(ctx, func() bool { return slices.ContainsFunc(s.launches, func(l *launch) bool { return l.hasEnded }) })
			cancel(errAgain)
		})
	}
	return ctx, func() { cancel(nil) }
}

// takeEnded removes a launch that has ended, and returns it. A success comes first, and then the launch that the task follows.
func (s *search) takeEnded() (ended *launch) {
	s.change(func() {
		for _, l := range s.launches {
			if l.hasEnded && (ended == nil || !ended.hasSucceeded() && (l.err == nil || !l.isLeft)) {
				ended = l
			}
		}
		s.launches = slices.DeleteFunc(s.launches, func(l *launch) bool { return l == ended })
	})
	return ended
}

// withProgress returns the sink of a launch, which keeps its latest progress.
func (s *search) withProgress(ctx context.Context, l *launch) event.Sink {
	return func(e event.Event) {
		s.sink.Send(e)
		if e.Kind == event.Progress && e.Text != "" {
			s.change(func() {
				l.progress = e.Text
				s.showLocked(ctx, l)
			})
		}
	}
}

func (s *search) showProgress(ctx context.Context, l *launch) {
	s.change(func() {
		l.isShown = true
		s.showLocked(ctx, l)
	})
}

// showLocked records what a launch waits for. If that fails, so does the task's next write.
func (s *search) showLocked(ctx context.Context, l *launch) {
	switch {
	case l.hasEnded:
	case l.isLeft:
		_ = s.saveLocked(ctx)
	case l.isShown && !l.isQueued:
		_ = s.report(ctx, store.JobStarting, l.progress)
	}
}

// takeUp removes or resumes what earlier launches have left. It returns a cluster whose launch the task must follow, if there is one.
func (s *search) takeUp(ctx, seeking context.Context) (followed *Leftover, _ error) {
	if !s.mayHaveCluster { // the queue would take a cluster that was left behind for someone else's, and wait for it to go
		return nil, nil
	}
	leftovers, err := s.Infra.TakeUp(seeking, s.spec(), s.sink)
	if err != nil {
		return nil, err
	}
	for _, left := range leftovers {
		if left.Queue == nil {
			followed = &left
			continue
		}
		l := &launch{grant: grant{part: &left.Part}, queue: left.Queue, cluster: left.Cluster, isLeft: true}
		hasFailed := s.resumed[left.Cluster]
		s.resumed[left.Cluster] = true
		s.onlyWaits.Store(false)
		s.start(ctx, l, func(attempt AttemptSpec) (Provisioned, error) {
			if hasFailed {
				_ = wake.After(seeking, outagePause) // what follows ends with the same context
			}
			if !left.HasPlace {
				s.withProgress(ctx, l).Progressf("removing what an earlier launch left there")
				return Provisioned{}, errors.Join(s.remove(seeking, attempt), errAgain)
			}
			attempt.TakeAdmitted = func() *Admitted { return nil }
			return s.Infra.Provision(seeking, attempt, PlaceRules{Accepts: left.Part.Accepts}, s.withProgress(ctx, l))
		})
	}
	return followed, s.save(ctx)
}
