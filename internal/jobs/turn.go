package jobs

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// admissionLife is how long a task that joined the line may launch without being admitted again.
	admissionLife = 10 * time.Second
	// reservationLag keeps reservations that last a moment out of the records.
	reservationLag = time.Second
)

func (t *taskRun) waysKey() waysKey { return waysKey{t.job.Submission, t.job.Variant, t.index} }

// wayFinder lists the ways that are open to a task, and says when that changes, if it knows.
type wayFinder func() (open []Way, changes time.Time, _ error)

// awaitTurn puts the task in the line, and returns once the scheduler has started it, or seeking has ended.
// It gives errAgain when the task's ways change. Records are written under ctx.
func (t *taskRun) awaitTurn(ctx, seeking context.Context, lookUp wayFinder) (_ grant, err error) {
	state := t.state()
	own := &ticket{
		run: t, recovering: isRecovery(state) || t.isGroupStarting(), reserved: state.Reserved,
		answer: make(chan error, 1), news: make(chan struct{}, 1),
	}
	var changes time.Time
	if own.ways, changes, err = lookUp(); err != nil {
		return grant{}, err
	}
	if !changes.IsZero() {
		var cancel context.CancelFunc
		seeking, cancel = context.WithDeadlineCause(seeking, changes, errAgain)
		defer cancel()
	}
	if len(own.ways) == 0 {
		t.queue.expectWithin(t.job.ID, 0)
		t.admitted.Store(nil)
		return grant{}, cmp.Or(wake.After(seeking, waysLife), errAgain)
	}
	own.lasts = t.longestHold(own.ways[0].Parts)
	joined := time.Now()
	t.queue.join(own)
	err = t.standInLine(ctx, seeking, own, lookUp)
	if state.BurstsAt().After(joined) && len(state.Latest().Queues) == 0 {
		err = cmp.Or(t.delayBurst(ctx, own), err)
	}
	if err != nil {
		t.queue.change(func() {
			own.hasLeft = true
			if errors.Is(err, errAgain) {
				t.queue.expectLocked(t, t.state())
			}
		})
		t.dropGrants() // its turn may have come at that very moment
		return grant{}, err
	}
	t.onlyWaits.Store(false)
	granted, _ := t.queue.granted(t)
	return granted, nil
}

// delayBurst has burst_after count from when a limit last held the task back, or a long sweep would send all its later jobs to a cloud.
func (t *taskRun) delayBurst(ctx context.Context, own *ticket) error {
	t.queue.mu.Lock()
	limited := own.limited
	t.queue.mu.Unlock()
	if limited.IsZero() {
		return nil
	} else if err := t.set(ctx, func(state *store.JobTask) { state.Latest().Limited = limited }); err != nil {
		return unsavedError{err}
	}
	return nil
}

// longestHold is the longest that some tasks, which start together, can hold machines. It is 0 if one of them has no bound.
func (r *jobRun) longestHold(parts []Part) (longest time.Duration) {
	for _, part := range parts {
		state := r.tasks[part.Task].state()
		if state.Rules.MaxDuration == 0 {
			return 0
		}
		longest = max(longest, max(0, state.TimeLeft(time.Now()))+state.Rules.KeepFailed+launchAllowance)
	}
	return longest
}

func (t *taskRun) standInLine(ctx, seeking context.Context, own *ticket, lookUp wayFinder) (err error) {
	stale, look := time.After(admissionLife), time.After(waysLife)
	var record <-chan time.Time
	for err == nil {
		select {
		case err := <-own.answer:
			return err
		case <-seeking.Done():
			err = context.Cause(seeking)
		case <-stale:
			t.admitted.Store(nil)
		case <-look: // places come and go while a job waits
			// A task that only waits writes nothing, so it would never learn that another controller has had the job, and taken its room.
			if err := t.fence(ctx); errors.Is(err, store.ErrStale) {
				return err
			}
			if ways, _, err := lookUp(); err == nil && len(ways) > 0 {
				t.queue.change(func() { own.ways = ways })
			}
			stale, look = time.After(admissionLife), time.After(waysLife)
		case <-own.news:
			if record == nil {
				record = time.After(reservationLag)
			}
		case <-record:
			record = nil
			t.queue.mu.Lock()
			since := own.reserved
			t.queue.mu.Unlock()
			if err = t.set(ctx, func(state *store.JobTask) { state.Reserved = since }); err != nil {
				err = unsavedError{err}
			}
		}
	}
	return err
}

// dropGrants gives back what the task was granted. The task that picks a group's place was granted for them all.
func (t *taskRun) dropGrants() {
	if t.job.Group && !t.hasGroupPlace() {
		t.queue.drop(t.tasks...)
	} else {
		t.queue.drop(t)
	}
}
