package jobs

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/cron"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// MissedAfter is how late a schedule may see one of its times before that time counts as missed.
	MissedAfter = 5 * time.Minute
	// maxOverlap bounds the unfinished runs of a schedule that lets them overlap.
	maxOverlap = 100
	// readClockEvery bounds one sleep, because timers stand still while a laptop is suspended.
	readClockEvery = 30 * time.Second
)

func describeTime(at time.Time) string { return at.Format("2006-01-02 15:04 MST") }

func describeNext(at time.Time) string { return "the next run is at " + describeTime(at) }

// repeat adds a schedule's runs until waiting ends, or says why it cannot. Records are written under ctx.
func (r *jobRun) repeat(ctx, waiting context.Context) (obstacle string, _ error) {
	times, unknown := cron.Parse(r.job.Schedule.Cron, r.job.Schedule.TimeZone)
	if unknown != nil { // as when this server's list of time zones is older
		return "this server cannot read the schedule: " + unknown.Error(), nil //nolint:nilerr // trying again would not mend it
	}
	for {
		next := times.In(r.job.Schedule.Next)
		if details := describeNext(next); r.job.Tasks[0].Details != details {
			if err := r.update(ctx, func(job *store.ManagedJob) { job.Tasks[0].Details = details }); err != nil {
				return "", err
			}
		}
		for time.Now().Before(next) && waiting.Err() == nil {
			_ = wake.After(waiting, min(time.Until(next), readClockEvery))
		}
		if waiting.Err() != nil {
			return "", context.Cause(waiting)
		} else if err := r.takeTurn(ctx, times); err != nil {
			return "", err
		}
	}
}

// takeTurn runs or skips the latest of the times that are due, and moves the schedule past them all.
func (r *jobRun) takeTurn(ctx context.Context, times *cron.Times) error {
	now, schedule := time.Now(), *r.job.Schedule
	first := times.In(schedule.Next)
	due, earlier := first, 0
	for schedule.Next = times.Next(due); !schedule.Next.After(now); schedule.Next = times.Next(due) {
		due, earlier = schedule.Next, earlier+1
	}
	runs, err := r.Records.JobSummariesIn(ctx, store.RangesOf(schedule.Runs))
	if err != nil {
		return err
	}
	var unended []int
	for _, run := range slices.Backward(runs) {
		if !run.Status.Ended() {
			unended = append(unended, run.ID)
		}
	}
	var result string
	switch {
	case schedule.SkipMissed && now.Sub(due) > MissedAfter:
		result = "skipped, as it was missed"
	case len(unended) > 0 && !schedule.Overlap, len(unended) >= maxOverlap:
		result = "skipped, as " + Describe(store.RangesOf(unended)) + " had not ended"
	}
	if result != "" {
		err = r.update(ctx, func(job *store.ManagedJob) {
			*job.Schedule, job.Tasks[0].Details = schedule, describeNext(schedule.Next)
		})
	} else {
		schedule.Runs = unended
		result, err = r.addRun(ctx, schedule, due)
	}
	if err != nil {
		return err
	}
	if earlier > 0 {
		r.note(ctx, fmt.Sprintf("Times missed from %s on: %d. They are not made up for.", describeTime(first), earlier))
	}
	r.note(ctx, describeTime(due)+": "+result)
	return nil
}

func (r *jobRun) addRun(ctx context.Context, advanced store.JobSchedule, due time.Time) (result string, _ error) {
	run, saved := r.job.Again(time.Now()), *r.job
	run.ScheduledBy, run.ScheduledFor = r.job.ID, due
	saved.Schedule, saved.Tasks = &advanced, slices.Clone(saved.Tasks)
	saved.Tasks[0].Details = describeNext(advanced.Next)
	if err := r.exclusively(ctx, func() error { return r.Records.AddRun(ctx, &saved, run) }); err != nil {
		return "", err
	}
	r.mu.Lock()
	*r.job.Schedule, r.job.Tasks[0].Details = advanced, saved.Tasks[0].Details
	r.mu.Unlock()
	r.Signals.Asked.Broadcast()
	return fmt.Sprint("job ", advanced.Runs[len(advanced.Runs)-1]), nil
}
