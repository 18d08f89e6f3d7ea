package serve

import (
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Managed is Clusters on a manager. Files are those of the version that it launches.
type Managed struct {
	Manager *cluster.Manager
	Files   cluster.Files
}

// Choices implements Clusters.
func (m Managed) Choices(ctx context.Context, t *task.Task) ([]plan.Choice, error) {
	return m.Manager.Choices(ctx, t, m.Files)
}

func (m Managed) head(ctx context.Context, name string) (node.Client, error) {
	c, err := m.Manager.Get(ctx, name)
	if err != nil {
		return node.Client{}, err
	}
	return m.Manager.Head(ctx, c)
}

// Launch implements Clusters.
func (m Managed) Launch(ctx context.Context, l cluster.Launch, events event.Sink) (*wire.Job, error) {
	l.Files = m.Files
	return m.Manager.Launch(ctx, l, events)
}

// Arm implements Clusters.
func (m Managed) Arm(ctx context.Context, c *store.Cluster, minutes int, isWorker bool) error {
	if isWorker {
		return m.Manager.ArmRelease(ctx, c, minutes)
	}
	return m.Manager.ArmUnlessHeld(ctx, c, minutes)
}

// ArmAdopted implements Clusters.
func (m Managed) ArmAdopted(ctx context.Context, name string, minutes int, isWorker bool) error {
	c, err := m.Manager.Get(ctx, name)
	if err != nil || c.Request.Autostop != nil {
		return err
	}
	if err := m.Manager.UpgradeAgents(ctx, c, nil); err != nil {
		return err
	}
	return m.Arm(ctx, c, minutes, isWorker)
}

// Hold implements Clusters.
func (m Managed) Hold(ctx context.Context, name string) error {
	head, err := m.head(ctx, name)
	if err != nil {
		return err
	}
	return head.Hold(ctx, func() {})
}

func isGone(err error) bool {
	_, gone := errors.AsType[*cluster.NotFoundError](err)
	return gone
}

// Down implements Clusters.
func (m Managed) Down(ctx context.Context, name, managedBy string, purge bool) error {
	if c, err := m.Manager.Store.Cluster(ctx, name); errors.Is(err, store.ErrNotFound) || err == nil && c.ManagedBy != managedBy {
		return nil
	}
	return m.Manager.Down(ctx, name, cluster.Down{Purge: purge}, nil)
}

// Job implements Clusters. A task with no script has no job, and counts as done.
func (m Managed) Job(ctx context.Context, name string, id int) (wire.Job, error) {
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

// Loss implements Clusters.
func (m Managed) Loss(ctx context.Context, name string) (string, error) {
	c, err := m.Manager.Get(ctx, name)
	if isGone(err) {
		return "its cluster was removed", nil
	} else if err != nil {
		return "", err
	}
	loss, err := m.Manager.FindLoss(ctx, c)
	switch {
	case loss != nil:
		return loss.Cause, nil
	case err != nil || !strings.HasPrefix(c.ManagedBy, Noun(false)):
		return "", err
	}
	// A node that may yet come back is given up too: unlike a worker's job, a replica does no harm by running twice.
	p, err := m.Manager.Provider(c.Offer.Provider)
	if err != nil {
		return "", err
	}
	inventory, err := p.Inspect(ctx, c.Ref())
	for _, n := range inventory.Nodes {
		if n.Problem != "" {
			return wire.NodeName(n.Index) + ": " + n.Problem, nil
		}
	}
	return "", err
}

// Tail implements Clusters.
func (m Managed) Tail(ctx context.Context, name string, id, lines int, w io.Writer) error {
	return m.Manager.WithHead(ctx, name, func(head node.Client) error {
		found, err := head.FindJob(ctx, wire.FindJobRequest{ID: id, Tail: lines})
		if err == nil {
			_, err = head.ReadLog(ctx, &wire.ReadLogRequest{ID: id, Offset: found.Offset}, w)
		}
		return err
	})
}

// Tunnel implements Clusters.
func (m Managed) Tunnel(ctx context.Context, name string, port int) (net.Conn, error) {
	head, err := m.head(ctx, name)
	if err != nil {
		return nil, err
	}
	return head.DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
}

// IsNear implements Clusters.
func (m Managed) IsNear(ctx context.Context, name string) bool { return m.Manager.IsNear(ctx, name) }
