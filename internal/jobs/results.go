package jobs

import (
	"context"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/base/bytesize"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// maxCollections is how many controllers may begin to collect a task's artifacts. One that died of them must not do so for ever.
const maxCollections = 5

// Results is what is done for a task beside running it. Every call can be repeated.
type Results interface {
	// CollectArtifacts copies the artifacts of an attempt that has ended into the store, as far as it can within a bounded time.
	CollectArtifacts(ctx context.Context, o AttemptSpec) (store.JobArtifacts, error)
	// ReleaseAt has the attempt's cluster give up its machines by itself at a time.
	ReleaseAt(ctx context.Context, o AttemptSpec, at time.Time) error
	// Post makes one try at sending a notice to its webhook.
	Post(ctx context.Context, o AttemptSpec, notice store.JobNotice) error
}

func resultRules(t *task.Task) store.ResultRules {
	rules := store.ResultRules{Artifacts: len(t.Artifacts) > 0, KeepFailed: t.KeepFailed}
	for _, hook := range t.Notify {
		rules.Notify = append(rules.Notify, hook.States)
	}
	return rules
}

// beforeRelease does what needs the machines of a task's last attempt. Only a failure of the store, or the end of ctx, makes it fail.
func (t *taskRun) beforeRelease(ctx context.Context) error {
	if err := t.collectArtifacts(ctx); err != nil {
		return err
	}
	t.keepFailed(ctx)
	return context.Cause(ctx)
}

func (t *taskRun) collectArtifacts(ctx context.Context) error {
	state := t.state()
	if !state.AwaitsArtifacts() {
		return nil
	}
	var kept store.JobArtifacts
	tries := state.Artifacts.Tries + 1
	failure := fmt.Errorf("the controller stopped %d times while it was copying them", maxCollections)
	if tries <= maxCollections {
		if err := t.set(ctx, func(state *store.JobTask) { state.Artifacts.Tries = tries }); err != nil {
			return err
		}
		kept, failure = t.Results.CollectArtifacts(ctx, t.attemptSpec())
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if failure != nil {
		kept = store.JobArtifacts{LeftOut: []string{"none could be kept: " + failure.Error()}}
	}
	kept.Tries, kept.Collected = tries, true
	if err := t.set(ctx, func(state *store.JobTask) { state.Artifacts = kept }); err != nil {
		return err
	}
	t.notef(ctx, "Artifacts: kept %d file(s), %s", kept.Files, bytesize.Format(kept.Bytes))
	for _, why := range kept.LeftOut {
		t.notef(ctx, "Artifacts: %s", why)
	}
	return nil
}

// keepFailed returns once a failed task's machines have stayed for their time, or the job is cancelled, or the head is gone.
func (t *taskRun) keepFailed(ctx context.Context) {
	state, o := t.state(), t.attemptSpec()
	until := state.KeptUntil()
	if time.Now().After(until) || t.stopped.Err() != nil {
		return
	}
	keeping, stop := context.WithDeadline(ctx, until)
	defer stop()
	defer context.AfterFunc(t.stopped, stop)()
	t.notef(ctx, "Its machines stay until %s: `aloft ssh %s` enters them, and `aloft jobs cancel %d` ends them.",
		until.UTC().Format("2006-01-02 15:04:05Z"), o.Attempt.Placement.Cluster, t.job.ID)

	events := t.events(ctx)
	for failures, hasTimer := 1, false; ; failures++ {
		if !hasTimer {
			err := t.Results.ReleaseAt(keeping, o, until)
			if hasTimer = err == nil; !hasTimer && keeping.Err() == nil {
				events.Warnf("Its machines may stay longer if the controller is away at that time: %v", err)
			}
		}
		ask := t.Infra.FindLoss // waiting for a loss would put off the next try at the timer
		if hasTimer {
			ask = t.Infra.AwaitLoss
		}
		if loss, _ := ask(keeping, o); loss != nil && loss.HeadGone {
			return
		}
		if wake.After(keeping, backoff(time.Second).Delay(failures)) != nil {
			return
		}
	}
}
