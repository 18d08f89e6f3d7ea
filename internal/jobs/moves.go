package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/deadline"
	"github.com/aloft-run/aloft/internal/store"
)

// A task gives up its machines only once it has the next. It launches a spare cluster while it runs, is sent SIGTERM when
// that is up, and has it as its next attempt's in the same write that releases the old one.

const (
	// moveGrace is the time that a job gets to save before a move.
	moveGrace = 5 * time.Minute
	// spareLife is how long a spare cluster is counted on, which is less than its idle timer.
	spareLife = (releaseAfter - 2) * time.Minute
	// sparePatience is how long a spare cluster waits for its turn in the queue.
	sparePatience = 30 * time.Second
	// The job's reports are read this often, and at first sooner.
	progressEvery, firstProgress = time.Minute, time.Second
)

// steer follows the progress of the watched attempt, and moves the task when the policy says so.
func (t *taskRun) steer(ctx, watching context.Context, interrupt context.CancelCauseFunc) {
	var ways []Way
	var looked, due time.Time
	for pause := firstProgress; wake.After(watching, pause) == nil; pause = min(2*pause, progressEvery, max(time.Until(due), time.Second)) {
		err := t.readProgress(ctx, watching)
		state := t.state()
		switch a := state.Latest(); {
		case err != nil, a.Preemption != nil, len(a.Queues) > 0, t.stopped.Err() != nil:
			due = time.Now().Add(progressEvery)
		case state.Course.Spare != nil:
			err = t.resumeMove(ctx, watching)
		default:
			if time.Since(looked) >= waysLife {
				if found, _, err := t.Infra.Ways(watching, t.attemptSpec(), PlaceRules{}); err == nil {
					ways, looked = found, time.Now()
				}
				if p := a.Placement.Purchase; p.Kind == deadline.Spot && time.Since(t.heard()) < progressEvery {
					t.see(ctx, p.Key, deadline.Kept, 0)
				}
			}
			due, err = t.reconsider(ctx, watching, ways, due)
		}
		if _, isUnsaved := errors.AsType[unsavedError](err); isUnsaved || errors.Is(err, store.ErrStale) {
			interrupt(unsavedError{err})
			return
		}
	}
}

// reconsider asks the policy about a task that runs, and returns when to do so again. Before it is due, only a need is acted on.
func (t *taskRun) reconsider(ctx, watching context.Context, ways []Way, due time.Time) (time.Time, error) {
	ways, _ = t.affordableWays(ways)
	if len(ways) == 0 { // the node sees to the budget
		return time.Now().Add(progressEvery), nil
	}
	c, err := t.decide(ctx, ways)
	if err != nil || time.Now().Before(due) && !c.IsUrgent {
		return due, err
	}
	due = time.Now().Add(c.Within)
	for len(c.ways) > 0 && watching.Err() == nil {
		shadow := &taskRun{jobRun: t.jobRun, index: t.index, isSpare: true}
		granted, ok := shadow.awaitSpareTurn(watching, c.ways)
		if !ok { // its limits may have room for the new machines only in place of the old
			c.Release, c.Why = c.Release || c.IsUrgent, c.ways[0].try.Why
			break
		}
		if !t.affordsSpare(granted.way) { // it may have the money for one cluster at a time
			t.queue.drop(shadow)
			c.Release, c.Why = c.Release || c.IsUrgent, c.ways[0].try.Why
			break
		}
		if isDone, err := t.launchSpare(ctx, watching, shadow, granted, c.sureBy); isDone || err != nil {
			return due, err
		}
		c.ways = slices.DeleteFunc(slices.Clone(c.ways), func(w Way) bool { return w.Key == granted.way.Key })
	}
	if c.Release && watching.Err() == nil {
		t.preempt(t.attemptSpec().Attempt.Epoch, store.Preemption{At: time.Now(), Grace: moveGrace, Move: "it was stopped, as " + c.Why})
	}
	return due, nil
}

// awaitSpareTurn has a spare cluster stand in the line like any other, for a short while.
func (t *taskRun) awaitSpareTurn(watching context.Context, ways []Way) (grant, bool) {
	own := &ticket{run: t, ways: ways, answer: make(chan error, 1), news: make(chan struct{}, 1)}
	t.queue.join(own)
	select {
	case err := <-own.answer:
		if err != nil {
			return grant{}, false
		}
	case <-watching.Done():
	case <-time.After(sparePatience):
	}
	t.queue.change(func() { own.hasLeft = true })
	return t.queue.granted(t)
}

// affordsSpare reports whether the budget would pay for both clusters, for as long as the spare can outlive its controller.
func (t *taskRun) affordsSpare(way *Way) bool {
	state, now := t.state(), time.Now()
	state.Course.Spare = &store.SpareCluster{Since: now, HourlyCost: way.try.Price}
	funded := state.FundedUntil(now)
	return funded.IsZero() || funded.Sub(now) >= store.SpareAllowance
}

