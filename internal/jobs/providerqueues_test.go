package jobs_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// providerQueue is a queue of the world's, like a Slurm partition.
type providerQueue struct {
	jobs.Queue
	// wait is how long the next cluster waits there. It is called under the world's lock.
	wait func() time.Duration
	// isSilent makes every removal there fail.
	isSilent bool
}

func newQueue(name string, timeout time.Duration, wait func() time.Duration) *providerQueue {
	return &providerQueue{Queue: jobs.Queue{Key: name, Infra: name, Timeout: timeout}, wait: wait}
}

func after(wait time.Duration) func() time.Duration { return func() time.Duration { return wait } }

func (q *providerQueue) part(o jobs.AttemptSpec, gpus float64) jobs.Part {
	accepts := func(c plan.Choice) bool { return c.Offer.Zone == q.Key }
	return jobs.Part{Task: o.Task, Nodes: 1, Accelerator: task.Accelerator{Name: "H100", Count: gpus}, Accepts: accepts}
}

func (w *world) queuedWays(o jobs.AttemptSpec, gpus float64) (ways []jobs.Way) {
	for _, q := range w.queues {
		if !o.Job.Group {
			ways = append(ways, jobs.Way{Key: q.Key, Infra: q.Infra, Queue: &q.Queue, Parts: []jobs.Part{q.part(o, gpus)}})
		}
	}
	return ways
}

func (w *world) queueFor(where jobs.PlaceRules) *providerQueue {
	for _, q := range w.queues {
		if where.Accepts != nil && where.Accepts(plan.Choice{Offer: provider.Offer{Place: provider.Place{Zone: q.Key}}}) {
			return q
		}
	}
	return nil
}

func (i infra) provisionFrom(ctx context.Context, q *providerQueue, o jobs.AttemptSpec, events event.Sink) (jobs.Provisioned, error) {
	gpus := i.sizeOf(o.Job)
	made, err := call(i.process, func(context.Context) (made jobs.Provisioned, err error) {
		if err := o.Fence(ctx); err != nil {
			return made, err
		}
		var own *machine
		i.do(func() {
			if left := i.machinesOf(o); o.Cluster != "" && len(left) > 0 {
				own = left[0]
			} else if o.Cluster == "" {
				own = i.addMachine(&machine{owner: taskID{o.Job.ID, o.Task}, nodes: 1, gpus: gpus, queue: q, starts: time.Now().Add(q.wait())})
			}
		})
		if own == nil {
			return made, errFault
		}
		o.Named(own.id)
		if time.Until(own.starts) > time.Second {
			events.Progressf("it starts at %s", own.starts.Format(time.TimeOnly))
			i.do(func() { own.isQueued = true })
			o.Queued()
		}
		if err := wake.After(ctx, time.Until(own.starts)); err != nil {
			return made, err
		}
		i.do(func() {
			own.isQueued, made.Placement = false, own.placement()
			made.Infra = q.Infra
			if !own.alive() {
				err = errFault
			}
		})
		return made, err
	})
	return made, mayPass(err)
}

// withQueues makes jobs that run for an hour and succeed. If the host has GPUs, one such job fills it first.
func withQueues(t *testing.T, hostGPUs float64, queues []*providerQueue, test func(*bench)) {
	onABench(t, hostGPUs, func(b *bench) {
		b.lasts, b.hourlyCost = time.Hour, 1
		b.finds = func(jobs.AttemptSpec) wire.Cause { return "" }
		if hostGPUs > 0 {
			b.add(1, hostGPUs, nil)
			b.start()
			time.Sleep(time.Minute)
			b.stop()
		}
		b.queues = queues
		test(b)
	})
}

func (b *bench) latest(id int) *store.JobAttempt {
	job, err := b.state.Job(b.life, id)
	if err != nil {
		b.t.Fatal(err)
	}
	return job.Tasks[0].Latest()
}

