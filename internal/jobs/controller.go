package jobs

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/store"
)

// pollInterval is how often the records are read for what another process has asked.
const pollInterval = time.Second

// Signals spares those in one process the wait for the next look at the store. The zero value is ready to use.
type Signals struct {
	// Asked means that a job was submitted or cancelled.
	Asked   wake.Signal
	changed [1024]wake.Signal
}

// Changed is broadcast when a job's record or log changes, and at times when another's does.
func (s *Signals) Changed(job int) *wake.Signal { return &s.changed[job%len(s.changed)] }

// Controller runs the jobs of one ServerOwner. If two controllers do, the later one takes each job from the earlier.
type Controller struct {
	Records Records
	Infra   Infra
	Results Results
	// Config returns the server's config as it is now, for the limits and the rules of the queue.
	Config func() *config.Config
	// ServerOwner is store.ManagedJob.ServerOwner.
	ServerOwner string
	Signals     *Signals
	// Grace is how long a controller that is stopped goes on for the jobs that are giving up what they hold.
	Grace time.Duration

	queue     *queue
	ways      *wayCache
	following atomic.Int64

	prerequisites prerequisites
}

// Run works until ctx ends. Jobs outlive it, and the next controller takes them up.
func (c *Controller) Run(ctx context.Context) error {
	var drivers sync.WaitGroup
	defer drivers.Wait()
	c.queue, c.ways = newQueue(), newWayCache()
	runs := map[int]*jobRun{}
	var fresh []*jobRun
	driving := ctx
	if c.Grace > 0 {
		var stop context.CancelCauseFunc
		driving, stop = context.WithCancelCause(context.WithoutCancel(ctx))
		defer func() {
			for _, r := range fresh { // nothing drives these
				r.over.Store(true)
			}
			if errors.Is(context.Cause(ctx), context.Canceled) { // otherwise another controller is taking over
				c.awaitCleanup(driving, runs)
			}
			stop(context.Cause(ctx))
		}()
	}
	drivers.Go(func() { c.dispatch(ctx) })
	for {
		asked, began := c.Signals.Asked.Next(), time.Now()
		open, err := c.Records.OpenJobs(ctx, c.ServerOwner) // jobs are watched on while the database is away
		took := time.Since(began)
		if err == nil {
			fresh, err = c.claim(ctx, open, runs, fresh)
		}
		// Drivers start only once every job is claimed, as only then is it known what is held.
		for ; err == nil && len(fresh) > 0; fresh = fresh[1:] {
			r := fresh[0]
			drivers.Go(func() { r.drive(driving) })
		}
		_ = wake.After(ctx, 10*took) // a flood of submissions must not keep it reading
		select {
		case <-ctx.Done():
			return nil
		case <-asked:
		case <-time.After(pollInterval):
		}
	}
}

// claim adds to fresh the open jobs that have no run, and passes on cancellations.
func (c *Controller) claim(ctx context.Context, open []store.OpenJob, runs map[int]*jobRun, fresh []*jobRun) ([]*jobRun, error) {
	over := maps.Clone(runs)
	maps.DeleteFunc(over, func(_ int, r *jobRun) bool { return !r.over.Load() })
	for _, entry := range open {
		r := runs[entry.ID]
		if r == nil || over[entry.ID] != nil {
			job, err := c.Records.ClaimJob(ctx, entry.ID)
			if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDamaged) {
				continue
			} else if err != nil {
				return fresh, err
			}
			r = newRun(c, job)
			runs[entry.ID], fresh = r, append(fresh, r)
			delete(over, entry.ID)
			c.queue.takeUp(r)
		}
		if entry.Cancel != nil {
			r.cancel(*entry.Cancel)
		}
	}
	for id, r := range over {
		c.queue.drop(r.tasks...)
		c.queue.dropSpare(r.tasks[0])
		delete(runs, id)
	}
	return fresh, nil
}
