package api

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/upload"
)

func (s *team) tryLaunch(call Call, req LaunchJobRequest, source string) ([]int, error) {
	req.Tasks, req.Endpoint = []JobTaskRequest{{Source: task.Secret(source)}}, "http://server.test"
	return s.LaunchJob(s.t.Context(), call, JobSubmission{req}, upload.LocalFiles{}, nil)
}

func (s *team) launchJobs(name string, count int) {
	must(s.tryLaunch(s.call(""), LaunchJobRequest{Name: name, NumJobs: count}, "run: 'true'"))
}

func (s *team) newMember(name string) Call {
	user := must(s.AddUser(s.t.Context(), Call{}, AddUserRequest{Name: name}, nil))
	return must(s.Accounts.Resolve(s.t.Context(), auth.Origin{UserID: user.ID}))
}

// endJobs does what the controller would.
func (s *team) endJobs(status JobStatus, ids ...int) {
	ctx := s.t.Context()
	for _, id := range ids {
		job := must(s.state.ClaimJob(ctx, id))
		job.Tasks[0].Status, job.Done = status, time.Now()
		must(0, errors.Join(s.state.SaveJob(ctx, job, job.Epoch), s.submissions(s.state).Forget(ctx, job.Submission)))
	}
}

func (s *team) countRows(from string) (count int) {
	db := must(sql.Open("sqlite", filepath.Join(s.dir, "state.db")))
	defer db.Close()
	must(0, db.QueryRowContext(s.t.Context(), "SELECT COUNT(*) FROM "+from).Scan(&count))
	return count
}

func between(first, last int) IDRanges { return IDRanges{{First: first, Last: last}} }

func TestPickingJobs(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	s.launchJobs("sweep-a", 3)
	must(s.tryLaunch(s.newMember("bob"), LaunchJobRequest{Name: "sweep-b"}, "run: 'true'"))
	s.launchJobs("other", 2)
	for _, test := range []struct {
		JobPicker
		want string
	}{
		{JobPicker{}, "1-3,5-6"},
		{JobPicker{IDs: []int{4, 2, 2}}, "2,4"},
		{JobPicker{Ranges: between(3, 1<<40)}, "3,5-6"},
		{JobPicker{IDs: []int{4, 5}, Ranges: between(5, 6)}, "4-6"},
		{JobPicker{Name: "sweep*"}, "1-3"},
		{JobPicker{Name: "sweep-[!a]", AllUsers: true}, "4"},
		{JobPicker{Name: "o????", Ranges: between(1, 5)}, "5"},
		{JobPicker{Name: "sweep"}, `you have no managed job named "sweep"`},
		{JobPicker{Name: "SWEEP*"}, "you have no managed job named"},
		{JobPicker{IDs: []int{1, 7}}, "there is no managed job 7"},
		{JobPicker{IDs: []int{1}, Ranges: between(7, 9)}, "you have no managed job among 7-9"},
		{JobPicker{Ranges: between(4, 4)}, "you have no managed job among 4"},
		{JobPicker{Ranges: between(3, 2)}, "3-2 is not a range"},
		{JobPicker{Name: "a["}, `"a[" is not a valid pattern`},
	} {
		queue, err := s.ManagedJobs(ctx, s.call(""), JobQueueRequest{JobPicker: test.JobPicker, MustMatch: true}, nil)
		got := DescribeIDs(convertAll(queue.Jobs, func(job ManagedJob) int { return job.ID }))
		if got != test.want && (err == nil || !strings.HasPrefix(err.Error(), test.want)) {
			t.Errorf("%+v: got %s and %v, want %s", test.JobPicker, got, err, test.want)
		}
	}

	s.endJobs(store.JobSucceeded, 2)
	cancel := func(p JobPicker) ([]int, error) {
		return s.CancelJobs(ctx, s.call(""), CancelJobsRequest{JobPicker: p}, nil)
	}
	if ids, err := cancel(JobPicker{IDs: []int{1, 4}}); len(ids) > 0 || !errcode.Is(err, errcode.Forbidden) {
		t.Errorf("cancelling another's job got %v and %v", ids, err)
	}
	if ids := must(cancel(JobPicker{Ranges: between(2, 5)})); !slices.Equal(ids, []int{3, 5}) {
		t.Errorf("a range cancelled %v", ids)
	}
	for _, p := range []JobPicker{{Name: "none*"}, {Pool: "none"}} {
		if _, err := cancel(p); !errcode.Is(err, errcode.NoSuchJob) {
			t.Errorf("cancelling %+v got %v", p, err)
		}
	}
}

