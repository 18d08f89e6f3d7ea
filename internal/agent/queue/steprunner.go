package queue

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

// stepRunner runs one step on all its nodes, which start together and fail together.
type stepRunner struct {
	job         *job
	step        string
	ranks       []rank
	runner      func(node int) Runner
	clusterSize int
	secrets     []string
	// flag records for how long the job has been possibly hung, or with 0 that it is not.
	flag func(stalledFor time.Duration)
	// isClosed reports whether the head is shutting down.
	isClosed func() bool
	// watchBudget sends to a channel once the job must be stopped for its budget.
	watchBudget func(context.Context, chan<- struct{})

	// verdict is set by whatever first makes the step fail.
	verdict outcome
	usage   *wire.Usage
}

func (q *Queue) stepRunnerLocked(j *job, step string, ranks []rank) *stepRunner {
	flag := func(stalledFor time.Duration) {
		q.mu.Lock()
		defer q.mu.Unlock()
		j.StalledSince = time.Time{}
		if stalledFor > 0 {
			j.StalledSince = time.Now().Add(-stalledFor)
		}
	}
	isClosed := func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return q.closed != nil
	}
	return &stepRunner{
		job: j, step: step, ranks: ranks, runner: q.runner, clusterSize: len(q.config.Nodes), secrets: j.Spec.Secrets, flag: flag,
		isClosed: isClosed, watchBudget: func(ctx context.Context, unfunded chan<- struct{}) { q.watchBudget(ctx, j, unfunded) },
	}
}

// start begins the step, but only if every node is ready for it. A PID is 0 for a rank
// that did not start, and the list is nil if none was tried.
func (s *stepRunner) start(ctx context.Context) (pids []int, ok bool) {
	if !s.onEveryNode(func(_ int, r rank) error { return s.runner(r.node).Prepare(ctx, r.spec) }) {
		return nil, false
	}
	pids = make([]int, len(s.ranks))
	return pids, s.onEveryNode(func(i int, r rank) (err error) {
		pids[i], err = s.runner(r.node).Start(ctx, r.spec)
		return err
	})
}

func (s *stepRunner) onEveryNode(do func(int, rank) error) bool {
	errs := make([]error, len(s.ranks))
	var calls sync.WaitGroup
	for i, r := range s.ranks {
		calls.Go(func() { errs[i] = do(i, r) })
	}
	calls.Wait()
	for i, err := range errs {
		if err != nil {
			reason := fmt.Sprintf("%s could not start on %s: %v", s.step, s.describe(i), err)
			// A recovery would meet these again, as when setup breaks the GPU driver.
			lasting := wire.HasCode(err, wire.NotStaged) || wire.HasCode(err, wire.NoGPU)
			s.verdict = outcome{status: wire.FailedDriver, reason: reason, disrupted: !lasting, first: i, isExplained: true}
			return false
		}
	}
	return true
}

type rankExit struct {
	rank int
	wire.Exit
}

// follow merges the ranks' output into the log until all have ended.
func (s *stepRunner) follow(ctx context.Context, pids []int) outcome {
	exits := make(chan rankExit, len(s.ranks))
	stoppers := make([]func(grace time.Duration), len(s.ranks))
	for i := range s.ranks {
		following, giveUp := context.WithCancelCause(ctx)
		go func() {
			defer giveUp(nil)
			exits <- rankExit{i, s.followRank(following, i, pids[i])}
		}()
		stoppers[i] = func(grace time.Duration) { s.stopRank(ctx, following, giveUp, i, grace) }
	}

	var helpers sync.WaitGroup
	defer helpers.Wait()
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	hung := make(chan []wire.RankReport, 1)
	helpers.Go(func() { s.watchProgress(watching, hung) })
	unfunded := make(chan struct{}, 1)
	helpers.Go(func() { s.watchBudget(watching, unfunded) })
	stopping := false
	stop := func(verdict outcome, grace time.Duration) {
		if stopping || ctx.Err() != nil { // an agent that is leaving has learned nothing about the job
			stopping = true
			return
		}
		stopping, s.verdict = true, verdict
		stopWatching()
		for _, stopRank := range stoppers {
			stopRank(grace)
		}
		s.stopSSHProcs(ctx, &helpers, grace)
	}
	if s.verdict.status != "" {
		stop(s.verdict, siblingGrace)
	}
	overdue := s.job.overdue()

	codes, ends, lost := make([]string, len(s.ranks)), make([]time.Time, len(s.ranks)), false
	for left, cancelled := len(s.ranks), s.job.cancelled.Done(); left > 0; {
		select {
		case <-cancelled:
			cancelled = nil
			stop(outcome{status: wire.Cancelled}, cmp.Or(s.job.Grace, stopGrace))
		case <-overdue:
			reason := fmt.Sprintf("it ran past its max_duration of %s", s.job.Spec.MaxDuration)
			stop(outcome{status: wire.Failed, overdue: true, reason: reason}, stopGrace)
		case <-unfunded:
			stop(outcome{status: wire.Failed, overdue: true, reason: "its budget is all but spent"}, wire.BudgetGrace)
		case reports := <-hung:
			if !stopping {
				stop(s.verdictOfHang(ctx, reports), siblingGrace)
			}
		case exit := <-exits:
			left--
			s.usage, ends[exit.rank] = s.usage.With(exit.Usage), time.Now()
			codes[exit.rank], lost = exit.code(stopping), lost || exit.Lost
			if verdict, grace := s.judge(exit); verdict.status != wire.Succeeded {
				stop(verdict, grace)
			}
			if exit.Code != 0 && !exit.Lost && !exit.Stopped && s.verdict.finding == nil { // or else it was aborted for its hang
				s.verdict.failed, s.verdict.codes = append(s.verdict.failed, exit.rank), append(s.verdict.codes, exit.Code)
			}
		}
	}
	s.addLaterUsage(ctx, ends)
	if !stopping {
		return outcome{status: wire.Succeeded}
	}
	s.verdict.disrupted = s.verdict.disrupted || lost
	if len(codes) > 1 && s.verdict.reason != "" {
		s.verdict.reason += ". Exit codes by rank: [" + strings.Join(codes, ", ") + "]"
	}
	return s.verdict
}

