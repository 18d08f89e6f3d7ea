package jobs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/webhook"
)

// aftermath is the records, machines and webhooks of one job whose only attempt has just ended. Its clock is synctest's.
type aftermath struct {
	Records
	Infra
	began time.Time
	// collect and post play the slow parts.
	collect func(context.Context) error
	post    func(store.JobNotice) error

	mu    sync.Mutex
	saved store.ManagedJob
	story []string
}

func newAftermath(status store.JobStatus, rules store.ResultRules) *aftermath {
	now := time.Now()
	attempt := store.JobAttempt{Number: 1, Started: now, Ended: now, Placement: &store.Placement{Cluster: "c"}}
	task := store.JobTask{Status: status, Rules: store.JobRules{ResultRules: rules}, Attempts: []store.JobAttempt{attempt}}
	w := &aftermath{began: now, saved: store.ManagedJob{ID: 1, Tasks: []store.JobTask{task}}}
	queueNotices(&w.saved)
	return w
}

func (w *aftermath) tell(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.story = append(w.story, fmt.Sprintf(format, args...)+" at "+time.Since(w.began).String())
}

func copyOfJob(job store.ManagedJob) *store.ManagedJob {
	task := job.Tasks[0]
	task.Attempts = []store.JobAttempt{task.Attempts[0]}
	job.Tasks = []store.JobTask{task}
	return &job
}

func (w *aftermath) SaveJob(ctx context.Context, job *store.ManagedJob, _ int) error {
	if ctx.Err() == nil {
		w.saved = *copyOfJob(*job)
	}
	return ctx.Err()
}

func (*aftermath) AddJobEvent(context.Context, int, string) error { return nil }
func (*aftermath) Forget(context.Context, string) error           { return nil }

func (w *aftermath) Remove(context.Context, AttemptSpec, event.Sink) error {
	w.tell("removed")
	return nil
}

func (*aftermath) AwaitLoss(ctx context.Context, _ AttemptSpec) (*provider.Loss, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func (w *aftermath) CollectArtifacts(ctx context.Context, _ AttemptSpec) (store.JobArtifacts, error) {
	return store.JobArtifacts{Files: 1}, w.collect(ctx)
}

func (w *aftermath) ReleaseAt(_ context.Context, _ AttemptSpec, at time.Time) error {
	w.tell("timer for %s", at.Sub(w.began))
	return nil
}

func (w *aftermath) Post(_ context.Context, _ AttemptSpec, notice store.JobNotice) error {
	return w.post(notice)
}

// control gives the job to a new controller, which dies after a time.
func (w *aftermath) control(life time.Duration) {
	ctx, die := context.WithTimeout(context.Background(), life)
	defer die()
	c := &Controller{Records: w, Infra: w, Results: w, Signals: &Signals{}, queue: newQueue(), ways: newWayCache()}
	newRun(c, copyOfJob(w.saved)).drive(ctx)
}

func (w *aftermath) expect(t *testing.T, story string) {
	t.Helper()
	if got := strings.Join(w.story, ", "); got != story || w.saved.Done.IsZero() {
		t.Errorf("got %q, want %q; the job is %+v", got, story, w.saved)
	}
}

func TestTheNextControllerCollectsBeforeItReleases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newAftermath(store.JobFailed, store.ResultRules{Artifacts: true})
		w.collect = func(ctx context.Context) error { return wake.After(ctx, time.Minute) }
		w.control(time.Second)
		w.control(time.Hour)
		w.expect(t, "removed at 1m1s")
		if kept := w.saved.Tasks[0].Artifacts; kept.Files != 1 || kept.LeftOut != nil {
			t.Errorf("kept %+v", kept)
		}
	})
}

func TestArtifactsThatCannotBeCollectedHoldNoMachines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deadly := newAftermath(store.JobSucceeded, store.ResultRules{Artifacts: true})
		deadly.collect = func(ctx context.Context) error { return wake.After(ctx, time.Hour) }
		for range maxCollections + 1 {
			deadly.control(time.Second)
		}
		deadly.expect(t, "removed at 5s")

		failing := newAftermath(store.JobSucceeded, store.ResultRules{Artifacts: true})
		failing.collect = func(context.Context) error { return errors.New("the disk is full") }
		failing.control(time.Hour)
		failing.expect(t, "removed at 0s")
		for w, want := range map[*aftermath]string{deadly: "stopped 5 times", failing: "the disk is full"} {
			if task := w.saved.Tasks[0]; task.Status != store.JobSucceeded || !strings.Contains(fmt.Sprint(task.Artifacts.LeftOut), want) {
				t.Errorf("the task is %+v", task)
			}
		}
	})
}

