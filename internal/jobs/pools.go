package jobs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/store"
)

const (
	// listWorkersEvery is how soon waiting jobs hear of a new worker.
	listWorkersEvery = 500 * time.Millisecond
	// avoidWorkerFor keeps jobs off a worker that has just lost one, until its pool has noticed.
	avoidWorkerFor = 30 * time.Second
)

// poolLedger hands the workers of pools to the jobs that wait for them.
type poolLedger struct {
	mu     sync.Mutex
	byName map[string]*pool
}

type pool struct {
	workers []Worker
	listed  time.Time
	// waiting is in the order of compareJobs. Its first keeps workers fresh.
	waiting []*workerRequest
	// held is what each job has, and avoided is by a cluster's ID.
	held    map[int]store.Placement
	avoided map[string]time.Time
}

// workerRequest is a job that waits for a worker.
type workerRequest struct {
	job *store.ManagedJob
	fit Fit
	// won receives the worker, and first that the request is now first in line.
	won   chan store.Placement
	first chan struct{}
}

// with changes a pool, and then hands out what it can.
func (p *poolLedger) with(name string, change func(*pool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byName == nil {
		p.byName = map[string]*pool{}
	}
	one := p.byName[name]
	if one == nil {
		one = &pool{held: map[int]store.Placement{}, avoided: map[string]time.Time{}}
		p.byName[name] = one
	}
	change(one)
	one.dispatch()
	if len(one.waiting)+len(one.held)+len(one.avoided) == 0 {
		delete(p.byName, name)
	}
}

func (p *poolLedger) hold(job *store.ManagedJob, where store.Placement) {
	p.with(job.Pool, func(one *pool) { one.held[job.ID] = where })
}

// release gives back what a job holds, and keeps others off the worker for a time.
func (p *poolLedger) release(job *store.ManagedJob, clusterID string, avoid time.Duration) {
	p.with(job.Pool, func(one *pool) {
		delete(one.held, job.ID)
		if avoid > 0 {
			one.avoided[clusterID] = time.Now().Add(avoid)
		}
	})
}

// dispatch gives each waiting job, in order, the first worker with room for it.
func (p *pool) dispatch() {
	now := time.Now()
	maps.DeleteFunc(p.avoided, func(_ string, until time.Time) bool { return now.After(until) })
	used := map[string]store.WorkerFraction{}
	for _, where := range p.held {
		used[where.ClusterID] = sum(used[where.ClusterID], where.Share)
	}
	isClosed := func(w Worker) bool { return !p.avoided[w.ClusterID].IsZero() || used[w.ClusterID].CPUs > 1-rounding }
	open := slices.DeleteFunc(slices.Clone(p.workers), isClosed)
	for i := 0; i < len(p.waiting) && len(open) > 0 && now.Sub(p.listed) <= 2*listWorkersEvery; i++ {
		b := p.waiting[i]
		for _, w := range open {
			share, fits := b.fit(w)
			if total := sum(used[w.ClusterID], share); fits && max(total.CPUs, total.Memory, total.Devices) < 1+rounding {
				w.Share, w.Since = share, now
				used[w.ClusterID], p.held[b.job.ID] = total, w.Placement
				b.won <- w.Placement
				p.waiting, open, i = slices.Delete(p.waiting, i, i+1), slices.DeleteFunc(open, isClosed), i-1
				break
			}
		}
	}
	if len(p.waiting) > 0 {
		select {
		case p.waiting[0].first <- struct{}{}:
		default:
		}
	}
}

const rounding = 1e-9

func sum(a, b store.WorkerFraction) store.WorkerFraction {
	return store.WorkerFraction{CPUs: a.CPUs + b.CPUs, Memory: a.Memory + b.Memory, Devices: a.Devices + b.Devices}
}

// takeWorker waits for room on a worker of the job's pool, until seeking ends.
func (t *taskRun) takeWorker(ctx, seeking context.Context) (store.Placement, error) {
	fit, err := t.Infra.Needs(seeking, t.attemptSpec())
	if err != nil {
		return store.Placement{}, err
	}
	b := &workerRequest{job: t.job, fit: fit, won: make(chan store.Placement, 1), first: make(chan struct{}, 1)}
	t.pools.with(t.job.Pool, func(p *pool) {
		delete(p.held, t.job.ID) // won by an earlier run, which could not record that
		at, _ := slices.BinarySearchFunc(p.waiting, b, func(x, y *workerRequest) int { return compareJobs(x.job, y.job) })
		p.waiting = slices.Insert(p.waiting, at, b)
	})
	for first, tick := b.first, (<-chan time.Time)(nil); err == nil; {
		select {
		case where := <-b.won:
			return where, nil
		case <-seeking.Done():
			err = context.Cause(seeking)
		case <-tick:
			first, tick = b.first, nil
			t.pools.with(t.job.Pool, func(*pool) {}) // says so again if it is still first
		case <-first:
			first, tick = nil, time.After(listWorkersEvery)
			err = t.listWorkers(ctx, fit)
		}
	}
	t.pools.with(t.job.Pool, func(p *pool) {
		p.waiting = slices.DeleteFunc(p.waiting, func(other *workerRequest) bool { return other == b })
		delete(p.held, t.job.ID)
	})
	return store.Placement{}, err
}

// listWorkers refreshes a pool's workers if that is due. Its error ends the job's wait.
func (t *taskRun) listWorkers(ctx context.Context, fit Fit) error {
	var due bool
	t.pools.with(t.job.Pool, func(p *pool) { due = time.Since(p.listed) >= listWorkersEvery/2 })
	if !due {
		return nil
	}
	workers, err := t.Infra.Workers(ctx, t.job.Pool)
	if _, isRefused := errors.AsType[*RefusedError](err); isRefused {
		return err
	} else if err != nil {
		return nil //nolint:nilerr // the next look may work
	}
	t.pools.with(t.job.Pool, func(p *pool) { p.workers, p.listed = workers, time.Now() })
	details := ""
	if !slices.ContainsFunc(workers, func(w Worker) bool { _, fits := fit(w); return fits }) {
		details = "no ready worker of the pool has what it asks for"
	}
	return t.report(ctx, store.JobPending, details)
}