func TestEachJobOfASweepHasItsOwnValues(t *testing.T) {
	var mu sync.Mutex
	var asked []byte
	policy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		asked = must(io.ReadAll(r.Body))
		_, _ = w.Write(asked)
	}))
	defer policy.Close()
	for _, settings := range []string{"", "admin_policy: " + policy.URL} {
		s, ctx, folder := newTeam(t, settings), t.Context(), t.TempDir()
		for _, set := range []string{"a", "b"} {
			must(0, os.WriteFile(filepath.Join(folder, set), nil, 0o600))
		}
		req := LaunchJobRequest{Sweep: must(task.ParseSweep([]string{"SET=a,b", "LR=rate-one,rate-two", "API_KEY=hush"})), MaxParallel: 2}
		ids := must(s.tryLaunch(s.call(""), req, fmt.Sprintf("{run: train, workdir: %q, file_mounts: {/set: '%s/$SET'}}", t.TempDir(), folder)))
		if len(ids) != 4 || s.countRows("snapshots") != 3 {
			t.Fatalf("there are the jobs %v, with %d uploads", ids, s.countRows("snapshots"))
		}
		for rank, want := range [][2]string{{"a", "rate-one"}, {"a", "rate-two"}, {"b", "rate-one"}, {"b", "rate-two"}} {
			job := must(s.state.Job(ctx, ids[rank]))
			got := must(s.submissions(s.state).Admit(ctx, job, 0)).Launch.Task
			if got.Envs["SET"] != want[0] || got.Envs["LR"] != want[1] || got.Envs["API_KEY"] != "hush" ||
				got.FileMounts[0].Source != filepath.Join(folder, want[0]) {
				t.Errorf("with %q, job %d runs %+v", settings, job.ID, got)
			}
			shown := []store.JobValue{{Name: "SET", Value: want[0]}, {Name: "LR", Value: want[1]}, {Name: "API_KEY", Value: task.Redacted}}
			if yaml := job.Tasks[0].YAML; !slices.Equal(job.Values, shown) || !strings.Contains(yaml, want[1]) || strings.Contains(yaml, "hush") ||
				job.MaxParallel != 2 {
				t.Errorf("job %d is shown as %+v", job.ID, job)
			}
			mu.Lock()
			if settings != "" && !bytes.Contains(asked, []byte(want[1])) {
				t.Errorf("for job %d the policy was asked %s", job.ID, asked)
			}
			mu.Unlock()
		}
		others := must(s.ManagedJobs(ctx, s.newMember("bob"), JobQueueRequest{JobPicker: JobPicker{IDs: ids}}, nil))
		if len(others.Jobs[0].Values) > 0 || s.countRows("managed_jobs WHERE record LIKE '%rate-%'") > 0 {
			t.Errorf("the values are in the clear, or shown to another user: %+v", others.Jobs[0].Values)
		}
	}
}