// launchSpare makes one try beside the task's own machines, and reports whether it succeeded. shadow has the queue's grant for it.
func (t *taskRun) launchSpare(ctx, watching context.Context, shadow *taskRun, granted grant, sureBy time.Time) (isDone bool, err error) {
	q, way := t.queue, granted.way
	defer func() {
		if !isDone || way.try.Probe {
			q.drop(shadow)
		}
	}()
	// The node must know what is at stake, in case this controller dies.
	spare := &store.SpareCluster{Since: time.Now(), HourlyCost: way.try.Price}
	if err := t.setCourse(ctx, func(own *store.JobCourse) { own.Spare = spare }); err != nil {
		return false, err
	} else if err := t.readProgress(ctx, watching); err != nil {
		return false, err
	}

	attempt, where := t.spareSpec(), granted.narrow(PlaceRules{})
	attempt.Named = func(cluster string) { q.onHolding(shadow, func(h *holding) { h.cluster = cluster }) }
	var hasWaited atomic.Bool
	attempt.Queued = func() {
		hasWaited.Store(true)
		q.onHolding(shadow, func(h *holding) { q.throttle.queue(h.permit) })
	}
	launching, cancel := context.WithTimeout(watching, max(2*way.try.Restart, store.SpareAllowance-releaseAfter*time.Minute))
	defer cancel()
	kept := *way
	kept.try.Probe = false // it is removed below, with the other spares that come to nothing
	found, failure := t.buy(ctx, launching, &kept, sureBy, attempt, where, t.events(ctx))
	_, soldOut := errors.AsType[*NoCapacityError](failure)
	q.onHolding(shadow, func(h *holding) { q.launched(h, failure == nil, soldOut) })

	if failure == nil && !way.try.Probe {
		ready := store.SpareCluster{Since: found.Since, HourlyCost: found.HourlyCost, Placement: &found.Placement, Ready: time.Now()}
		if err := t.set(ctx, func(state *store.JobTask) {
			state.Course.Spare, state.Buckets = &ready, withBuckets(state.Buckets, found.Buckets)
		}); err != nil {
			return false, unsavedError{err}
		}
		return true, t.resumeMove(ctx, watching)
	} else if failure == nil {
		t.notef(ctx, "A probe found machines on %s. The job moves there if they last.", way.Infra)
	}
	return failure == nil, t.removeSpare(ctx, watching, failure == nil || !soldOut && !hasWaited.Load())
}

// spareSpec returns the attempt for a call that must leave the task's own cluster alone.
func (t *taskRun) spareSpec() AttemptSpec {
	attempt := t.attemptSpec()
	attempt.Spare, attempt.TakeAdmitted = []string{attempt.Attempt.Placement.Cluster}, func() *Admitted { return nil }
	return attempt
}

// removeSpare takes the spare cluster down. If the watch ends first, the attempt's release does.
func (t *taskRun) removeSpare(ctx, watching context.Context, wasBilled bool) error {
	if err := t.remove(watching, t.spareSpec()); err != nil {
		return err
	}
	return t.setCourse(ctx, func(own *store.JobCourse) {
		if wasBilled {
			own.Overhead += own.Spare.Cost(time.Now())
		}
		own.Spare = nil
	})
}

// resumeMove has the job save if its spare cluster is ready, and otherwise removes what there is of that.
func (t *taskRun) resumeMove(ctx, watching context.Context) error {
	state := t.state()
	spare := state.Course.Spare
	if spare.Placement == nil || time.Since(spare.Ready) > spareLife-moveGrace {
		defer t.queue.dropSpare(t)
		return t.removeSpare(ctx, watching, true)
	}
	to := spare.Placement
	why := fmt.Sprintf("it was moved to %s on %s, as %s", to.Purchase.Kind, to.Infra, to.Purchase.Why)
	t.preempt(state.Latest().Epoch, store.Preemption{At: time.Now(), Grace: moveGrace, Move: why})
	return nil
}

// nextPlacement returns the spare cluster of an attempt that has ended, if the task goes on and the cluster is still good for that.
func (t *taskRun) nextPlacement(ctx context.Context) *store.Placement {
	state, o := t.state(), t.attemptSpec()
	spare := state.Course.Spare
	if spare == nil || spare.Placement == nil || state.Status != store.JobRecovering || time.Since(spare.Ready) > spareLife {
		return nil
	}
	looking, cancel := context.WithTimeout(ctx, finalCheckTimeout)
	defer cancel()
	o.Attempt.Placement = spare.Placement
	if loss, err := t.Infra.FindLoss(looking, o); loss != nil || err != nil {
		return nil
	}
	return spare.Placement
}

// moveTo releases an attempt whose cluster is gone, and opens the next on the spare cluster.
func (t *taskRun) moveTo(ctx context.Context, next *store.Placement) error {
	if err := t.trimOldest(ctx); err != nil {
		return err
	}
	t.queue.change(func() {
		t.queue.freeLocked(t, t.attemptSpec().Attempt.Placement, false)
		t.queue.dropLocked(t.key())
	})
	defer t.queue.dropSpare(t)
	return t.set(ctx, func(state *store.JobTask) {
		state.Latest().Released, state.Course.Spare = time.Now(), nil
		t.open(state)
		state.Latest().Placement = next
		notePlacement(state)
	})
}

// dropSpare takes back what the queue has granted to a task's spare cluster.
func (q *queue) dropSpare(t *taskRun) {
	q.change(func() { q.dropLocked(t.spareKey()) })
}

func (t *taskRun) spareKey() taskKey { return taskKey{job: t.job.ID, task: t.index, isSpare: true} }