// stopSSHProcs ends what the step has started over ssh. A node that is out of reach does so itself, when it has lost the head.
func (s *stepRunner) stopSSHProcs(ctx context.Context, helpers *sync.WaitGroup, grace time.Duration) {
	start := helpers.Go
	if s.isClosed() { // the workers may have gone already, and no later job needs their room
		start = func(work func()) { go work() }
	}
	for node := 0; node < s.clusterSize && s.clusterSize > 1; node++ {
		start(func() {
			_ = s.runner(node).StopSSHProcs(ctx, wire.StopProcRequest{ID: s.ranks[0].spec.ID, Grace: grace})
		})
	}
}

// stopRank's request outlives the job, for a node that comes back. But a job that is being stopped
// does not wait as long for a node as one that is running.
func (s *stepRunner) stopRank(ctx, following context.Context, giveUp context.CancelCauseFunc, i int, grace time.Duration) {
	r := s.ranks[i]
	go func() { _ = s.runner(r.node).Stop(ctx, wire.StopProcRequest{ID: r.spec.ID, Grace: grace}) }()
	go func() {
		for wake.After(following, time.Second) == nil {
			if err := s.runner(r.node).Reach(following); err != nil {
				giveUp(err)
			}
		}
	}()
}

func (s *stepRunner) followRank(ctx context.Context, i, pid int) wire.Exit {
	if pid == 0 {
		return wire.Exit{Lost: true}
	}
	r := s.ranks[i]
	id := sourceOf(s.step, r.node)
	source := s.job.log.Source(id, fmt.Sprintf(r.label, pid))
	defer source.Flush()
	exit, err := s.runner(r.node).Follow(ctx, wire.FollowProcRequest{ID: r.spec.ID, Offset: s.job.log.Offset(id)}, source)
	if err != nil {
		return wire.Exit{Lost: true, Cause: err.Error()}
	}
	return exit
}

func (e rankExit) code(stopping bool) string {
	switch {
	case e.Lost:
		return "lost"
	case e.Stopped && stopping:
		return strconv.Itoa(killedCode)
	}
	return strconv.Itoa(e.Code)
}

// judge says what one rank's exit means for the step, and how long the others then get.
func (s *stepRunner) judge(exit rankExit) (outcome, time.Duration) {
	failed, who := s.failedStatus(), s.describe(exit.rank)
	switch {
	case exit.Lost:
		return outcome{status: wire.FailedDriver, reason: fmt.Sprintf("%s was lost: %s", who, exit.Cause), disrupted: true}, siblingGrace
	case exit.Stopped:
		// Not a success even with code 0, and the other ranks may want to save their work too.
		cause := cmp.Or(exit.Cause, "another rank failed")
		reason := fmt.Sprintf("%s was stopped on %s: %s", s.step, who, cause)
		return outcome{status: failed, reason: reason, disrupted: exit.Cause != ""}, stopGrace
	case exit.Code == 0:
		return outcome{status: wire.Succeeded}, 0
	}
	reason := fmt.Sprintf("%s exited with code %d", s.step, exit.Code)
	if len(s.ranks) > 1 {
		reason += " first on " + who
	}
	if exit.Cause != "" {
		reason += ": " + exit.Cause
	}
	return outcome{status: failed, reason: reason, first: exit.rank, isExplained: exit.Cause != ""}, siblingGrace
}

func (s *stepRunner) failedStatus() wire.JobStatus {
	if s.step == stepSetup {
		return wire.FailedSetup
	}
	return wire.Failed
}

func (s *stepRunner) describe(rank int) string {
	return fmt.Sprintf("rank %d (%s)", rank, wire.NodeName(s.ranks[rank].node))
}