func TestRetriesCoverEachJobOnce(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	retry := func(failed bool) string {
		made, err := s.RetryJobs(ctx, s.call(""), RetryJobsRequest{JobPicker: JobPicker{Name: "sw*"}, Failed: failed}, nil)
		if errcode.Is(err, errcode.NoSuchJob) {
			return "nothing"
		}
		return fmt.Sprint(must(made, err))
	}
	expect := func(what string, got, want any) {
		t.Helper()
		if got != want {
			t.Fatalf("%s: got %v, want %v", what, got, want)
		}
	}
	source := fmt.Sprintf("{run: train, workdir: %q, secrets: {KEY: hush}}", t.TempDir())
	must(s.tryLaunch(s.call(""), LaunchJobRequest{Name: "sweep", Sweep: must(task.ParseSweep([]string{"LR=a,b,c"}))}, source))
	expect("while they run", retry(true), "nothing")
	must(0, s.state.CancelJob(ctx, 3, store.Cancellation{}))
	s.endJobs(store.JobSucceeded, 1)
	s.endJobs(store.JobFailed, 2)
	s.endJobs(store.JobCancelled, 3)
	expect("tokens once the jobs have ended", s.countRows("tokens WHERE NOT revoked"), 0)

	expect("the first retry", retry(true), "[{2 4}]")
	expect("the same again", retry(true), "nothing")
	again := must(s.submissions(s.state).Admit(ctx, must(s.state.Job(ctx, 4)), 0)).Launch.Task
	expect("the retry's value and secret", again.Envs["LR"]+string(again.Secrets["KEY"]), "bhush")
	must(s.Accounts.Authenticate(ctx, store.BearerToken, string(again.Secrets["SKYPILOT_SERVICE_ACCOUNT_TOKEN"])))
	s.endJobs(store.JobFailedSetup, 4)
	expect("without --failed", retry(false), "[{3 5} {4 6}]")
	s.endJobs(store.JobSucceeded, 5, 6)

	for _, p := range []JobPicker{{}, {Name: "sweep"}, {Name: "sw*"}} {
		results := must(s.WaitJobs(ctx, s.call(""), WaitJobsRequest{p}, io.Discard, nil))
		expect("waiting", fmt.Sprint(results), "[{1 sweep SUCCEEDED } {5 sweep SUCCEEDED } {6 sweep SUCCEEDED }]")
	}
	must(0, s.submissions(s.state).ForgetFinished(ctx))
	for _, left := range []string{"tokens WHERE NOT revoked", "snapshot_holds", "job_submissions WHERE LENGTH(payload) > 0"} {
		expect(left, s.countRows(left), 0)
	}
}

func TestWhatARetryNeedsExpires(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	must(s.tryLaunch(s.call(""), LaunchJobRequest{}, fmt.Sprintf("{run: train, workdir: %q}", t.TempDir())))
	s.endJobs(store.JobFailed, 1)
	if _, err := s.RetryJobs(ctx, s.newMember("bob"), RetryJobsRequest{JobPicker: JobPicker{IDs: []int{1}}}, nil); !errcode.Is(err,
		errcode.Forbidden) {
		t.Errorf("another user's retry got %v", err)
	}
	must(0, s.submissions(s.state).ForgetFinished(ctx))
	if s.countRows("snapshot_holds") != 1 {
		t.Error("the files of a failed job were let go at once")
	}
	s.configure("jobs: {controller: {task_logs_gc_retention_hours: 0, controller_logs_gc_retention_hours: 0}}")
	must(0, s.submissions(s.state).ForgetFinished(ctx))
	_, err := s.RetryJobs(ctx, s.call(""), RetryJobsRequest{Failed: true}, nil)
	if !strings.Contains(fmt.Sprint(err), "cannot retry job 1: the task and its files are no longer kept") ||
		s.countRows("snapshot_holds") != 0 {
		t.Errorf("after the window, a retry got %v", err)
	}
}

func TestPrerequisitesFollowRetries(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	after := func(p JobPicker) ([]int, error) {
		return s.tryLaunch(s.call(""), LaunchJobRequest{After: p}, "run: report")
	}
	s.launchJobs("sweep", 3)
	must(after(JobPicker{Ranges: between(1, 99)}))
	if job := must(s.state.Job(ctx, 4)); !job.Held || job.Tasks[0].Details != "waiting for jobs 1-3 to succeed" {
		t.Errorf("the job is %+v", job)
	}
	s.endJobs(store.JobFailed, 2)
	s.endJobs(store.JobCancelled, 4)
	must(s.tryLaunch(s.call(""), LaunchJobRequest{}, "{run: x, schedule: '@daily'}"))
	for id, want := range map[int]string{2: "job 2 is FAILED", 5: "job 5 is a schedule", 9: "no managed job 9"} {
		if _, err := after(JobPicker{IDs: []int{id}}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("--after %d got %v", id, err)
		}
	}
	_, err := s.RetryJobs(ctx, s.call(""), RetryJobsRequest{JobPicker: JobPicker{IDs: []int{4}}}, nil)
	if !strings.Contains(fmt.Sprint(err), "job 2 must succeed first") {
		t.Errorf("retrying only the later job got %v", err)
	}
	made := must(s.RetryJobs(ctx, s.call(""), RetryJobsRequest{Failed: true}, nil))
	if job := must(s.state.Job(ctx, 7)); fmt.Sprint(made) != "[{2 6} {4 7}]" || job.After.String() != "1,3,6" || !job.Held {
		t.Errorf("the retries are %v, and the later is %+v", made, job)
	}
}

