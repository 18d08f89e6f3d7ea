package lifecycle

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proc"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// longestNotice is how long before idle GPUs end a cluster its users are told. A short idle time gives half of itself.
	longestNotice = 5 * time.Minute
	// gpuCheckEvery is the least time between two questions to the nodes about their GPUs.
	gpuCheckEvery = 2 * time.Second
)

// watchGPUs is watchIdleness for the timer of the GPUs. That ends whatever else runs on the cluster, so it always warns first.
func (m *Manager) watchGPUs(ctx context.Context) time.Duration {
	m.mu.Lock()
	autodown, since, isHeld := m.state.Policy.Autodown, m.staged, m.busy+m.holds > 0 || m.state.Ending != nil
	m.mu.Unlock()
	if autodown == nil || autodown.GPUsIdle == 0 || isHeld {
		m.warned = time.Time{}
		return never
	}
	limit := autodown.GPUsIdle
	notice := min(longestNotice, limit/2)
	lastJob, idle := m.node.Queue.LastID(), time.Since(since)
	if latest, err := m.node.Queue.Find(ctx, wire.FindJobRequest{}); err == nil { // a new job gets the whole time to begin
		idle = min(idle, time.Since(latest.Job.Submitted))
	}
	if idle >= limit-notice {
		idle = min(idle, m.node.GPUsIdleFor(ctx))
	}
	if idle-(limit-notice)/2 < time.Since(m.warned) { // they have been used since the warning, if there was one
		m.warned = time.Time{}
	}
	if untilWarning := limit - notice - idle; m.warned.IsZero() && untilWarning > 0 {
		return max(untilWarning, gpuCheckEvery)
	} else if m.warned.IsZero() {
		m.warned = time.Now()
		m.warn(ctx, autodown, notice)
	}
	if left := max(limit-idle, time.Until(m.warned.Add(notice))); left > 0 {
		return max(left, gpuCheckEvery)
	}
	m.mu.Lock()
	isStirred := m.staged.After(since)
	m.mu.Unlock()
	if isStirred || m.node.Queue.LastID() != lastJob { // while the nodes were asked
		return 0
	}
	m.endJobs(ctx, autodown)
	if !m.flush(ctx, "") {
		return retryEvery
	}
	_ = m.update(func() { // a full disk must not keep a node alive
		// The GPUs are not asked again, as the end of the jobs has stirred their memory.
		if m.node.Queue.LastID() == lastJob && !m.staged.After(since) && m.node.Queue.Close(errRemoving, false) {
			reason := fmt.Sprintf("%s after %s of its GPUs", nameOf(autodown), describeIdle(limit))
			m.state.Ending = &wire.Ending{Time: time.Now(), Reason: reason, Stop: autodown.Stop}
		}
	})
	return 0
}

func (m *Manager) warn(ctx context.Context, autodown *wire.Autodown, notice time.Duration) {
	name, fate := m.node.Identity.Cluster, "removed"
	if autodown.Stop {
		fate = "stopped"
	}
	line := fmt.Sprintf("aloft: the GPUs of %s are idle, so it will be %s in %s, with all that runs on it. "+
		"To keep it, use a GPU, or restart its timer with `aloft autostop`.", name, fate, notice.Round(time.Second))
	m.writeToTerminals(line)
	m.node.Queue.Announce(line)
	if err := tellWorkers(ctx, m.node.Workers, wire.Announce, line); err != nil {
		slog.Warn("not every worker's terminals were warned", "error", err)
	}
	m.mu.Lock()
	calls := m.state.Policy.Warnings
	m.mu.Unlock()
	for i := 0; calls != nil && i < len(*calls); i++ {
		if _, err := fetch(ctx, (*calls)[i]); err != nil {
			slog.Warn("a webhook was not told that the GPUs are idle", "position", i) // the error may name its secret address
		}
	}
}

func (m *Manager) writeToTerminals(line string) {
	for device := range m.devices.Range {
		// A terminal that nobody reads must not hold the timer up.
		if fd, err := syscall.Open(*device.(*string), os.O_WRONLY|syscall.O_NOCTTY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0); err == nil {
			_, _ = syscall.Write(fd, []byte("\r\n\a"+line+"\r\n"))
			_ = syscall.Close(fd)
		}
	}
}

// endJobs gives the jobs the time to save their work that a cancellation would.
func (m *Manager) endJobs(ctx context.Context, autodown *wire.Autodown) {
	ctx, cancel := context.WithTimeout(ctx, proc.DefaultGrace+relayTimeout)
	defer cancel()
	m.node.Queue.Announce(fmt.Sprintf("aloft: %s ends this job, as the GPUs have stayed idle.", nameOf(autodown)))
	_, _ = m.node.Queue.Cancel(ctx, wire.CancelRequest{AllUsers: true}) // it fails only for an unknown ID
	m.node.Queue.AwaitIdle(ctx)
}
