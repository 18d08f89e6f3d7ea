package jobs

import (
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/scheduler"
	"github.com/aloft-run/aloft/internal/store"
)

// holding is what a task has been given, from before its launch until its machines are gone.
type holding struct {
	run *taskRun
	grant
	// cluster is empty until the launch has picked a name.
	cluster string
	// total counts against limits.
	total       scheduler.Amount
	accelerator string
	began, end  time.Time
	// epoch is that of the attempt, once it runs.
	epoch                int
	preemptible, leaving bool
	// permit is set while its launch counts among those that are under way.
	permit *permit
}

// grant is the queue's leave to launch. It is empty for a cluster that an earlier controller launched.
type grant struct {
	way    *Way
	part   *Part
	nodes  []plannedNode
	limits config.Limits
	// worker is set on a pool.
	worker Worker
	// trial is set if the task is tried though that site has no room, in case the site grows.
	trial *listing
}

// narrow keeps a launch to what has been granted.
func (g *grant) narrow(where PlaceRules) PlaceRules {
	if g.way != nil {
		where.Accepts, where.Limits = g.part.Accepts, &g.limits
	}
	for _, node := range g.nodes {
		where.Machines = append(where.Machines, node.machine)
	}
	return where
}

type plannedNode struct {
	site, machine string
	takes         scheduler.Amount
}

// track keeps a task's holding in step with its record.
func (q *queue) track(t *taskRun, state store.JobTask) {
	if a := state.Latest(); a != nil && (a.Placement != nil || !a.Released.IsZero()) {
		q.change(func() { q.trackLocked(t, state) })
	}
}

func (q *queue) trackLocked(t *taskRun, state store.JobTask) {
	a, h := state.Latest(), q.holdings[t.key()]
	where := a.Placement
	if !a.Released.IsZero() {
		if h != nil && where != nil {
			q.freeLocked(t, where, a.Lost || a.Healed.IsBadNode())
			if state.Status == store.JobRecovering { // it may well want the same machines again
				q.expectLocked(t, state)
			}
		}
		q.dropLocked(t.key())
		return
	}
	if h == nil {
		h = &holding{began: where.Since}
		q.holdings[t.key()] = h
	}
	h.grant = grant{nodes: h.nodes} // the rest was for the launch
	h.run, h.cluster, h.epoch, h.accelerator = t, where.Cluster, a.Epoch, where.Accelerator
	h.total = scheduler.Amount{scheduler.GPUs: where.GPUs, scheduler.Clusters: 1, scheduler.HourlyCost: where.HourlyCost}
	if t.job.Pool != "" {
		h.cluster, h.total = "", scheduler.Amount{}
		h.nodes = []plannedNode{{poolSite(t.job.Pool), where.ClusterID, amountOfShare(where.Share)}}
	}
	h.preemptible = state.Rules.Preemptible && a.NodeJobID != 0 && a.Ended.IsZero()
	h.leaving = h.leaving || a.Preemption != nil
	if kept := state.KeptUntil(); !kept.IsZero() {
		h.end = kept
	} else if state.Rules.MaxDuration > 0 && !a.Started.IsZero() {
		now := time.Now()
		h.end = now.Add(state.TimeLeft(now) + state.Rules.KeepFailed)
	}
}

// freeLocked lets the next job have machines that are gone, without waiting for their site to be listed again.
func (q *queue) freeLocked(t *taskRun, where *store.Placement, lost bool) {
	switch {
	case t.job.Pool == "":
		q.throttle.retryOn(where.Place.Provider)
		for _, site := range q.sites {
			site.remove(where.Cluster)
		}
	case lost:
		q.avoided[where.ClusterID] = time.Now().Add(avoidWorkerFor)
	}
}

// drop takes back what some tasks were granted and have not used.
func (q *queue) drop(tasks ...*taskRun) {
	q.change(func() {
		for _, t := range tasks {
			q.dropLocked(t.key())
		}
	})
}

func (q *queue) dropLocked(key taskKey) {
	if h := q.holdings[key]; h != nil {
		q.endLaunch(h)
		delete(q.holdings, key)
	}
}

func (q *queue) endLaunch(h *holding) {
	q.throttle.release(h.permit)
	if h.trial != nil {
		h.trial.tried, h.trial = nil, nil
	}
}

// granted returns a task's grant, if it has one.
func (q *queue) granted(t *taskRun) (grant, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if h := q.holdings[t.key()]; h != nil {
		return h.grant, true
	}
	return grant{}, false
}

// onHolding changes a task's holding, if it has one.
func (q *queue) onHolding(t *taskRun, change func(*holding)) {
	q.change(func() {
		if h := q.holdings[t.key()]; h != nil {
			change(h)
		}
	})
}

// resume gives a task a holding for a cluster that has waited in its provider's queue, and so has no grant.
func (q *queue) resume(t *taskRun, part *Part) {
	q.change(func() {
		delete(q.expected, t.job.ID)
		q.dropLocked(t.key())
		q.holdings[t.key()] = &holding{run: t, total: part.total(), accelerator: part.Accelerator.Name, began: time.Now()}
	})
}

// launched frees a launch's permit, and notes how it went for the launches that are like it.
func (q *queue) launched(h *holding, succeeded, soldOut bool) {
	defer q.endLaunch(h)
	switch {
	case h.way == nil:
	case h.trial != nil:
		if succeeded { // the site has grown, and may again
			h.trial.nextTrial = time.Now()
		}
	case succeeded && h.part == &h.way.Parts[len(h.way.Parts)-1]:
		q.throttle.succeeded(h.way)
	case soldOut:
		q.throttle.foundNoRoom(h.way, len(h.nodes) > 0, time.Now())
	}
}