func TestAnOldScheduleStaysInTheQueue(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	must(s.tryLaunch(s.call(""), LaunchJobRequest{}, "{run: x, schedule: '@daily'}"))
	if _, err := s.WaitJobs(ctx, s.call(""), WaitJobsRequest{}, io.Discard, nil); !errcode.Is(err, errcode.Invalid) {
		t.Errorf("waiting for a schedule got %v", err)
	}
	s.launchJobs("later", 5)
	queue := must(s.ManagedJobs(ctx, s.call(""), JobQueueRequest{Limit: 2, WithSchedules: true}, nil))
	if ids := convertAll(queue.Jobs, func(job ManagedJob) int { return job.ID }); !slices.Equal(ids, []int{6, 5, 1}) || !queue.More {
		t.Errorf("the queue has %v", ids)
	}
}

func TestARetryKeepsToTheBoundOnPriorities(t *testing.T) {
	s := newTeam(t, "")
	must(s.tryLaunch(s.call(""), LaunchJobRequest{}, "{run: x, resources: {priority: 500}}"))
	s.endJobs(store.JobFailed, 1)
	s.configure("queue: {max_priority: {user: 10}}")
	_, err := s.RetryJobs(t.Context(), s.call(""), RetryJobsRequest{Failed: true}, nil)
	if !strings.Contains(fmt.Sprint(err), "max_priority") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyItsIDStartsACancelledScheduleAgain(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	must(s.tryLaunch(s.call(""), LaunchJobRequest{Name: "nightly"}, "{run: 'true', schedule: '@daily'}"))
	s.launchJobs("nightly", 1)
	must(s.CancelJobs(ctx, s.call(""), CancelJobsRequest{}, nil))
	s.endJobs(store.JobCancelled, 1, 2)
	for want, p := range map[int]JobPicker{1: {IDs: []int{1}}, 2: {Name: "nightly"}} {
		if got := must(s.RetryJobs(ctx, s.call(""), RetryJobsRequest{JobPicker: p, DryRun: true}, nil)); len(got) != 1 || got[0].ID != want {
			t.Errorf("%+v retries %v", p, got)
		}
	}
}

func TestAJobThatKeepsItsMachinesIsListedWithTheUnfinished(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	must(s.tryLaunch(s.call(""), LaunchJobRequest{NumJobs: 3}, "{run: 'false', keep_failed: 1h}"))
	s.endJobs(store.JobFailed, 2)
	job := must(s.state.ClaimJob(ctx, 3))
	job.Tasks[0].Status, job.Tasks[0].Attempts = store.JobFailed, []store.JobAttempt{{Ended: time.Now(), Placement: &store.Placement{}}}
	must(0, s.state.SaveJob(ctx, job, job.Epoch))
	for withKept, want := range map[bool][]int{false: {1}, true: {3, 1}} {
		queue := must(s.ManagedJobs(ctx, s.call(""), JobQueueRequest{SkipFinished: true, WithKept: withKept}, nil))
		if got := convertAll(queue.Jobs, func(job ManagedJob) int { return job.ID }); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestAFetchWaitsForAJobThatIsBeingCancelled(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	must(s.tryLaunch(s.call(""), LaunchJobRequest{}, "{run: 'true', artifacts: out}"))
	must(s.CancelJobs(ctx, s.call(""), CancelJobsRequest{}, nil))
	_, err := s.JobArtifacts(ctx, s.call(""), ArtifactsRequest{ID: 1}, func(event.Event) { s.endJobs(store.JobCancelled, 1) })
	if err == nil || !strings.Contains(err.Error(), "job 1 is CANCELLED") {
		t.Errorf("got %v", err)
	}
}
