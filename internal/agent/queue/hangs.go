package queue

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
	"github.com/aloft-run/aloft/internal/wire/ranks"
)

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

// StalledSince returns since when a job has made no progress, if it is flagged for that.
func (q *Queue) StalledSince(id int) time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	if j, err := q.findLocked(id); err == nil {
		return j.StalledSince
	}
	return time.Time{}
}
