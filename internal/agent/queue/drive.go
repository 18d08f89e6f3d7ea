package queue

import (
	"context"
	"encoding/json"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// stopGrace is the time between SIGTERM and SIGKILL for a job that is told to stop.
	stopGrace = 30 * time.Second
	// siblingGrace is the same for the other ranks of a job that has failed.
	siblingGrace = 5 * time.Second
	// killedCode is recorded for those ranks.
	killedCode = 137
)

// outcome is how a step or a job ended.
type outcome struct {
	status wire.JobStatus
	reason string
	// disrupted means that a node failed, and not the script.
	disrupted bool
	overdue   bool
	// failed are the ranks that failed by themselves, and codes their exit codes. first is the rank that the reason is about.
	failed, codes []int
	first         int
	// isExplained means that the node knew more than the exit code, so that the job's output need not be searched.
	isExplained bool
	finding     *wire.Finding
}

// drive takes a job through its steps. It can be run again from the job's
// record at any point, because starting and following a script can be repeated.
func (q *Queue) drive(ctx context.Context, j *job) {
	result := outcome{status: wire.Succeeded}
	if j.Spec.Setup != "" && j.Step != stepRun {
		result = q.runStep(ctx, j, stepSetup)
		q.mu.Lock()
		j.SetUp = result.status == wire.Succeeded
		q.mu.Unlock()
	}
	if j.Spec.Run != "" && result.status == wire.Succeeded {
		result = q.runStep(ctx, j, stepRun)
	}
	if ctx.Err() != nil {
		return // the next agent carries on
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.releaseLocked(j, result)
	j.cancel()
	q.scheduleLocked()
}

// enter records that a step is under way, and reports false if it must not begin.
func (q *Queue) enter(j *job, step string) (ranks []rank, pids []int, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if j.Step != step {
		if j.Status.Ended() {
			return nil, nil, false
		}
		j.Step, j.PIDs, j.Status = step, nil, wire.Running
		if step == stepSetup {
			j.Status = wire.SettingUp
		} else {
			j.RunStarted = time.Now()
		}
		q.saveLocked(j)
	}
	info, _ := json.Marshal(q.config.Info) // strings always encode
	return q.withProgressFile(j, j.ranks(step, q.config, string(info))), j.PIDs, true
}

func (q *Queue) runStep(ctx context.Context, j *job, step string) outcome {
	ranks, pids, ok := q.enter(j, step)
	if !ok {
		return outcome{status: wire.Cancelled}
	}
	q.mu.Lock()
	run := q.stepRunnerLocked(j, step, ranks)
	q.mu.Unlock()
	if len(pids) != len(ranks) {
		if pids, ok = run.start(ctx); !ok && pids == nil {
			return run.diagnose(ctx, run.verdict)
		}
		if ok {
			q.mu.Lock()
			j.PIDs = pids
			q.saveLocked(j)
			q.mu.Unlock()
		}
	}
	j.log.Once(sourceStarted, "Job started. Streaming logs...")
	result := run.diagnose(ctx, run.follow(ctx, pids))
	if ctx.Err() == nil { // or else the next agent follows the step again, and counts it
		q.mu.Lock()
		j.Usage = j.Usage.With(run.usage)
		q.mu.Unlock()
	}
	return result
}