// wantHeld compares where a job has clusters, how many it has ever had, and how often it has started.
func (b *bench) wantHeld(id int, want string) {
	b.t.Helper()
	var held []string
	made, runs := 0, 0
	b.do(func() {
		for _, m := range b.machines {
			if m.owner.job != id {
				continue
			}
			made++
			if m.queue != nil && !m.removed {
				held = append(held, m.queue.Key)
			} else if !m.removed {
				held = append(held, "other")
			}
		}
		runs = len(slices.DeleteFunc(slices.Clone(b.runs), func(e *execution) bool { return e.task.job != id }))
	})
	if got := fmt.Sprintf("%v of %d, %d runs", held, made, runs); got != want || len(b.broken) > 0 {
		b.t.Errorf("job %d holds %s, want %s %q", id, got, want, b.broken)
	}
}

const never = 1000 * time.Hour

func TestTheFirstQueueToStartAJobGetsIt(t *testing.T) {
	queues := []*providerQueue{newQueue("a", -1, after(never)), newQueue("b", -1, after(20*time.Minute))}
	withQueues(t, 4, queues, func(b *bench) {
		id := b.add(1, 4, nil)
		b.start()
		time.Sleep(5 * time.Minute)
		b.wantHeld(id, "[a b] of 2, 0 runs")
		b.wantLine("2 the cloud: waiting for 4 H100; none is free")
		before := b.latest(id).Queues
		if len(before) != 2 || before[1].Infra != "b" || before[1].Reason == "" {
			t.Errorf("its places are %+v", before)
		}

		b.start()
		time.Sleep(5 * time.Minute)
		b.wantHeld(id, "[a b] of 2, 0 runs")
		if now := b.latest(id).Queues; !slices.Equal(now, before) {
			t.Errorf("a restart changed its places from %+v to %+v", before, now)
		}

		time.Sleep(11 * time.Minute)
		b.wantHeld(id, "[b] of 2, 1 runs")
		b.wantLine()
		if left := b.latest(id).Queues; left != nil {
			t.Errorf("it runs, and is on record as waiting in %+v", left)
		}
	})
}

func TestAQueueThatStartsAJobAtOnceIsTheOnlyOneAsked(t *testing.T) {
	withQueues(t, 0, []*providerQueue{newQueue("a", -1, after(0)), newQueue("b", -1, after(0))}, func(b *bench) {
		id := b.add(1, 4, nil)
		b.start()
		time.Sleep(time.Minute)
		b.wantHeld(id, "[a] of 1, 1 runs")
	})
}

func TestAJobInProvidersQueuesTakesTheHostThatIsFreedWithinItsLimit(t *testing.T) {
	withQueues(t, 4, []*providerQueue{newQueue("a", -1, after(never)), newQueue("b", -1, after(never))}, func(b *bench) {
		limited := func(job *store.ManagedJob) {
			job.OwnerID, job.Limits = "ann", &store.Limits{GPUs: new(4.0), Clusters: new(1.0)}
		}
		id, next := b.add(1, 4, limited), b.add(1, 4, limited)
		b.start()
		time.Sleep(10 * time.Minute)
		b.wantHeld(id, "[a b] of 2, 0 runs")
		b.wantHeld(next, "[] of 0, 0 runs")
		time.Sleep(time.Hour)
		b.wantHeld(id, "[other] of 3, 1 runs")
		b.wantHeld(next, "[] of 0, 0 runs")
	})
}

