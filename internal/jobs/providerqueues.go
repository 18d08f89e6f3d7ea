package jobs

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/scheduler"
	"github.com/aloft-run/aloft/internal/store"
)

// Queue is a provider's own queue for one kind of node, such as a Slurm partition's.
type Queue struct {
	// Key tells it from the task's other queues, and Infra names it for display.
	Key, Infra string
	// Timeout is how long a task waits there before it turns to the paid ways that come after it. A negative time is for ever.
	Timeout time.Duration
}

// indexIn finds the queue among those that a task is in. It returns -1 if the task is not in it, or if the queue is nil.
func (q *Queue) indexIn(entries []store.QueueEntry) int {
	return slices.IndexFunc(entries, func(e store.QueueEntry) bool { return q != nil && e.Queue == q.Key })
}

// Leftover is a cluster of an earlier launch that has not run the task.
type Leftover struct {
	Cluster string
	Part    Part
	// Queue is set if the cluster is in one. If it no longer HasPlace there, it is to be removed.
	Queue    *Queue
	HasPlace bool
}

func queueKey(offer provider.Offer) string {
	return fmt.Sprint(offer.Provider, "/", offer.Region, "/", offer.Zone, " ", offer.Accelerator)
}

// queuedPart returns the part of a choice, and the queue in which it would wait, if there is one.
// The tasks of a group must all go to one place, so they are left in no queue.
func queuedPart(m *cluster.Manager, o AttemptSpec, choice plan.Choice) (Part, *Queue) {
	part := partOf(o.Task, choice)
	p, _ := m.Provider(choice.Offer.Provider) // one that is unknown has no queue
	queuer, mayQueue := p.(provider.Queuer)
	if !mayQueue || o.Job.Group {
		return part, nil
	}
	timeout, hasQueue := queuer.QueueTimeout(choice.Offer, choice.Request)
	if !hasQueue {
		return part, nil
	}
	queue := &Queue{Key: queueKey(choice.Offer), Infra: m.Describe(choice.Offer.Place), Timeout: timeout}
	if wanted := choice.Offer.Accelerator; wanted.Count > 0 {
		queue.Infra += " for " + wanted.String()
	}
	part.Accepts = func(c plan.Choice) bool { return queueKey(c.Offer) == queue.Key }
	return part, queue
}

// isPaid reports whether a way rents machines, where the others wait for the user's own.
func (w *Way) isPaid() bool { return w.Site == nil && w.Queue == nil && w.Parts[0].HourlyCost > 0 }

// openWays leaves out the queues that a task is in already, and the paid ways for which it has not waited long enough.
// changes is when the next of those opens, or zero.
func openWays(ways []Way, state store.JobTask, now time.Time) (open []Way, changes time.Time) {
	a := state.Latest()
	if len(a.Queues) == 0 && state.Rules.BurstAfter == nil {
		return ways, changes // the jobs of a sweep go on sharing them
	}
	paidFrom, neverPaid := state.BurstsAt(), false
	for _, way := range ways {
		at := way.Queue.indexIn(a.Queues)
		switch {
		case at >= 0 && state.Rules.BurstAfter != nil:
		case at >= 0:
			neverPaid = neverPaid || way.Queue.Timeout < 0
			if overdue := a.Queues[at].Since.Add(way.Queue.Timeout); overdue.After(paidFrom) {
				paidFrom = overdue
			}
		case way.isPaid() && neverPaid:
		case way.isPaid() && now.Before(paidFrom):
			if changes.IsZero() {
				changes = paidFrom
			}
		default:
			open = append(open, way)
		}
	}
	return open, changes
}

// leaveInQueue frees the task to try its other ways, while the launch that it has followed waits in its provider's queue.
func (s *search) leaveInQueue(ctx context.Context, l *launch) error {
	q, t := s.queue, s.taskRun
	s.change(func() {
		l.isLeft = true
		q.onHolding(t, func(h *holding) {
			l.permit, h.permit = h.permit, nil
			q.trackQueuedLocked(t, s.launches)
			q.dropLocked(t.key())
			q.expectLocked(t, t.state())
		})
	})
	if err := s.save(ctx); err != nil {
		return err
	}
	return errAgain
}

// save makes the attempt's record, and the queue's account, agree with the launches that are left in providers' queues.
func (s *search) save(ctx context.Context) (err error) {
	s.change(func() {
		s.queue.change(func() { s.queue.trackQueuedLocked(s.taskRun, s.launches) })
		err = s.saveLocked(ctx)
	})
	return err
}

func (s *search) saveLocked(ctx context.Context) error {
	saved := s.attemptSpec().Attempt.Queues
	var entries []store.QueueEntry
	for _, l := range s.launches {
		if !l.isLeft {
			continue
		}
		entry := store.QueueEntry{Queue: l.queue.Key, Infra: l.queue.Infra, Since: time.Now(), Reason: l.progress}
		if at := l.queue.indexIn(saved); at >= 0 {
			entry.Since = saved[at].Since
		}
		entries = append(entries, entry)
	}
	if slices.Equal(entries, saved) {
		return nil
	} else if err := s.set(ctx, func(state *store.JobTask) { state.Latest().Queues = entries }); err != nil {
		return unsavedError{err}
	}
	return nil
}

// withdraw takes an attempt that has been placed out of its other queues, in the background. Once stop is called, the rest is
// left to the attempt's release.
func (t *taskRun) withdraw(ctx context.Context) (stop func()) {
	attempt := t.attemptSpec()
	if len(attempt.Attempt.Queues) == 0 {
		return func() {}
	}
	attempt.Spare = []string{attempt.Attempt.Placement.Cluster}
	removing, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if t.remove(removing, attempt) == nil {
			_ = t.set(ctx, func(state *store.JobTask) { state.Latest().Queues = nil }) // the watch's next write finds the failure too
		}
	}()
	return func() { cancel(); <-done }
}

// queuedKey is that of the holding which stands for all of a task's places in providers' queues.
func (t *taskRun) queuedKey() taskKey { return taskKey{job: t.job.ID, task: t.index, isQueued: true} }

// trackQueuedLocked counts a task's places in providers' queues against its limits. It will keep only one, so they count as the largest.
func (q *queue) trackQueuedLocked(t *taskRun, launches []*launch) {
	delete(q.holdings, t.queuedKey())
	h := &holding{run: t, began: time.Now()}
	for _, l := range launches {
		if !l.isLeft {
			continue
		}
		if l.part.gpus() > h.total[scheduler.GPUs] {
			h.accelerator = l.part.Accelerator.Name
		}
		for kind, amount := range l.part.total() {
			h.total[kind] = max(h.total[kind], amount)
		}
		q.holdings[t.queuedKey()] = h
	}
}

func (q *queue) forgetQueued(t *taskRun, launches []*launch) {
	q.change(func() {
		delete(q.holdings, t.queuedKey())
		for _, l := range launches {
			q.throttle.release(l.permit)
		}
	})
}
