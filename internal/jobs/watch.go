package jobs

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	redialPause    = 100 * time.Millisecond
	maxRedialPause = 15 * time.Second
	// finalCheckTimeout bounds each question about an attempt whose fate is all but settled.
	finalCheckTimeout = 10 * time.Second
	// cancelGrace is how long a cancelled job gets before its cluster is taken from under it.
	cancelGrace = 5 * time.Second
)

// lossError ends the watch on an attempt that has lost a node.
type lossError struct{ *provider.Loss }

func (e lossError) Error() string { return e.Cause }

// unsavedError is a failure of the store, which unlike one of a node ends the run.
type unsavedError struct{ error }

func (e unsavedError) Unwrap() error { return e.error }

// watch starts the placed attempt unless it has started, and follows it to its
// end. Only the agent or the provider can say that it has ended: silence never does.
func (t *taskRun) watch(ctx context.Context) error {
	log, err := t.openLog(ctx)
	if err != nil {
		return err
	}
	t.following.Add(1)
	defer t.following.Add(-1)
	watching, interrupt := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer interrupt(nil)
	helpers.Add(1)
	spare := context.AfterFunc(t.stopped, func() {
		defer helpers.Done()
		t.revoke(ctx, watching, interrupt)
	})
	t.startHelpers(ctx, watching, interrupt, &helpers)

	ended, err := t.followToEnd(ctx, watching, interrupt, log)
	if spare() {
		helpers.Done()
	}
	interrupt(err)
	helpers.Wait()
	return t.conclude(ctx, &ended, err, log)
}

// startHelpers starts what else the task's rules have going on during a watch.
func (t *taskRun) startHelpers(ctx, watching context.Context, interrupt context.CancelCauseFunc, helpers *sync.WaitGroup) {
	if t.hasDeadline() {
		helpers.Go(func() { t.steer(ctx, watching, interrupt) })
	}
	if t.state().Rules.Preemptible || t.hasDeadline() {
		helpers.Go(func() { t.awaitPreemption(ctx, watching, interrupt) })
	}
	if t.job.Group {
		helpers.Go(func() { t.updateHosts(ctx, watching) })
		helpers.Go(func() { t.holdAuxiliary(watching) })
	}
}

// conclude closes the log, and records the outcome of a watch that has ended with the job or with err.
func (t *taskRun) conclude(ctx context.Context, ended *wire.Job, err error, log *logWriter) error {
	var v outcome
	refusal, isRefused := errors.AsType[*RefusedError](err)
	loss, isLost := errors.AsType[lossError](err)
	_, isStopped := errors.AsType[*stopError](err)
	switch {
	case ctx.Err() != nil:
		return errors.Join(context.Cause(ctx), log.close())
	case err == nil:
		v = t.outcomeOfJob(ctx, *ended, nil)
	case isLost:
		v = t.outcomeOfLoss(ctx, loss.Loss, log)
		v.isGone = loss.HeadGone
	case isRefused:
		v = outcome{status: refusal.Status, cause: refusal.Error()}
	case isStopped, wire.HasCode(err, wire.Superseded) && t.stopped.Err() != nil:
		v = outcome{status: store.JobCancelled, cause: context.Cause(t.stopped).Error()}
	case errors.Is(err, errPreempted), wire.HasCode(err, wire.Superseded): // perhaps by an earlier controller, which was ending the task
		v = outcome{status: store.JobCancelled, cause: "it was cancelled"}
	default:
		return errors.Join(err, log.close())
	}
	if err := log.close(); err != nil {
		return err
	}
	v = t.unlessRevokedForLoss(ctx, t.unlessPreempted(v))
	if err := t.learnFromEnd(ctx, v); err != nil {
		return err
	}
	return t.finish(ctx, v)
}

// followToEnd keeps a connection to the head. The provider is asked only while there
// is none, or for as long as the attempt has workers, whose loss would not break it.
func (t *taskRun) followToEnd(ctx, watching context.Context, interrupt context.CancelCauseFunc, log *logWriter) (wire.Job, error) {
	guard := lossWatcher{task: t, interrupt: interrupt}
	t.followed.Store(nil)
	defer guard.stop()
	hasWorkers := len(t.attemptSpec().Attempt.Placement.IPs) > 1
	if hasWorkers {
		guard.start(watching)
	}
	for failures, told := 0, ""; ; failures++ {
		var ended wire.Job
		began := time.Now()
		head, err := t.Infra.Dial(watching, t.attemptSpec())
		if err == nil {
			ended, err = t.follow(ctx, watching, head, log, func() {
				if !hasWorkers {
					guard.stop()
				}
			})
			head.Close()
		}
		_, isRefused := errors.AsType[*RefusedError](err)
		_, isUnsaved := errors.AsType[unsavedError](err)
		if err == nil || isRefused || isUnsaved || wire.HasCode(err, wire.Superseded) {
			return ended, err
		} else if watching.Err() != nil {
			return wire.Job{}, context.Cause(watching)
		}
		guard.start(watching)
		if time.Since(began) > time.Minute {
			failures, told = 0, ""
		}
		if failures > 2 && told != err.Error() {
			told = err.Error()
			t.notef(ctx, "It is left to run, as its provider has not said that it is lost: %v", err)
		}
		if err := wake.After(watching, redialDelay(failures)); err != nil {
			return wire.Job{}, err
		}
	}
}