func TestWhenAJobMayGoToAPaidCloud(t *testing.T) {
	for name, test := range map[string]struct {
		timeout    time.Duration
		burstAfter *time.Duration
		goes       time.Duration
	}{
		"after the queue's timeout":        {timeout: 10 * time.Minute, goes: 10 * time.Minute},
		"after a longer burst_after":       {timeout: 2 * time.Minute, burstAfter: new(2 * time.Hour), goes: 2 * time.Hour},
		"after a shorter burst_after":      {timeout: -1, burstAfter: new(7 * time.Minute), goes: 7 * time.Minute},
		"never, if the queue has no limit": {timeout: -1},
	} {
		t.Run(name, func(t *testing.T) {
			withQueues(t, 0, []*providerQueue{newQueue("a", test.timeout, after(never))}, func(b *bench) {
				id := b.add(1, 4, func(job *store.ManagedJob) { job.Tasks[0].Rules.BurstAfter = test.burstAfter })
				b.start()
				time.Sleep(time.Minute)
				b.start() // the wait does not begin again
				if test.goes == 0 {
					time.Sleep(3 * time.Hour)
					b.wantHeld(id, "[a] of 1, 0 runs")
					return
				}
				time.Sleep(test.goes - time.Minute - time.Second)
				b.wantHeld(id, "[a] of 1, 0 runs")
				time.Sleep(20 * time.Second)
				b.wantHeld(id, "[other] of 2, 1 runs")
			})
		})
	}
}

func TestTimeBehindALimitDoesNotCountTowardsABurst(t *testing.T) {
	withQueues(t, 0, []*providerQueue{newQueue("a", -1, after(never))}, func(b *bench) {
		b.lasts = 20 * time.Minute
		second := 1 + b.add(2, 4, func(job *store.ManagedJob) { job.MaxParallel, job.Tasks[0].Rules.BurstAfter = 1, new(7*time.Minute) })
		b.start()
		time.Sleep(33 * time.Minute)
		b.wantHeld(second, "[a] of 1, 0 runs")
		time.Sleep(2 * time.Minute)
		b.wantHeld(second, "[other] of 2, 1 runs")
	})
}

func TestAQueueThatDoesNotAnswerHoldsUpNoOther(t *testing.T) {
	silent := newQueue("a", -1, after(never))
	withQueues(t, 0, []*providerQueue{silent, newQueue("b", -1, after(10*time.Minute))}, func(b *bench) {
		id := b.add(1, 4, nil)
		b.start()
		time.Sleep(time.Minute)
		b.do(func() { silent.isSilent = true })
		time.Sleep(10 * time.Minute)
		b.wantHeld(id, "[a b] of 2, 1 runs")
		b.start()
		b.do(func() { silent.isSilent = false })
		time.Sleep(time.Minute)
		b.wantHeld(id, "[b] of 2, 1 runs")
	})
}

// Nothing waits for the write of a launch's progress, and after it has failed no cluster can be removed.
func TestAJobIsTakenUpAfreshAfterAnyWriteFails(t *testing.T) {
	withQueues(t, 0, []*providerQueue{newQueue("a", -1, after(10*time.Minute))}, func(b *bench) {
		var refused atomic.Int64
		b.refusesSave = func(job *store.ManagedJob) bool {
			isRemoving := func(e store.QueueEntry) bool { return strings.HasPrefix(e.Reason, "removing") }
			return slices.ContainsFunc(job.Tasks[0].Latest().Queues, isRemoving) && refused.Add(1) == 1
		}
		id := b.add(1, 4, nil)
		b.start()
		time.Sleep(time.Minute)
		b.do(func() { b.machines[0].isQueued = false })
		b.start()
		time.Sleep(15 * time.Minute)
		b.wantHeld(id, "[a] of 2, 1 runs")
		if refused.Load() == 0 {
			t.Error("no write failed")
		}
	})
}

func TestACancelledJobLeavesEveryQueue(t *testing.T) {
	withQueues(t, 0, []*providerQueue{newQueue("a", -1, after(never)), newQueue("b", -1, after(never))}, func(b *bench) {
		id := b.add(1, 4, nil)
		b.start()
		time.Sleep(time.Minute)
		b.wantHeld(id, "[a b] of 2, 0 runs")
		if err := b.state.CancelJob(b.life, id, store.Cancellation{}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		b.wantHeld(id, "[] of 2, 0 runs")
	})
}
