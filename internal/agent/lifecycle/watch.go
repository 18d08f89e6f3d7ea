package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/agent/peers"
	"github.com/aloft-run/aloft/internal/agent/proc"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	heartbeatEvery = 15 * time.Second
	// retryEvery paces attempts at a teardown that fails.
	retryEvery = 15 * time.Second
	// never is a wait that only a change ends.
	never = 24 * time.Hour
)

var errRemoving = errors.New("the cluster is shutting itself down, because it was idle")

// Run watches the node until ctx ends or the node has removed itself.
func (l *Life) Run(ctx context.Context) {
	if notice := l.node.Identity.Notice; notice != nil {
		go l.awaitNotice(ctx, *notice)
	}
	watch := l.watchHead
	if l.node.Identity.Index == 0 {
		watch = l.watchIdleness
		go l.watchPrimaries(ctx)
		go func() {
			for wake.After(ctx, heartbeatEvery) == nil {
				l.pollWorkers(ctx)
			}
		}()
	}
	for {
		l.mu.Lock()
		ending, changed := l.state.Ending, l.changed.Next()
		l.mu.Unlock()
		if ending != nil {
			l.tearDown(ctx, *ending)
			return
		}
		wait, also := watch(ctx)
		select {
		case <-time.After(wait):
		case <-changed:
		case <-also:
		case <-ctx.Done():
			return
		}
	}
}

// pollWorkers sends the heartbeat, and reports whether a terminal on a worker keeps the cluster busy.
func (l *Life) pollWorkers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	var terminals atomic.Int64
	l.node.Workers.Each(ctx, func(_ int, conn *wire.Conn) error {
		open, err := wire.Heartbeat.Call(ctx, conn, wire.None{})
		terminals.Add(int64(open))
		return err
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.state.Policy.Autodown
	busy := terminals.Load() > 0 && a != nil && a.WaitFor == wire.WaitForJobsAndSSH
	if busy {
		l.active = time.Now()
	}
	return busy
}

// watchIdleness begins the teardown if it is due, and otherwise says when to look again.
func (l *Life) watchIdleness(ctx context.Context) (time.Duration, <-chan struct{}) {
	jobs, lastJob, queueChanged := l.node.Queue.Activity()
	l.mu.Lock()
	autodown, since, terminals, held := l.state.Policy.Autodown, l.active, l.terminals, l.holds > 0
	jobs = jobs || l.preparing > 0
	putOff := l.failure
	l.failure = ""
	l.mu.Unlock()
	if autodown == nil || held { // whoever holds the node is there to collect outcomes too
		return never, nil
	}
	if again := l.report(ctx, autodown.Report, lastJob); again > 0 {
		return again, queueChanged
	}
	heedsJobs := autodown.WaitFor != wire.WaitForNone
	if heedsJobs && lastJob.After(since) {
		since = lastJob
	}
	if heedsJobs && jobs || autodown.WaitFor == wire.WaitForJobsAndSSH && terminals > 0 {
		return never, queueChanged
	}
	if left := time.Until(since.Add(autodown.Idle)); left > 0 {
		return left, queueChanged
	}
	if l.pollWorkers(ctx) {
		return heartbeatEvery, nil
	}
	if !l.flush(ctx, putOff) {
		return retryEvery, nil
	}
	_ = l.update(func() { // a full disk must not keep a node alive
		// Nothing may have changed while the workers were asked.
		if !l.active.After(since) && l.node.Queue.Close(errRemoving, heedsJobs) {
			l.state.Ending = &wire.Ending{Time: time.Now(), Reason: nameOf(autodown) + " after " + describeIdle(autodown.Idle), Stop: autodown.Stop}
			l.state.Ending.Outcome = l.outcome()
		}
	})
	return 0, nil
}

// watchHead ends a worker's ranks once the head is lost, and later takes over autodown.
func (l *Life) watchHead(ctx context.Context) (time.Duration, <-chan struct{}) {
	l.mu.Lock()
	autodown, lost, active, terminals := l.state.Policy.Autodown, l.headSeen.Add(peers.LostAfter), l.active, l.terminals
	l.mu.Unlock()
	if left := time.Until(lost); left > 0 {
		return left, nil
	}
	l.node.Procs.StopJobs(ctx, proc.DefaultGrace, fmt.Sprintf("the node had no word from the head for %s", peers.LostAfter))
	if autodown == nil || autodown.WaitFor == wire.WaitForJobsAndSSH && terminals > 0 {
		return never, nil
	}
	if left := max(time.Until(lost.Add(autodown.Idle)), time.Until(active.Add(autodown.Idle))); left > 0 {
		return left, nil
	}
	if !l.flush(ctx, "") {
		return retryEvery, nil
	}
	_ = l.update(func() {
		if time.Since(l.headSeen) >= peers.LostAfter {
			reason := nameOf(autodown) + " by a worker that had lost the head, after " + describeIdle(autodown.Idle)
			l.state.Ending, l.state.HooksDone = &wire.Ending{Time: time.Now(), Reason: reason, Stop: autodown.Stop}, true
		}
	})
	return 0, nil
}

// flush reports whether the node may end. Until it may, the cluster stays usable, so that a launch can renew a bucket's key.
// While it waits, the node's health goes on showing why the last try failed.
func (l *Life) flush(ctx context.Context, lastFailure string) bool {
	l.setFailure(lastFailure)
	if err := l.node.Flush(ctx); err != nil {
		slog.Error("staying up", "error", err)
		l.setFailure(err.Error())
		return false
	}
	l.setFailure("")
	return true
}

func (l *Life) setFailure(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = text
}

// tearDown runs the hooks and then the recipe, until that succeeds. The workers
// go first, as nobody could tell them afterwards.
func (l *Life) tearDown(ctx context.Context, ending wire.Ending) {
	slog.Info("ending the node", "reason", ending.Reason)
	l.node.Queue.Close(errRemoving, false)
	if ending.Stop {
		l.runLastHooks(ctx, wire.HookStop)
	} else {
		l.runLastHooks(ctx, wire.HookDown)
	}
	if err := tellWorkers(ctx, l.node.Workers, wire.TearDown, ending); err != nil {
		slog.Warn("not every worker was told; they will notice the head's absence", "error", err)
	}
	if l.node.Identity.Index > 0 {
		_ = wake.After(ctx, 200*time.Millisecond) // lets the reply to the head out
	}
	l.mu.Lock()
	recipe, unproven := l.recipe(l.state.Policy), l.state.Unproven
	l.mu.Unlock()
	_ = retry.Policy{Pause: retryEvery}.Do(ctx, func(attempt int) error { // it fails only when the agent ends
		err := l.followOrPowerOff(ctx, recipe, ending, attempt)
		if err == nil {
			return nil
		}
		slog.Error("ending the node", "error", err)
		l.setFailure(err.Error())
		if unproven { // no job has run here, so nothing is lost
			l.node.Exit()
		}
		return retry.Again(err)
	})
}

func nameOf(setting *wire.Autodown) string {
	if setting.Stop {
		return "autostop"
	}
	return "autodown"
}

func describeIdle(idle time.Duration) string {
	if idle == time.Minute {
		return "1 idle minute"
	}
	return fmt.Sprintf("%d idle minutes", int(idle.Minutes()))
}
