package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/mask"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
	"github.com/aloft-run/aloft/internal/wire/ranks"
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

// stalledFor is the least over the ranks. One whose script has ended counts if it has GPUs, which mpirun or Ray may be using.
// The others are spared the question if the first shows less than enough.
func (s *stepRunner) stalledFor(ctx context.Context, enough time.Duration) time.Duration {
	least := time.Duration(-1)
	for _, some := range [][]rank{s.ranks[:1], s.ranks[1:]} {
		for i, r := range s.examine(ctx, some, wire.ForProgress, causeTimeout) {
			if r.Problem != "" { // it may be at work
				return 0
			} else if (r.Running || some[i].spec.GPUs > 0) && (least < 0 || r.StalledFor < least) {
				least = r.StalledFor
			}
		}
		if least >= 0 && least < enough {
			break
		}
	}
	return max(0, least)
}

// watchProgress flags the job for as long as it is stalled. If that lasts for its hang_timeout,
// it writes the stacks to the log, and sends what it has found.
func (s *stepRunner) watchProgress(ctx context.Context, hung chan<- []wire.RankReport) {
	defer s.flag(0)
	limit, suspectAfter := s.job.Spec.HangTimeout, wire.SuspectAfter
	if limit > 0 {
		suspectAfter = min(suspectAfter, limit/2)
	}
	// The first question comes early, as an agent that has been restarted does not know how long the step has run.
	for pause := min(suspectAfter, time.Minute); wake.After(ctx, max(pause, pulseEvery)) == nil; {
		stalled := s.stalledFor(ctx, suspectAfter)
		if pause = suspectAfter - stalled; pause > 0 {
			s.flag(0)
			continue
		}
		s.flag(stalled)
		pause = suspectAfter / 40
		if limit == 0 || stalled < limit {
			continue
		}
		reports := s.examine(ctx, s.ranks, wire.ForStacks, wire.StacksTimeout)
		if s.stalledFor(ctx, limit) >= limit { // or else it has woken meanwhile
			s.job.log.Again(sourceStarted, fmt.Sprintf("No output and no progress for %s, which is its hang_timeout. Its ranks are here:\n%s",
				limit, strings.TrimSuffix(ranks.Describe(reports), "\n")))
			hung <- reports
			return
		}
	}
}

// verdictOfHang first gets the stacks that py-spy could not, from Python itself.
func (s *stepRunner) verdictOfHang(ctx context.Context, reports []wire.RankReport) outcome {
	var unread []rank
	for i, r := range reports {
		if slices.ContainsFunc(r.Processes, func(p wire.Process) bool { return p.NoStacks != "" }) {
			unread = append(unread, s.ranks[i])
		}
	}
	s.examine(ctx, unread, wire.ByAborting, siblingGrace)
	text := fmt.Sprintf("%s hung: it had no output and made no progress for %s; its stacks are in the log", s.step, s.job.Spec.HangTimeout)
	return outcome{status: s.failedStatus(), reason: text, finding: &wire.Finding{Cause: wire.Hang, Text: text}}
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

// StalledSince returns since when a job has made no progress, if it is flagged for that.
func (q *Queue) StalledSince(id int) time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	if j, err := q.findLocked(id); err == nil {
		return j.StalledSince
	}
	return time.Time{}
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
