package store

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"
)

func pendingJob(submission string, count int) ManagedJob {
	return ManagedJob{Submission: submission, NumJobs: count, Tasks: []JobTask{{Status: JobPending}}}
}

func testRunsOfASchedule(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	job := pendingJob("s", 1)
	job.Pool, job.Held, job.Schedule = "p", true, &JobSchedule{Cron: "@daily"}
	check(t, s.AddJobs(ctx, job, []byte("{}"), ""))
	old, current := must(s.ClaimJob(ctx, 1)), must(d.connect().ClaimJob(ctx, 1))
	if err := s.AddRun(ctx, old, old.Again(time.Now())); !errors.Is(err, ErrStale) {
		t.Errorf("a controller that was replaced got %v", err)
	}
	check(t, s.AddRun(ctx, current, current.Again(time.Now())), s.CancelJob(ctx, 1, Cancellation{}))
	if err := s.AddRun(ctx, current, current.Again(time.Now())); !errors.Is(err, ErrStale) {
		t.Errorf("a cancelled schedule got %v", err)
	}
	schedules := must(s.Jobs(ctx, JobFilter{Schedules: true}))
	if len(schedules) != 1 || !slices.Equal(schedules[0].Schedule.Runs, []int{2}) || must(s.CountJobs(ctx, JobFilter{})) != 2 {
		t.Errorf("the schedules are %+v", schedules)
	}
	if waiting, _, err := s.PoolLoad(ctx, "p"); waiting != 1 || err != nil {
		t.Errorf("%d jobs wait for the pool, and only the run should: %v", waiting, err)
	}
}

func testRetries(t *testing.T, d database) {
	s, ctx, now := d.connect(), t.Context(), time.Now()
	check(t, s.AddJobs(ctx, pendingJob("s", 1), []byte("{}"), ""))
	failed := must(s.ClaimJob(ctx, 1))
	failed.Tasks[0].Status, failed.Done = JobFailedSetup, now
	check(t, s.SaveJob(ctx, failed, failed.Epoch))
	hourAgo, late := now.Add(-time.Hour), now.Add(RetryWindow(-1)+time.Minute)
	if len(must(s.DoneSubmissions(ctx, hourAgo))) != 1 || !must(s.CloseSubmission(ctx, "s", hourAgo)) ||
		len(must(s.DoneSubmissions(ctx, hourAgo))) != 0 {
		t.Error("a failed job's submission must be closed once, and then kept")
	}
	if must(s.HasSpaceToReclaim(ctx, now, -1)) || !must(s.HasSpaceToReclaim(ctx, late, -1)) {
		t.Error("the submission must expire, though logs are kept for ever")
	}

	var commands sync.WaitGroup
	errs := make([]error, 4)
	for i := range errs {
		own, retry := d.connect(), failed.Again(now)
		retry.Submission, retry.RetryOf = fmt.Sprint("retry-", i), 1
		commands.Go(func() { errs[i] = own.AddSubmission(ctx, []ManagedJob{retry}, []byte("{}"), "", "") })
	}
	commands.Wait()
	refused := slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return !errors.Is(err, ErrRetried) })
	check(t, s.SaveJob(ctx, failed, failed.Epoch)) // a controller's copy knows of no retry
	if len(refused) != len(errs)-1 || must(s.CountJobs(ctx, JobFilter{})) != 2 || must(s.Job(ctx, 1)).RetriedBy != 2 {
		t.Errorf("retries at the same time got %v", errs)
	}
	if done := must(s.DoneSubmissions(ctx, hourAgo)); !slices.Equal(done, []string{"s"}) {
		t.Errorf("once its job has a retry, the submissions to drop are %v", done)
	}
}

func testAJobsTokenBeginsWithItsJob(t *testing.T, d database) {
	s, ctx, ann := d.connect(), t.Context(), User{ID: "1", Name: "ann"}
	check(t, s.AddUser(ctx, ann))
	expires := time.Now().Add(time.Hour).Truncate(time.Millisecond)
	for id, created := range map[string]time.Time{"job-used": time.Now(), "job-left": time.Now(), "job-left-long-ago": time.UnixMilli(1)} {
		check(t, s.AddToken(ctx, Token{ID: id, User: ann, Created: created, EndsWithJob: true, Lineage: Lineage{Expires: expires}}, id))
	}
	check(t, s.PruneTokens(ctx), s.AddSubmission(ctx, []ManagedJob{pendingJob("a", 1)}, nil, "", "job-used"))
	if live := must(s.Tokens(ctx, "")); len(live) != 1 || live[0].ID != "job-used" || !live[0].Expires.Equal(expires) {
		t.Errorf("the live tokens are %+v", live)
	}
	if kept := d.count(s, "tokens"); kept != 2 {
		t.Errorf("%d tokens are kept", kept)
	}
}

func testManyRanges(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	check(t, s.AddJobs(ctx, pendingJob("s", 2*MaxRanges+10), nil, ""))
	var want, got []int
	for id := 2*MaxRanges + 9; id > 0; id -= 2 {
		want = append(want, id)
	}
	for _, job := range must(s.JobSummariesIn(ctx, RangesOf(want))) {
		got = append(got, job.ID)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestRangesOf(t *testing.T) {
	if got := RangesOf([]int{9, 3, 5, 6, 6, 7, 1, 8}).String(); got != "1,3,5-9" {
		t.Errorf("got %s", got)
	}
}
