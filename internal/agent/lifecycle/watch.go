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
	// never is so long a wait that, in practice, only a change of state ends it.
	never = 24 * time.Hour
)

var errRemoving = errors.New("the cluster is shutting itself down, because it was idle")

// Run watches the node until ctx ends or the node has removed itself.
func (m *Manager) Run(ctx context.Context) {
	if notice := m.node.Identity.Notice; notice != nil {
		go m.awaitNotice(ctx, *notice)
	}
	watch := m.watchHead
	if m.node.Identity.Index == 0 {
		watch = m.watchIdleness
		go m.watchPrimaries(ctx)
		go func() {
			for wake.After(ctx, heartbeatEvery) == nil {
				m.pollWorkers(ctx)
			}
		}()
	}
	for {
		m.mu.Lock()
		ending, changed := m.state.Ending, m.changed.Next()
		m.mu.Unlock()
		if ending != nil {
			m.tearDown(ctx, *ending)
			return
		}
		wait, also := watch(ctx)
		if m.node.Identity.Index == 0 {
			wait = min(wait, m.watchGPUs(ctx))
		}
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
func (m *Manager) pollWorkers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	var terminals atomic.Int64
	m.node.Workers.Each(ctx, func(_ int, conn *wire.Conn) error {
		open, err := wire.Heartbeat.Call(ctx, conn, wire.None{})
		terminals.Add(int64(open))
		return err
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.state.Policy.Autodown
	busy := terminals.Load() > 0 && a != nil && a.WaitFor == wire.WaitForJobsAndSSH
	if busy {
		m.active = time.Now()
	}
	return busy
}

// watchIdleness begins the teardown if it is due, and otherwise says when to look again.
func (m *Manager) watchIdleness(ctx context.Context) (time.Duration, <-chan struct{}) {
	jobs, lastJob, queueChanged := m.node.Queue.Activity()
	m.mu.Lock()
	autodown, since, terminals, held := m.state.Policy.Autodown, m.active, m.terminals, m.holds > 0
	jobs = jobs || m.busy > 0
	lastFailure := m.failure
	m.failure = ""
	m.mu.Unlock()
	if autodown == nil || autodown.WaitFor == wire.WaitForGPU || held { // whoever holds the node is there to collect outcomes too
		return never, nil
	}
	if again := m.report(ctx, autodown.Report, lastJob); again > 0 {
		return again, queueChanged
	}
	waitsForJobs := autodown.WaitFor != wire.WaitForNone
	if waitsForJobs && lastJob.After(since) {
		since = lastJob
	}
	if waitsForJobs && jobs || autodown.WaitFor == wire.WaitForJobsAndSSH && terminals > 0 {
		return never, queueChanged
	}
	left := time.Until(since.Add(m.idleTime(autodown)))
	if funded := m.node.Queue.FundedUntil(); !funded.IsZero() {
		left = min(left, time.Until(funded)-wire.BudgetTeardown)
	}
	if left > 0 {
		return left, queueChanged
	}
	if m.pollWorkers(ctx) {
		return heartbeatEvery, nil
	}
	if !m.flush(ctx, lastFailure) {
		return retryEvery, nil
	}
	_ = m.update(func() { // a full disk must not keep a node alive
		// Nothing may have changed while the workers were asked.
		if !m.active.After(since) && m.node.Queue.Close(errRemoving, waitsForJobs) {
			m.state.Ending = &wire.Ending{Time: time.Now(), Reason: nameOf(autodown) + " after " + describeIdle(autodown.Idle), Stop: autodown.Stop}
			m.state.Ending.Outcome = m.outcome()
		}
	})
	return 0, nil
}

// idleTime is how long the cluster may be idle, given how its latest managed job has ended.
func (m *Manager) idleTime(autodown *wire.Autodown) time.Duration {
	if autodown.IdleAfterFailure <= autodown.Idle {
		return autodown.Idle
	}
	if last := m.outcome(); last != nil && (last.Job.Status == wire.Failed || last.Job.Status == wire.FailedSetup) {
		return autodown.IdleAfterFailure
	}
	return autodown.Idle
}

// watchHead ends a worker's ranks once the head is lost, and later takes over autodown.
func (m *Manager) watchHead(ctx context.Context) (time.Duration, <-chan struct{}) {
	m.mu.Lock()
	autodown, lost, active, terminals := m.state.Policy.Autodown, m.headSeen.Add(peers.LostAfter), m.active, m.terminals
	m.mu.Unlock()
	if left := time.Until(lost); left > 0 {
		return left, nil
	}
	m.node.Procs.StopJobs(ctx, proc.DefaultGrace, fmt.Sprintf("the node had no word from the head for %s", peers.LostAfter))
	if autodown == nil || autodown.WaitFor == wire.WaitForJobsAndSSH && terminals > 0 {
		return never, nil
	}
	if left := max(time.Until(lost.Add(autodown.Idle)), time.Until(active.Add(autodown.Idle))); left > 0 {
		return left, nil
	}
	if autodown.WaitFor == wire.WaitForGPU {
		if left := autodown.GPUsIdle - m.node.GPUsIdleFor(ctx); left > 0 {
			return max(left, gpuCheckEvery), nil
		}
	}
	if !m.flush(ctx, "") {
		return retryEvery, nil
	}
	_ = m.update(func() {
		if time.Since(m.headSeen) >= peers.LostAfter {
			reason := nameOf(autodown) + " by a worker that had lost the head, after " + describeIdle(autodown.Idle)
			m.state.Ending, m.state.HooksDone = &wire.Ending{Time: time.Now(), Reason: reason, Stop: autodown.Stop}, true
		}
	})
	return 0, nil
}

// flush reports whether the node may end. Until it may, the cluster stays usable, so that a launch can renew a bucket's key.
// While it waits, the node's health goes on showing why the last try failed.
func (m *Manager) flush(ctx context.Context, lastFailure string) bool {
	m.setFailure(lastFailure)
	if err := m.node.Flush(ctx); err != nil {
		slog.Error("staying up", "error", err)
		m.setFailure(err.Error())
		return false
	}
	m.setFailure("")
	return true
}

func (m *Manager) setFailure(text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure = text
}

// tearDown runs the hooks and then the recipe, until that succeeds. The workers
// go first, as nobody could tell them afterwards.
func (m *Manager) tearDown(ctx context.Context, ending wire.Ending) {
	slog.Info("ending the node", "reason", ending.Reason)
	m.node.Queue.Close(errRemoving, false)
	if ending.Stop {
		m.runLastHooks(ctx, wire.HookStop)
	} else {
		m.runLastHooks(ctx, wire.HookDown)
	}
	if err := tellWorkers(ctx, m.node.Workers, wire.TearDown, ending); err != nil {
		slog.Warn("not every worker was told; they will notice the head's absence", "error", err)
	}
	if m.node.Identity.Index > 0 {
		_ = wake.After(ctx, 200*time.Millisecond) // lets the reply to the head out
	}
	m.mu.Lock()
	recipe, unproven := m.recipe(m.state.Policy), m.state.Unproven
	m.mu.Unlock()
	_ = retry.Policy{Pause: retryEvery}.Do(ctx, func(attempt int) error { // it fails only when the agent ends
		err := m.followOrPowerOff(ctx, recipe, ending, attempt)
		if err == nil {
			return nil
		}
		slog.Error("ending the node", "error", err)
		m.setFailure(err.Error())
		if unproven { // no job has run here, so nothing is lost
			m.node.Exit()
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
