// Package serve keeps the replicas of services, and the workers of pools, as their latest version wants them.
package serve

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/managed"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// pollInterval is how often the records are read for what another process has asked.
const pollInterval = time.Second

// Backend is what a controller needs beyond its records.
type Backend interface {
	// Open returns the clusters of a version's owner, with the rights and credentials that they have now.
	Open(ctx context.Context, service store.Service, spec *Spec, purpose OpenMode) (Clusters, error)
	// ReleaseFiles lets go of the files of a service that is gone.
	ReleaseFiles(ctx context.Context, service store.Service) error
	// Load returns how many jobs wait for a pool, and the IDs of the workers that have some.
	Load(ctx context.Context, pool string) (pending int, busy map[int]bool, err error)
	// Retention may change from one call to the next.
	Retention() Retention
}

// OpenMode is what clusters are opened for.
type OpenMode int

const (
	// ToLaunch needs the owner's rights and the version's files.
	ToLaunch OpenMode = iota
	// ToWatch is to reach, watch or remove replicas, which must go on when either is lost.
	ToWatch
)

// Retention is how long the lines of a service's logs are kept, and its failed replicas with theirs. Negative is for ever.
type Retention struct{ Lines, Failures time.Duration }

// Clusters is the clusters that replicas run on.
type Clusters interface {
	// Choices lists the ways to launch a task, best first.
	Choices(ctx context.Context, t *task.Task) ([]plan.Choice, error)
	// managed.Clusters describes these four.
	Provision(ctx context.Context, l cluster.Launch, orphanMinutes int, events event.Sink) (managed.Provisioned, error)
	EnsureOrphanTimer(ctx context.Context, name string, orphanMinutes int) error
	FindLoss(ctx context.Context, name string, seenRunning time.Time) (*provider.Loss, error)
	Release(ctx context.Context, name string, how cluster.Down, events event.Sink) error

	// Submit starts the task's scripts on a cluster that has been provisioned. It returns nil if there are none.
	Submit(ctx context.Context, c *store.Cluster, l cluster.Launch) (*wire.Job, error)
	// Hold keeps a cluster's timer from running, until ctx ends or the connection to the cluster does.
	Hold(ctx context.Context, name string) error
	// Job asks a cluster's head about a job, and Tail copies the end of its log.
	Job(ctx context.Context, name string, id int) (wire.Job, error)
	Tail(ctx context.Context, name string, id, lines int, w io.Writer) error

	// ClaimPort keeps a port on a cluster's head from every other cluster there, and reports whether it was free.
	ClaimPort(ctx context.Context, name string, port int) (bool, error)
	// Tunnel connects to a port on a cluster's head, through its agent.
	Tunnel(ctx context.Context, name string, port int) (net.Conn, error)
	// IsDirectlyReachable reports whether the head's own address leads to it from here.
	IsDirectlyReachable(ctx context.Context, name string) bool
}

// Controller keeps every service and pool of one server owner. Only one may run at a time.
type Controller struct {
	Store   *store.Store
	Backend Backend
	// ServerOwner is store.Service.ServerOwner.
	ServerOwner string
	// Host is the address that endpoints listen on.
	Host string
	// Asked tells it at once that a record has changed.
	Asked *wake.Signal

	ports ports
	// listener, if set, stands in for the network.
	listener func() net.Listener
}

// Run works until ctx ends. Replicas outlive it, and the next controller takes them up.
func (c *Controller) Run(ctx context.Context) error {
	var reconcilers sync.WaitGroup
	defer reconcilers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var kept sync.Map
	for {
		asked := c.Asked.Next()
		services, _ := c.Store.Services(ctx) // endpoints stay up while the database is away
		for _, service := range services {
			if service.ServerOwner != c.ServerOwner || service.Version == 0 && !service.Closing {
				continue
			}
			if _, has := kept.LoadOrStore(service.Name, true); !has {
				reconcilers.Go(func() {
					defer kept.Delete(service.Name)
					newReconciler(c, service).run(ctx)
				})
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-asked:
		case <-time.After(pollInterval):
		}
	}
}

// Busy reports whether there is anything to keep.
func (c *Controller) Busy(ctx context.Context) bool {
	services, err := c.Store.Services(ctx)
	return err != nil || slices.ContainsFunc(services, func(s store.Service) bool { return s.ServerOwner == c.ServerOwner })
}

// Noun is "pool" or "service".
func Noun(pool bool) string {
	if pool {
		return "pool"
	}
	return "service"
}

// The range of the endpoints' ports.
const (
	firstPort = 30001
	lastPort  = 30999
)

// listen opens a service's endpoint: on the port that it has, or else on one that no other has had.
func (c *Controller) listen(ctx context.Context, port int) (net.Listener, error) {
	var config net.ListenConfig
	open := func(port int) (net.Listener, error) {
		if c.listener != nil {
			return c.listener(), nil
		}
		return config.Listen(ctx, "tcp", net.JoinHostPort(c.Host, fmt.Sprint(port)))
	}
	if port != 0 {
		return open(port)
	}
	services, err := c.Store.Services(ctx)
	if err != nil {
		return nil, err
	}
	for port := firstPort; port <= lastPort; port++ {
		if !slices.ContainsFunc(services, func(s store.Service) bool { return s.Port == port }) {
			if listener, err := open(port); err == nil {
				return listener, nil
			}
		}
	}
	return nil, fmt.Errorf("no port from %d to %d is free", firstPort, lastPort)
}
