package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// startTimeout bounds the wait for the server to listen, and comebackTimeout that for a durable node to be replaced.
	startTimeout    = time.Minute
	comebackTimeout = 3 * time.Minute
	retryPause      = 200 * time.Millisecond
)

// ErrStopped means that the controller is off, as it is by itself only with nothing to look after.
var ErrStopped = errors.New("the controller is stopped")

// ConnectMode says what a command may do to reach a controller.
type ConnectMode int

// The modes, from the one that does least.
const (
	// IfRunning neither starts it nor waits for it to come back.
	IfRunning ConnectMode = iota
	// StartIfStopped starts one that is stopped.
	StartIfStopped
	// StartAndUpgrade also installs its aloft and its settings, or brings them up to date.
	StartAndUpgrade
)

// Link is the way to a controller's server, through its agent.
type Link struct {
	// Token is its owner's.
	Token string

	cluster *Cluster
	record  *store.Cluster
}

// Open returns once the server of a controller that is on record answers. Only StartAndUpgrade installs a server,
// and in the other modes the link is nil if there is none, as after a launch that was interrupted.
func (c *Cluster) Open(ctx context.Context, record *store.Cluster, mode ConnectMode, events event.Sink) (*Link, error) {
	record, head, err := c.reach(ctx, record, mode, events)
	if err != nil {
		return nil, err
	}
	if mode == StartAndUpgrade && head.IsOutdated() {
		if err := c.Manager.UpgradeAgents(ctx, record, events); err != nil {
			return nil, fmt.Errorf("upgrading the agent of %s: %w", record.Name, err)
		}
		if head, err = c.Manager.Head(ctx, record); err != nil {
			return nil, err
		}
	}
	found, err := head.FindDaemon(ctx)
	if err == nil && mode != StartAndUpgrade && len(found.Daemon.Command) == 0 {
		return nil, nil
	} else if err == nil && mode == StartAndUpgrade {
		err = c.Manager.WithInstallLease(ctx, record.Name, events, func(ctx context.Context) (err error) {
			found.Daemon, err = c.install(ctx, record, head, events)
			return err
		})
	}
	if err != nil {
		return nil, fmt.Errorf("starting the controller on %s: %w", record.Name, err)
	}
	link := &Link{Token: found.Daemon.Env[TokenVar], cluster: c, record: record}
	conn, err := link.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return link, conn.Close()
}

// reach connects to the agent, and asks the provider only if that fails.
func (c *Cluster) reach(
	ctx context.Context, record *store.Cluster, mode ConnectMode, events event.Sink,
) (*store.Cluster, node.Client, error) {
	name, started := record.Name, false
	for deadline, told := time.Now().Add(comebackTimeout), false; ; {
		head, failure := c.Manager.Head(ctx, record)
		if failure == nil && record.Status != store.Up {
			_, _ = c.Manager.Refresh(ctx, record, events) // only so that `status` shows that it is back
		}
		if failure == nil || ctx.Err() != nil {
			return record, head, failure
		} else if record.Status == store.Stopped && mode == IfRunning {
			return nil, head, ErrStopped
		}
		now, err := c.Manager.Refresh(ctx, record, events)
		switch {
		case isGone(err):
			return nil, head, &LostError{Name: name, Idle: record.Request.Autostop != nil && record.Request.Autostop.Down}
		case err != nil:
			return nil, head, err
		case now.Status == store.Stopped && mode == IfRunning:
		case now.Status == store.Stopped && !started:
			if started, err = true, c.Manager.Start(ctx, name, cluster.Start{}, events); err == nil {
				now, err = c.Manager.Get(ctx, name)
			}
		case now.Status == store.Up && record.Status != store.Up: // it has just come back
		case mode == IfRunning, !roleOf(now).Durable && now.Status != store.Autostopping, time.Now().After(deadline):
			return nil, head, fmt.Errorf("the controller %s is not up: "+
				"%s\nIf it does not come back, `aloft start %[1]s` repairs it, which loses the records of a node that it must replace",
				name, cmp.Or(now.StatusReason, failure.Error()))
		default:
			if !told {
				events.Notef("Waiting for the controller %s: %s.", name, cmp.Or(now.StatusReason, "it is starting"))
			}
			told, err = true, wake.After(ctx, time.Second)
		}
		record = now
		if err != nil {
			return nil, head, err
		}
	}
}

// LostError means that a controller's cluster has turned out to be gone, and is off the record.
type LostError struct {
	Name string
	// Idle means that it was set to remove itself when it had nothing to look after.
	Idle bool
}

func (e *LostError) Error() string {
	return fmt.Sprintf("the controller %s is gone, with its records. Clusters that it launched may still be running: "+
		"`aloft status --discover` finds them, and `aloft down` removes them", e.Name)
}

// Endpoint is the server's URL, which only Dial can reach.
func (l *Link) Endpoint() string { return "http://" + l.record.Name }

// Dial connects to the server. It starts a server that has exited for being idle, and waits for one that is restarting.
func (l *Link) Dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var found wire.DaemonStatus
	var conn net.Conn
	var failure error
	err := retry.Policy{Pause: retryPause}.Do(ctx, func(int) error {
		head, err := l.cluster.Manager.Head(ctx, l.record)
		if err != nil {
			failure = err
			return retry.If(roleOf(l.record).Durable, err)
		}
		if conn, failure = head.DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port))); failure == nil {
			return nil
		}
		if now, err := head.FindDaemon(ctx); err == nil {
			found = now
			_ = head.RunDaemon(ctx, found.Daemon) // the next attempt shows whether it worked
		}
		return retry.Again(failure)
	})
	if err == nil || ctx.Err() == nil {
		return conn, err
	}
	tail := strings.TrimSpace(found.LogTail)
	lastLine := tail[strings.LastIndexByte(tail, '\n')+1:]
	return nil, fmt.Errorf("the controller %s does not answer: %w; its log ends: %s", l.record.Name, failure, lastLine)
}
