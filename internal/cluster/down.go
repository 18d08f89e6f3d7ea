package cluster

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Down says how to remove a cluster.
type Down struct {
	// Purge gives up writes that have not reached their buckets, and drops the record even if the provider does not confirm the removal.
	Purge bool `json:"purge,omitempty"`
	// SkipHooks is for a cluster that has lost a node, and whose head may not answer.
	SkipHooks bool `json:"-"`
	// Graceful cancels jobs first and waits for them to end, for at most GracefulTimeout if that is set.
	Graceful        bool          `json:"graceful,omitempty"`
	GracefulTimeout time.Duration `json:"graceful_timeout,omitempty"`
}

// Down removes a cluster.
func (m *Manager) Down(ctx context.Context, name string, how Down, events event.Sink) error {
	return m.withLease(ctx, name, purposeDown, events, func(ctx context.Context) error {
		c, err := m.Get(ctx, name)
		if isNotFound(err) {
			return nil // whoever held the lease has done it
		} else if err != nil {
			return err
		}
		events := m.withHistory(ctx, c, events)
		defer m.dropBuckets(ctx, c.Request.Buckets, nil, events)
		return events.Step("Terminating "+name, func() error {
			m.endJobsAndRunHooks(ctx, c, how, wire.HookDown, events)
			if err := m.flushMounts(ctx, c, how, events); err != nil {
				return err
			}
			m.flushLogs(ctx, c, events)
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			err := m.terminate(ctx, c, events)
			if err == nil || !how.Purge || ctx.Err() != nil {
				return err
			}
			events.Warnf("Forgetting %s, though it may still be running on %s as %s: %v", name, m.Describe(c.Offer.Place), c.CloudName, err)
			return m.Store.RemoveCluster(ctx, c)
		})
	})
}

// endJobsAndRunHooks ends jobs and runs hooks. Nothing that goes wrong here blocks the removal or the stop.
func (m *Manager) endJobsAndRunHooks(ctx context.Context, c *store.Cluster, how Down, occasion wire.HookEvent, events event.Sink) {
	if !c.EverUp || c.Status == store.Stopped {
		return
	}
	if !how.SkipHooks {
		m.measureAtEnd(ctx, c)
	}
	if how.Graceful {
		events.Progressf("cancelling jobs")
		if err := m.drain(ctx, c, how.GracefulTimeout); err != nil {
			events.Warnf("The jobs of %s did not end in good order: %v", c.Name, err)
		}
	}
	if len(c.Request.Hooks) == 0 || how.SkipHooks {
		return
	}
	if slices.ContainsFunc(c.Request.Hooks, func(h task.Hook) bool { return slices.Contains(h.Events, string(occasion)) }) {
		events.Progressf("running hooks")
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute+hookTime(c.Request.Hooks))
	defer cancel()
	head, err := m.connect(ctx, c, 0)
	if err == nil {
		err = head.RunHooks(ctx, occasion)
	}
	if err != nil {
		events.Warnf("The %s hooks of %s may not have run: %v", occasion, c.Name, err)
	}
}

// flushMounts waits for the writes that are still in the nodes' caches. An error means that removing the nodes could lose some.
func (m *Manager) flushMounts(ctx context.Context, c *store.Cluster, how Down, events event.Sink) error {
	if !c.Request.FUSE || how.Purge || !c.EverUp || c.Status == store.Stopped || c.StatusReason == terminating {
		return nil
	}
	err := m.onHead(ctx, c, func(head node.Client) error { return head.FlushMounts(ctx, events) })
	switch {
	case wire.HasCode(err, wire.Unsent):
	case err == nil, !c.Request.WriteBack, how.SkipHooks, m.headIsGone(ctx, c):
		return nil
	default:
		err = fmt.Errorf("it may hold writes that have not reached their bucket, and could not be asked: %w", err)
	}
	return fmt.Errorf("%s stays up: %w\nTry again, or give those writes up with `aloft down --purge %[1]s`", c.Name, err)
}

func (m *Manager) drain(ctx context.Context, c *store.Cluster, timeout time.Duration) error {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("they were still running after %s", timeout))
		defer cancel()
	}
	return m.onHead(ctx, c, func(head node.Client) error {
		jobs, err := head.Cancel(ctx, wire.CancelRequest{AllUsers: true})
		for i := 0; err == nil && i < len(jobs); i++ {
			// A log ends when the job's last process has.
			_, err = head.ReadLog(ctx, &wire.ReadLogRequest{ID: jobs[i].ID, Offset: math.MaxInt64 / 2, Follow: true}, io.Discard)
		}
		return err
	})
}
