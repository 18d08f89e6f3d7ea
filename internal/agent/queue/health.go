package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/mask"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// pulseEvery is the least time between two questions about a job's progress.
	pulseEvery = 2 * time.Second
	// causeTimeout bounds what the end of a failed job waits for its nodes' findings.
	causeTimeout = 20 * time.Second

	longestLine, longestStacks = 1 << 10, 16 << 10
)

// examine asks each of some ranks at once.
func (s *stepRunner) examine(ctx context.Context, some []rank, depth wire.Examination, limit time.Duration) []wire.RankReport {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	reports := make([]wire.RankReport, len(some))
	var calls sync.WaitGroup
	for i, r := range some {
		calls.Go(func() {
			req := wire.ExamineRequest{ID: r.spec.ID, For: depth, Log: r.spec.Log}
			if r.spec.GPUs > 0 {
				req.Devices = r.spec.Env["CUDA_VISIBLE_DEVICES"]
			}
			report, err := examineOrAbandon(ctx, s.runner(r.node), req)
			report.Rank, report.Node = r.spec.Rank, r.node
			if err != nil {
				report.Problem = err.Error()
			} else if report.Finding != nil {
				report.Finding.Node = r.node
			}
			maskSecrets(&report, r.spec.Env, s.secrets)
			reports[i] = report
		})
	}
	calls.Wait()
	return reports
}

// addLaterUsage counts the GPUs of the ranks that ended well before the last, as the job still held them.
func (s *stepRunner) addLaterUsage(ctx context.Context, ends []time.Time) {
	const wellBefore, limit = 10 * time.Second, 2 * time.Second
	var early []rank
	for i, r := range s.ranks {
		if s.step == wire.StepRun && r.spec.GPUs > 0 && time.Since(ends[i]) > wellBefore {
			early = append(early, r)
		}
	}
	for _, report := range s.examine(ctx, early, wire.ForUsage, limit) {
		s.usage = s.usage.With(report.UsageSinceEnd)
	}
}

// examineOrAbandon returns when ctx ends, even if the node does not. Reading about a process that is stuck in a driver blocks for good.
func examineOrAbandon(ctx context.Context, node Runner, req wire.ExamineRequest) (wire.RankReport, error) {
	var report wire.RankReport
	answered := make(chan error, 1)
	go func() {
		var err error
		report, err = node.Examine(ctx, req)
		answered <- err
	}()
	select {
	case err := <-answered:
		return report, err
	case <-ctx.Done():
		return wire.RankReport{}, errors.New("the node did not answer in time")
	}
}

// maskSecrets takes the values of some variables, and whatever looks like a credential, out of what a job's processes show.
func maskSecrets(report *wire.RankReport, env map[string]string, names []string) {
	var values []string
	for _, name := range names {
		values = append(values, env[name])
	}
	hide := mask.Thoroughly(values...)
	shown := func(text string, limit int) string {
		text = hide(text) // before it is cut short, which could leave a part of a secret
		return text[:min(len(text), limit)]
	}
	for i, line := range report.LastLines {
		report.LastLines[i] = shown(line, longestLine)
	}
	for i := range report.Processes {
		p := &report.Processes[i]
		p.Command, p.Stacks = shown(p.Command, longestLine), shown(p.Stacks, longestStacks)
	}
}

// weight orders findings. What the driver says comes first, and what follows from another rank's failure last.
func weight(f *wire.Finding) int {
	switch {
	case f == nil:
		return 0
	case f.Cause == wire.BadGPU:
		return 5
	case f.Cause == wire.Hang:
		return 4
	case f.Cause == wire.LostPeer:
		return 1
	case f.Cause == wire.NCCLTimeout:
		return 2
	}
	return 3
}

// diagnose adds the likely cause to a failure. That may be on another rank than the one that failed first.
func (s *stepRunner) diagnose(ctx context.Context, result outcome) outcome {
	if result.status == wire.Succeeded || result.status == wire.Cancelled || result.disrupted || result.overdue || ctx.Err() != nil {
		return result
	}
	reports := s.examine(ctx, s.ranks, wire.ForCause, causeTimeout)
	best, first := -1, min(result.first, len(reports)-1)
	for i := range reports {
		at := (first + i) % len(reports)
		f := reports[at].Finding
		// An error that a rank has printed and outlived counts only if what the first rank printed follows from another's failure.
		mayCount := !result.isExplained && (i == 0 || reports[first].Finding != nil || slices.Contains(result.failed, at))
		if weight(f) > weight(result.finding) && (mayCount || f.Cause == wire.BadGPU) {
			best, result.finding = at, f
		}
	}
	if best >= 0 && len(s.ranks) > 1 {
		result.reason += fmt.Sprintf(". Likely cause, on %s: %s", s.describe(best), result.finding.Text)
	} else if best >= 0 {
		result.reason += ". Likely cause: " + result.finding.Text
	}
	return result
}

// Debug implements wire.Debug.
func (q *Queue) Debug(ctx context.Context, id int) ([]wire.JobReport, error) {
	q.mu.Lock()
	var reports []wire.JobReport
	var steps []*stepRunner
	for _, j := range q.active {
		if j.Step != "" && j.Slots != nil && (id == 0 || j.ID == id) {
			reports, steps = append(reports, wire.JobReport{Job: j.Job}), append(steps, q.stepRunnerLocked(j, j.Step, j.ranks(j.Step, q.config, "")))
		}
	}
	var err error
	if id != 0 {
		_, err = q.findLocked(id)
	}
	q.mu.Unlock()

	var calls sync.WaitGroup
	for i, s := range steps {
		calls.Go(func() { reports[i].Ranks = s.examine(ctx, s.ranks, wire.ForStacks, wire.StacksTimeout) })
	}
	calls.Wait()
	return reports, err
}