// follow works on one connection. It calls inTouch when only the job's end is left to wait for.
func (t *taskRun) follow(ctx, watching context.Context, head Head, log *logWriter, inTouch func()) (wire.Job, error) {
	id := t.nodeJobID()
	if id == 0 {
		var err error
		if id, err = t.submit(ctx, watching, head); err != nil {
			return wire.Job{}, err
		}
	}
	t.followed.Store(&head)
	inTouch()
	ended, err := head.ReadLog(watching, wire.ReadLogRequest{ID: id, Offset: log.offset(), Follow: true}, log)
	if wire.HasCode(err, wire.NoSuchJob) {
		return wire.Job{Status: wire.FailedDriver, Reason: "its head no longer knows of it", Disrupted: true}, nil
	}
	return ended, err
}

// nodeJobID is the head's number for the open attempt, which is 0 until it has been submitted.
func (t *taskRun) nodeJobID() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.job.Tasks[t.index].Latest().NodeJobID
}

func (t *taskRun) submit(ctx, watching context.Context, head Head) (int, error) {
	if t.job.Group {
		if err := t.awaitGroup(watching, head); err != nil {
			return 0, err
		}
		if err := t.saveGroupReady(ctx); err != nil {
			return 0, unsavedError{err}
		}
		if err := t.setHosts(ctx, watching, head, t.hosts(t.states())); err != nil {
			return 0, err
		}
	}
	if t.stopped.Err() != nil { // Submit then only finds what an earlier call has started
		if err := head.Revoke(watching); err != nil {
			return 0, err
		}
	}
	id, err := head.Submit(watching)
	if err != nil {
		return 0, err
	}
	err = t.set(ctx, func(state *store.JobTask) {
		state.Latest().NodeJobID = id
		start(state, time.Now())
		if state.Status != store.JobCancelling {
			state.Status, state.Details = store.JobRunning, ""
		}
	})
	if err != nil {
		return 0, unsavedError{err}
	}
	return id, nil
}

// lossWatcher interrupts a watch when the provider says that a node is lost.
type lossWatcher struct {
	task      *taskRun
	interrupt context.CancelCauseFunc
	cancel    context.CancelFunc
	done      sync.WaitGroup
}

func (g *lossWatcher) start(ctx context.Context) {
	if g.cancel != nil {
		return
	}
	ctx, g.cancel = context.WithCancel(ctx)
	g.done.Go(func() {
		events := g.task.events(ctx)
		_ = backoff(time.Second).Do(ctx, func(int) error { // it fails only when the watcher is stopped
			loss, err := g.task.Infra.AwaitLoss(ctx, g.task.attemptSpec())
			if err == nil {
				g.interrupt(lossError{loss})
			} else if ctx.Err() == nil {
				events.Warnf("Its provider could not be asked about its machines: %v", err)
			}
			return retry.Again(err)
		})
	})
}

func (g *lossWatcher) stop() {
	if g.cancel != nil {
		g.cancel()
		g.done.Wait()
		g.cancel = nil
	}
}

// revoke has the head end the attempt. A pool's worker outlives the job, so there it is waited for.
func (t *taskRun) revoke(ctx, watching context.Context, interrupt context.CancelCauseFunc) {
	stop, _ := errors.AsType[*stopError](context.Cause(t.stopped))
	if err := t.set(ctx, func(state *store.JobTask) { state.Status, state.Details = store.JobCancelling, stop.why }); err != nil {
		interrupt(unsavedError{err})
		return
	}
	var expired <-chan time.Time
	if how := stop.how; t.job.Pool == "" && (!how.Graceful || how.Timeout > 0) {
		expired = time.After(cmp.Or(how.Timeout, cancelGrace))
	}
	t.revokeOnHead(watching, expired, func() { interrupt(stop) })
}

// revokeOnHead tells the head until it has heard, and returns when the watch ends. It calls giveUp if that is not before expired.
func (t *taskRun) revokeOnHead(watching context.Context, expired <-chan time.Time, giveUp func()) {
	var telling sync.WaitGroup
	defer telling.Wait()
	telling.Go(func() {
		_ = backoff(redialPause).Do(watching, func(attempt int) error { // it fails only when the watch has ended
			if err := t.onHead(watching, func(head Head) error { return head.Revoke(watching) }); err != nil {
				return retry.After(redialDelay(attempt-1), err)
			}
			return nil
		})
	})
	select {
	case <-expired:
		giveUp()
	case <-watching.Done():
	}
}

func (t *taskRun) onHead(ctx context.Context, call func(Head) error) error {
	head, err := t.Infra.Dial(ctx, t.attemptSpec())
	if err != nil {
		return err
	}
	defer head.Close()
	return call(head)
}

// redialDelay is the pause before a head is dialled again.
func redialDelay(failures int) time.Duration {
	return min(backoff(redialPause).Delay(failures+1), maxRedialPause)
}
