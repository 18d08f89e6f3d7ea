package jobs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// pollInterval is how often the records are read for what another process has asked.
	pollInterval = time.Second
	// maxLaunching bounds the clusters that are being made at once. Other jobs wait, by priority.
	maxLaunching = 64
	// maxQueued bounds the launches that wait in providers' queues without a slot. Each keeps a lease and a few watches open.
	maxQueued = 512
)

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
	// ServerOwner is store.ManagedJob.ServerOwner.
	ServerOwner string
	Signals     *Signals

	launches  slots
	soldOut   retryQueue
	pools     poolLedger
	following atomic.Int64
	queued    atomic.Int64

	prerequisites prerequisites
}

// Run works until ctx ends. Jobs outlive it, and the next controller takes them up.
func (c *Controller) Run(ctx context.Context) error {
	var drivers sync.WaitGroup
	defer drivers.Wait()
	runs := map[int]*jobRun{}
	var fresh []*jobRun
	for {
		asked, began := c.Signals.Asked.Next(), time.Now()
		open, err := c.Records.OpenJobs(ctx, c.ServerOwner) // jobs are watched on while the database is away
		took := time.Since(began)
		if err == nil {
			fresh, err = c.claim(ctx, open, runs, fresh)
		}
		// Drivers start only once every job is claimed, as only then is it known what is held of each pool.
		for ; err == nil && len(fresh) > 0; fresh = fresh[1:] {
			r := fresh[0]
			drivers.Go(func() { r.drive(ctx) })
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
	for id, r := range runs {
		if r.over.Load() {
			delete(runs, id)
		}
	}
	for _, entry := range open {
		r := runs[entry.ID]
		if r == nil {
			job, err := c.Records.ClaimJob(ctx, entry.ID)
			if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDamaged) {
				continue
			} else if err != nil {
				return fresh, err
			}
			r = newRun(c, job)
			runs[entry.ID], fresh = r, append(fresh, r)
		}
		if entry.Cancel != nil {
			r.cancel(*entry.Cancel)
		}
	}
	return fresh, nil
}
