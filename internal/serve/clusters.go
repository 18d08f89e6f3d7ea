package serve

import (
	"context"
	"io"
	"net"
	"strconv"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/managed"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// RealClusters implements Clusters. files are those of the version that it launches.
type RealClusters struct {
	managed.Clusters
	files cluster.Files
}

// Provision implements Clusters.
func (m RealClusters) Provision(ctx context.Context, l cluster.Launch, orphanMinutes int, events event.Sink) (managed.Provisioned, error) {
	l.Files = m.files
	return m.Clusters.Provision(ctx, l, orphanMinutes, events)
}

// Submit implements Clusters.
func (m RealClusters) Submit(ctx context.Context, c *store.Cluster, l cluster.Launch) (*wire.Job, error) {
	l.Files = m.files
	return m.Manager.Submit(ctx, c, l)
}

// Choices implements Clusters.
func (m RealClusters) Choices(ctx context.Context, t *task.Task) ([]plan.Choice, error) {
	return m.Manager.Choices(ctx, t, m.files)
}

func (m RealClusters) head(ctx context.Context, name string) (node.Client, error) {
	c, err := m.Manager.Get(ctx, name)
	if err != nil {
		return node.Client{}, err
	}
	return m.Manager.Head(ctx, c)
}

// Hold implements Clusters.
func (m RealClusters) Hold(ctx context.Context, name string) error {
	head, err := m.head(ctx, name)
	if err != nil {
		return err
	}
	return head.Hold(ctx, func() {})
}

// Job implements Clusters. A task with no script has no job, and counts as done.
func (m RealClusters) Job(ctx context.Context, name string, id int) (wire.Job, error) {
	head, err := m.head(ctx, name)
	if err != nil {
		return wire.Job{}, err
	} else if id == 0 {
		_, err = head.Jobs(ctx)
		return wire.Job{Status: wire.Succeeded}, err
	}
	found, err := head.FindJob(ctx, wire.FindJobRequest{ID: id})
	return found.Job, err
}

// Tail implements Clusters.
func (m RealClusters) Tail(ctx context.Context, name string, id, lines int, w io.Writer) error {
	return m.Manager.WithHead(ctx, name, func(head node.Client) error {
		found, err := head.FindJob(ctx, wire.FindJobRequest{ID: id, Tail: lines})
		if err == nil {
			_, err = head.ReadLog(ctx, &wire.ReadLogRequest{ID: id, Offset: found.Offset}, w)
		}
		return err
	})
}

// ClaimPort implements Clusters.
func (m RealClusters) ClaimPort(ctx context.Context, name string, port int) (bool, error) {
	head, err := m.head(ctx, name)
	if err != nil {
		return false, err
	}
	return head.ClaimPort(ctx, port)
}

// Tunnel implements Clusters.
func (m RealClusters) Tunnel(ctx context.Context, name string, port int) (net.Conn, error) {
	head, err := m.head(ctx, name)
	if err != nil {
		return nil, err
	}
	return head.DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
}

// IsDirectlyReachable implements Clusters.
func (m RealClusters) IsDirectlyReachable(ctx context.Context, name string) bool {
	return m.Manager.IsDirectlyReachable(ctx, name)
}
