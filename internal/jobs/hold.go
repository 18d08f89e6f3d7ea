package jobs

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/cron"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

// recheckPrerequisites is how often a job's prerequisites are read though the one that it waits for has not changed.
const recheckPrerequisites = 5 * time.Second

// HoldRecords is the part of the store that a held job uses.
type HoldRecords interface {
	JobSummariesIn(ctx context.Context, ranges store.IDRanges) ([]store.JobSummary, error)
	AddRun(ctx context.Context, schedule *store.ManagedJob, run store.ManagedJob) error
}

// Hold makes a new job wait until others have succeeded, and makes it a schedule. It may be given neither.
func Hold(job *store.ManagedJob, after store.IDRanges, schedule *store.JobSchedule) error {
	job.Held, job.After = len(after) > 0 || schedule != nil, after
	if schedule != nil {
		times, err := cron.Parse(schedule.Cron, schedule.TimeZone)
		if err != nil {
			return fmt.Errorf("schedule: %w", err)
		}
		fresh := *schedule
		fresh.Next, fresh.Runs = times.Next(job.Submitted), nil
		job.Schedule, job.Tasks[0].Details = &fresh, describeNext(fresh.Next)
	}
	if len(after) > 0 {
		job.Tasks[0].Details = "waiting for " + Describe(after) + " to succeed"
	}
	return nil
}

// awaitRelease returns once a held job may begin its first attempt, or once its tasks have been told to stop.
func (r *jobRun) awaitRelease(ctx context.Context) error {
	if !r.job.Held || r.job.Status().Ended() {
		return nil
	}
	stopped := r.tasks[0].stopped
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	defer context.AfterFunc(stopped, giveUp)()
	if stopped.Err() != nil { // AfterFunc would act too late for a schedule with a time that is due
		giveUp()
	}

	stopWarning := r.tasks[0].warnWhileHeld(ctx)
	obstacle, err := r.prerequisites.await(waiting, r)
	stopWarning()
	if err == nil && obstacle == "" && r.job.Schedule != nil {
		obstacle, err = r.repeat(ctx, waiting)
	}
	if err != nil && stopped.Err() == nil {
		return err
	}
	ends := obstacle != "" || stopped.Err() != nil
	if !ends { // the jobs that were held together start in their order
		r.queue.expectAgain(r.tasks[0])
	}
	err = r.update(ctx, func(job *store.ManagedJob) {
		job.Held = ends
		for i := range job.Tasks {
			job.Tasks[i].Details = obstacle
		}
	})
	for i := 0; ends && i < len(r.tasks); i++ {
		r.tasks[i].stop(&stopError{why: obstacle})
	}
	return err
}

// prerequisites lets the jobs of one submission, which all wait for the same jobs, share one look at the store.
type prerequisites struct {
	mu    sync.Mutex
	gates map[string]*gate
}

type gate struct {
	waiters int
	// turn is held by the one waiter that reads the store. It guards the fields below.
	turn     chan struct{}
	decided  bool
	obstacle string
}

// await returns once all the jobs that a job comes after have succeeded, or says why one never will.
func (p *prerequisites) await(ctx context.Context, r *jobRun) (obstacle string, err error) {
	if len(r.job.After) == 0 {
		return "", nil
	}
	g := p.join(r.job.Submission)
	defer p.leave(r.job.Submission)
	if err := wake.Acquire(ctx, g.turn); err != nil {
		return "", err
	}
	defer func() { <-g.turn }()
	if !g.decided {
		g.obstacle, err = r.watchPrerequisites(ctx)
		g.decided = err == nil
	}
	return g.obstacle, err
}

func (p *prerequisites) join(submission string) *gate {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.gates == nil {
		p.gates = map[string]*gate{}
	}
	if p.gates[submission] == nil {
		p.gates[submission] = &gate{turn: make(chan struct{}, 1)}
	}
	p.gates[submission].waiters++
	return p.gates[submission]
}

func (p *prerequisites) leave(submission string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.gates[submission].waiters--; p.gates[submission].waiters == 0 {
		delete(p.gates, submission)
	}
}

func (r *jobRun) watchPrerequisites(ctx context.Context) (obstacle string, _ error) {
	const minPause = 200 * time.Millisecond
	for left := r.job.After; ; {
		// The newest is likely to end last.
		newest := left[len(left)-1].Last
		changed, began := r.Signals.Changed(newest).Next(), time.Now()
		found, err := r.Records.JobSummariesIn(ctx, left)
		if err != nil {
			return "", err
		}
		var unended []int
		for _, job := range slices.Backward(found) {
			if !job.Status.Ended() {
				unended = append(unended, job.ID)
			} else if job.Status != store.JobSucceeded {
				return fmt.Sprintf("it was to start after job %d, which is %s", job.ID, job.Status), nil
			}
		}
		if left = store.RangesOf(unended); len(left) == 0 {
			return "", nil
		}
		if err := wake.After(ctx, minPause+10*time.Since(began)); err != nil { // each line of a log counts as a change
			return "", err
		}
		if left[len(left)-1].Last == newest {
			select {
			case <-changed:
			case <-time.After(recheckPrerequisites):
			case <-ctx.Done():
				return "", context.Cause(ctx)
			}
		}
	}
}
