package jobs

import (
	"cmp"
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/scheduler"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// passPause is the time between two passes while jobs wait and nothing happens.
	// Pauses end, and the config changes, with no signal.
	passPause = 500 * time.Millisecond
	// publishPause is the least time between two writes of the line.
	publishPause = 250 * time.Millisecond
)

// dispatch asks the scheduler what to do each time that something changes, and does it, until ctx ends.
func (c *Controller) dispatch(ctx context.Context) {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	lines := make(chan store.JobLine, 1)
	helpers.Go(func() { c.publish(ctx, lines) })
	var shares shares
	for q := c.queue; ; {
		changed := q.changed.Next()
		q.mu.Lock()
		someWait := len(q.tickets) > 0
		q.mu.Unlock()
		if someWait {
			shares.refresh(ctx, c.Records)
			q.readBadNodes(ctx, c.Records)
		}

		began := time.Now()
		q.mu.Lock()
		var line store.JobLine
		if someWait || len(q.tickets) == 0 { // the first to come must wait for the shares to be read
			s := q.snapshot(c.Config().Server, &shares, began)
			line = s.apply(scheduler.Decide(s.State))
			q.listDue(ctx, &helpers, began)
			q.throttle.forgetUnused(began)
		}
		q.mu.Unlock()
		select {
		case <-lines:
		default:
		}
		lines <- line

		// A long line must leave time for the rest of the server.
		took := time.Since(began)
		var tick <-chan time.Time
		if someWait {
			tick = time.After(max(passPause, 20*took))
		}
		_ = wake.After(ctx, 3*took)
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-tick:
		}
	}
}

// publish records the latest line each time that it has changed.
func (c *Controller) publish(ctx context.Context, lines <-chan store.JobLine) {
	var saved, latest *store.JobLine
	for {
		var again <-chan time.Time
		if latest != nil && !reflect.DeepEqual(saved, latest) {
			began := time.Now()
			if c.Records.SaveJobLine(ctx, c.ServerOwner, *latest) == nil {
				saved = latest
			} else {
				again = time.After(pollInterval)
			}
			_ = wake.After(ctx, max(publishPause, 10*time.Since(began)))
		}
		select {
		case <-ctx.Done():
			return
		case line := <-lines:
			latest = &line
		case <-again:
		}
	}
}

// apply carries out a decision, and returns the line that is left.
func (s *snapshot) apply(d scheduler.Decision) store.JobLine {
	line := lineWriter{snapshot: s, known: map[scheduler.Reason]int{}, texts: map[string]int{}}
	for _, l := range s.queue.sites {
		if l.tried != nil {
			line.add(l.tried, l.tried.reason)
		}
	}
	blocker := s.firstExpected()
	isBehindBlocker := func(t *ticket) bool { return blocker != nil && blocker.isAhead(t.rank()) }
	isHeldBack := func(t *ticket) bool {
		if !isBehindBlocker(t) {
			t.heldBack = time.Time{}
			return false
		}
		t.heldBack = cmp.Or(t.heldBack, s.Now)
		return s.Now.Sub(t.heldBack) < heldBackAtMost
	}
	isBlocked := map[*listing]bool{}
	for _, v := range d.Verdicts {
		t := s.tickets[v.Job]
		switch refusal := s.refusal(t); {
		case s.Waiting[v.Job].Options == nil, v.Starts() && isHeldBack(t):
			line.add(t, "")
		case refusal != nil:
			t.hasLeft = true
			t.answer <- refusal
		case v.Starts():
			if s.grant(v.Job, *v.Plan) == nil {
				line.add(t, "waiting for other launches to finish")
			}
		default:
			t.heldBack = time.Time{}
			// A reservation outlasts a pause, and is not given while a job that is ahead may be about to need it.
			if v.Plan == nil && v.Reason.Cause != scheduler.SoldOut || v.Plan != nil && !isBehindBlocker(t) {
				s.setReserved(t, v.Plan != nil)
			}
			line.addVerdict(t, v.Reason)
			if v.Reason.Cause == scheduler.OverLimit {
				t.limited = s.Now
			}
			if v.Reason.Cause == scheduler.NoRoom || v.Reason.Cause == scheduler.Scattered {
				s.tryAnyway(v, isBlocked)
			}
		}
	}
	for _, l := range s.queue.sites {
		if !isBlocked[l] && l.nextTrial.Before(s.Now) {
			l.nextTrial = time.Time{}
		}
	}
	for _, p := range d.Preempt {
		h := s.holdings[p.Holding]
		h.leaving = h.run.preempt(h.epoch, store.Preemption{At: s.Now, Grace: s.rules.Queue.PreemptionGrace})
	}
	return line.JobLine
}

