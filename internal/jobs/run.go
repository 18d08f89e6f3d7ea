package jobs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// jobRun is one controller's hold on one job. It ends at the first write that
// fails, as only the store then knows the truth, and the job is claimed afresh.
type jobRun struct {
	*Controller
	tasks []*taskRun
	over  atomic.Bool
	// onlyWaits means that the job has had no machines, nor leave to launch any.
	onlyWaits atomic.Bool
	// groupReady means that all the tasks of a group have been ready at once.
	groupReady atomic.Bool
	// regroups counts the times that a group has given its machines back, which it last did in lastGroupPlace.
	regroups       int
	lastGroupPlace *provider.Place

	// writing is held, across the call to the store, by whoever changes or checks the record.
	writing chan struct{}
	broken  error
	// abort ends the run's context, so that a write which fails in the background ends the run too.
	abort   context.CancelCauseFunc
	mu      sync.Mutex
	job     *store.ManagedJob
	changed wake.Signal
}

func newRun(c *Controller, job *store.ManagedJob) *jobRun {
	r := &jobRun{Controller: c, job: job, writing: make(chan struct{}, 1), abort: func(error) {}}
	for index := range job.Tasks {
		t := &taskRun{jobRun: r, index: index, mayHaveCluster: true, preemptions: make(chan preemptionNotice, 1)}
		t.stopped, t.stop = context.WithCancelCause(context.Background())
		r.tasks = append(r.tasks, t)
	}
	r.groupReady.Store(job.GroupReady)
	if job.Cancel != nil {
		r.cancel(*job.Cancel)
	}
	return r
}

// stopError is why a task is to end before its time, and how.
type stopError struct {
	why string
	how store.Cancellation
}

func (e *stopError) Error() string { return e.why }

func (r *jobRun) cancel(how store.Cancellation) {
	for _, t := range r.tasks {
		t.stop(&stopError{"it was cancelled", how})
	}
}

// drive takes the job to its end, unless ctx ends or another controller takes it.
func (r *jobRun) drive(ctx context.Context) {
	defer r.over.Store(true)
	defer r.queue.expectWithin(r.job.ID, 0)
	running, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	r.abort = abort
	err := r.withNotices(running, r.driveTasks)
	if err == nil {
		err = r.finishJob(running)
	}
	if err != nil && running.Err() != nil {
		err = context.Cause(running)
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrStale) {
		r.note(ctx, "The controller takes the job up afresh: "+err.Error())
	}
}

func (r *jobRun) driveTasks(ctx context.Context) error {
	err := r.awaitRelease(ctx)
	if err == nil && r.job.Group {
		return r.driveGroup(ctx)
	}
	for i := 0; i < len(r.tasks) && err == nil; i++ {
		err = r.tasks[i].drive(ctx)
	}
	return err
}

func (r *jobRun) finishJob(ctx context.Context) error {
	for _, t := range r.tasks {
		if buckets := t.state().Buckets; len(buckets) > 0 {
			r.Infra.DropBuckets(ctx, t.attemptSpec(), buckets, t.events(ctx))
		}
	}
	if err := r.update(ctx, func(job *store.ManagedJob) { job.Done = time.Now() }); err != nil {
		return err
	}
	return r.Infra.Forget(ctx, r.job.Submission)
}

// exclusively runs work with the record to itself, and ends the run if work fails.
func (r *jobRun) exclusively(ctx context.Context, work func() error) error {
	if err := wake.Acquire(ctx, r.writing); err != nil {
		return err
	}
	defer func() { <-r.writing }()
	if r.broken == nil {
		r.broken = work()
	}
	if r.broken != nil {
		r.abort(r.broken)
	}
	return r.broken
}

// update changes the record and saves it.
func (r *jobRun) update(ctx context.Context, change func(*store.ManagedJob)) error {
	return r.exclusively(ctx, func() error {
		epoch := r.job.Epoch
		r.mu.Lock()
		change(r.job)
		queueNotices(r.job)
		r.mu.Unlock()
		if err := r.inTurn(ctx, func() error { return r.Records.SaveJob(ctx, r.job, epoch) }); err != nil {
			return err
		}
		r.changed.Broadcast()
		r.Signals.Changed(r.job.ID).Broadcast()
		return nil
	})
}

// inTurn makes a write. Jobs that only wait come and go by the thousand, so theirs give way to everyone else's.
func (r *jobRun) inTurn(ctx context.Context, write func() error) error {
	if r.onlyWaits.Load() {
		if err := wake.Acquire(ctx, r.queue.waitersWrites); err != nil {
			return err
		}
		defer func() { <-r.queue.waitersWrites }()
	}
	return write()
}

func (r *jobRun) fence(ctx context.Context) (verdict error) {
	err := r.exclusively(ctx, func() error {
		if verdict = r.Records.CheckJob(ctx, r.job.ID, r.job.Epoch); errors.Is(verdict, store.ErrStale) {
			return verdict
		}
		return nil
	})
	return errors.Join(err, verdict)
}

// states copies the state of each task.
func (r *jobRun) states() []store.JobTask {
	all := make([]store.JobTask, len(r.tasks))
	for i, t := range r.tasks {
		all[i] = t.state()
	}
	return all
}

// await returns once the tasks' states pass a test.
func (r *jobRun) await(ctx context.Context, test func([]store.JobTask) bool) error {
	for {
		changed := r.changed.Next()
		if test(r.states()) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// note adds to the job's controller log.
func (r *jobRun) note(ctx context.Context, text string) {
	_ = r.inTurn(ctx, func() error { return r.Records.AddJobEvent(ctx, r.job.ID, text) }) // history is not worth failing for
	r.Signals.Changed(r.job.ID).Broadcast()
}