func TestFailedMachinesStayForTheirTimeAcrossControllers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rules := store.ResultRules{KeepFailed: 30 * time.Minute}
		w := newAftermath(store.JobFailedSetup, rules)
		w.control(10 * time.Minute)
		if !w.saved.KeepsMachines() {
			t.Error("the record does not show the machines as held")
		}
		w.control(time.Hour)
		w.expect(t, "timer for 30m0s at 0s, timer for 30m0s at 10m0s, removed at 30m0s")

		moving := newAftermath(store.JobFailed, rules)
		moving.saved.Tasks[0].Course.Spare = &store.SpareCluster{Since: time.Now(), HourlyCost: 60}
		moving.control(time.Hour)
		moving.expect(t, "removed at 0s, timer for 30m0s at 0s, removed at 30m0s")
		if _, cost := moving.saved.Tasks[0].Totals(time.Now()); cost != 0 {
			t.Errorf("the spare cluster of a job that has failed went on to cost $%.2f", cost)
		}

		cancelled := newAftermath(store.JobFailed, rules)
		cancelled.saved.Cancel = &store.Cancellation{}
		for _, w := range []*aftermath{cancelled, newAftermath(store.JobSucceeded, rules), newAftermath(store.JobFailedPrechecks, rules)} {
			w.control(time.Hour)
			w.expect(t, "removed at 0s")
		}
	})
}

func TestTheSchedulerCountsTheTimeForWhichMachinesAreKept(t *testing.T) {
	w := newAftermath(store.JobFailed, store.ResultRules{KeepFailed: time.Hour})
	q := newQueue()
	r := newRun(&Controller{queue: q}, &w.saved)
	q.takeUp(r)
	if end := q.holdings[r.tasks[0].key()].end; !end.Equal(w.began.Add(time.Hour)) {
		t.Errorf("the machines are expected back after %s", end.Sub(w.began))
	}
	w.saved.Tasks[0].Rules.MaxDuration, w.saved.Tasks[0].Started = time.Minute, time.Time{}
	if lasts := r.longestHold([]Part{{}}); lasts <= time.Hour+time.Minute {
		t.Errorf("a task that may be kept would backfill as one of %s", lasts)
	}
}

func TestADeadWebhookHoldsUpNeitherTheJobNorAnotherWebhook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newAftermath(store.JobFailedSetup, store.ResultRules{Notify: [][]string{{"FAILED"}, {"SUCCEEDED"}, {"FAILED"}}})
		w.post = func(notice store.JobNotice) error {
			if notice.Webhook == 0 {
				time.Sleep(10 * time.Second)
				return errors.New("silence")
			}
			time.Sleep(time.Second)
			w.tell("webhook %d has %s", notice.Webhook, notice.Status)
			return nil
		}
		w.control(3 * time.Minute)
		w.expect(t, "removed at 0s, webhook 2 has FAILED_SETUP at 1s")
		if warning := w.saved.Tasks[0].Warning; warning != "webhook 1 of notify was not told of FAILED_SETUP: silence" {
			t.Errorf("the warning is %q", warning)
		}
	})
}

func TestANoticeOutlivesItsControllerAndAThrottledWebhook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, received := newAftermath(store.JobSucceeded, store.ResultRules{Notify: [][]string{{"SUCCEEDED"}}}), 0
		w.post = func(store.JobNotice) error {
			if time.Since(w.began) < 10*time.Minute {
				return &webhook.StatusError{Code: http.StatusTooManyRequests, RetryAfter: 30 * time.Second}
			}
			received++
			return nil
		}
		w.control(time.Minute)
		w.control(time.Hour)
		w.expect(t, "removed at 0s")
		if received != 1 {
			t.Errorf("it was received %d times", received)
		}
	})
}

func TestAWebhookForFailuresHearsOfAChainThatHasBroken(t *testing.T) {
	listens := store.JobRules{ResultRules: store.ResultRules{Notify: [][]string{{"SUCCEEDED"}, {"FAILED"}}}}
	last := store.JobTask{Status: store.JobCancelled, Rules: listens}
	for name, test := range map[string]struct {
		held   bool
		first  store.JobTask
		isTold bool
	}{
		"an earlier task failed":   {first: store.JobTask{Status: store.JobFailedSetup}, isTold: true},
		"that task has told of it": {first: store.JobTask{Status: store.JobFailed, Rules: listens}},
		"someone cancelled it":     {first: store.JobTask{Status: store.JobCancelled}},
		"a prerequisite failed":    {held: true, first: store.JobTask{Status: store.JobCancelled, Details: "why"}, isTold: true},
		"a held job was cancelled": {held: true, first: store.JobTask{Status: store.JobCancelled}},
	} {
		job := store.ManagedJob{Held: test.held, Tasks: []store.JobTask{test.first, last}}
		queueNotices(&job)
		if got := job.Tasks[1].Outbox.Pending; (len(got) == 1 && got[0].Webhook == 1) != test.isTold || len(got) > 1 {
			t.Errorf("%s: the notices are %+v", name, got)
		}
	}
}