// firstExpected is the foremost of the jobs that are about to be decided on, if there are any.
func (s *snapshot) firstExpected() (first *rank) {
	consider := func(r rank) {
		if first == nil || r.isAhead(*first) {
			first = &r
		}
	}
	for job, a := range s.queue.expected {
		if !s.Now.Before(a.deadline) {
			delete(s.queue.expected, job)
		} else {
			consider(a.rank)
		}
	}
	for i, t := range s.tickets {
		if s.Waiting[i].Options == nil && s.Now.Sub(t.arrived) < arrivalPatience {
			consider(t.rank())
		}
	}
	return first
}

func (s *snapshot) refusal(t *ticket) error {
	if t.run.job.Pool == "" {
		return nil
	}
	return s.queue.sites[t.ways[0].Site.Key].refusal()
}

func (s *snapshot) setReserved(t *ticket, isReserved bool) {
	if isReserved != t.reserved.IsZero() {
		return
	}
	t.reserved = time.Time{}
	if isReserved {
		t.reserved = s.Now
	}
	select {
	case t.news <- struct{}{}:
	default:
	}
}

// grant gives a waiting job what a plan says, and returns the holding of its own task. It is nil if too many launches are under way.
func (s *snapshot) grant(index int, plan scheduler.Plan) *holding {
	q, t := s.queue, s.tickets[index]
	way, job := &t.ways[plan.Option], t.run.job
	var allowed *permit
	if job.Pool == "" {
		if allowed = q.throttle.acquire(way, t.recovering, len(s.Waiting[index].Options[plan.Option].Parts) > 0, s.Now); allowed == nil {
			return nil
		}
	}
	for i := range way.Parts {
		part := &way.Parts[i]
		h := &holding{run: t.run.tasks[part.Task], grant: grant{way: way, part: part, limits: s.userLimits(job)}, began: s.Now}
		if t.run.isSpare {
			h.run = t.run
		}
		if job.Pool == "" {
			h.total, h.accelerator = part.total(), part.Accelerator.Name
		}
		if lasts := s.Waiting[index].Duration; lasts > 0 {
			h.end = s.Now.Add(lasts)
		}
		if part.Takes != nil && len(plan.Nodes) > 0 {
			for _, node := range plan.Nodes[0] {
				r := s.resources[node.Resource]
				h.nodes = append(h.nodes, plannedNode{r.site, r.machine.Name, node.Takes})
				h.worker, _ = r.machine.Details.(Worker)
				q.sites[r.site].started = s.Now
			}
			plan.Nodes = plan.Nodes[1:]
		}
		q.dropLocked(h.run.key())
		q.holdings[h.run.key()] = h
	}
	own := q.holdings[t.run.key()]
	own.permit, t.hasLeft = allowed, true
	t.answer <- nil
	return own
}

// tryAnyway now and then launches the first job that finds no room on a site, since only a request makes an autoscaler add a machine.
// The machines that are reserved for the job stay so meanwhile.
func (s *snapshot) tryAnyway(v scheduler.Verdict, isBlocked map[*listing]bool) {
	t := s.tickets[v.Job]
	site := t.ways[0].Site
	if site == nil || !site.MayGrow || t.run.isSpare || isBlocked[s.queue.sites[site.Key]] {
		return
	}
	l := s.queue.sites[site.Key]
	isBlocked[l] = true
	if l.nextTrial.IsZero() {
		l.nextTrial = s.Now.Add(firstTrial)
	} else if !s.Now.Before(l.nextTrial) && l.tried == nil {
		plan := scheduler.Plan{}
		if v.Plan != nil && v.Plan.Option == 0 {
			plan = *v.Plan
		}
		if h := s.grant(v.Job, plan); h != nil {
			h.trial, l.tried, l.nextTrial = l, t, s.Now.Add(trialPause)
		}
	}
}
