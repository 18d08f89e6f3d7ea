package jobs_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
)

// gatedInfra lets a test delay or refuse each launch.
type gatedInfra struct {
	infra
	before func(context.Context, jobs.AttemptSpec) error
}

func (g gatedInfra) Provision(ctx context.Context, o jobs.AttemptSpec, where jobs.PlaceRules, events event.Sink) (jobs.Provisioned, error) {
	if err := g.before(ctx, o); err != nil {
		return jobs.Provisioned{}, err
	}
	return g.infra.Provision(ctx, o, where, events)
}

// withGroup runs a group of two tasks, with no faults but the test's own.
func withGroup(
	t *testing.T, auxiliary bool, before func(context.Context, jobs.AttemptSpec) error, test func(*world, func() *store.ManagedJob),
) {
	inBubble(t, func(state *store.Store) {
		life, end := context.WithCancel(context.Background())
		w := calmWorld(state)
		p := &process{world: w, life: life}
		tasks := []store.JobTask{{Name: "first", Status: store.JobPending}, {Name: "second", Status: store.JobPending}}
		tasks[1].Rules.Auxiliary = auxiliary
		if err := state.AddJobs(life, store.ManagedJob{Submission: "s", NumJobs: 1, Group: true, Tasks: tasks}, []byte("{}"), ""); err != nil {
			t.Error(err)
		}
		var running sync.WaitGroup
		controller := p.controller("")
		controller.Infra = gatedInfra{infra{p}, before}
		running.Go(func() { _ = controller.Run(life) })
		test(w, func() *store.ManagedJob { job, _ := state.Job(life, 1); return job })
		end()
		running.Wait()
		time.Sleep(5 * time.Minute) // lets the timers run out
	})
}

func TestAGroupStartsWhole(t *testing.T) {
	// The second task takes 20 minutes to get machines, and so does the first when it is launched again.
	slow := func(ctx context.Context, o jobs.AttemptSpec) error {
		if o.Task == 0 && o.Attempt.Number == 1 {
			return nil
		}
		return wake.After(ctx, 20*time.Minute)
	}
	withGroup(t, false, slow, func(w *world, _ func() *store.ManagedJob) {
		time.Sleep(15 * time.Minute)
		w.do(func() {
			if first := w.machines[0]; first.holds != 1 {
				t.Errorf("the first task's cluster has %d holds while it waits, and would end itself", first.holds)
			}
			w.preempt(w.machines[0])
		})
		time.Sleep(15 * time.Minute)
		w.do(func() {
			if len(w.machines) != 2 || len(w.runs) != 0 {
				t.Errorf("with only the second task placed, there are %d machines and %d runs", len(w.machines), len(w.runs))
			}
		})
		time.Sleep(6 * time.Minute)
		w.do(func() {
			if len(w.runs) < 2 || w.runs[0].task == w.runs[1].task || w.runs[1].Started.Sub(w.runs[0].Started) > time.Second {
				t.Errorf("the tasks did not start together: %d runs", len(w.runs))
			}
		})
	})
}

func TestAGroupThatLosesMachinesBeforeItStartsGivesTheRestBack(t *testing.T) {
	// The second task takes ten minutes to get machines. The first loses its own meanwhile, and finds no others.
	slow := func(ctx context.Context, o jobs.AttemptSpec) error {
		if o.Task == 1 {
			return wake.After(ctx, 10*time.Minute)
		}
		return wake.After(ctx, time.Duration(o.Attempt.Number-1)*never)
	}
	withGroup(t, false, slow, func(w *world, job func() *store.ManagedJob) {
		time.Sleep(5 * time.Minute)
		w.do(func() { w.preempt(w.machines[0]) })
		time.Sleep(37 * time.Minute)
		if lost := job().Tasks[0].Attempts[0]; lost.Placement != nil {
			t.Errorf("the group is still tied to %+v, and so would not be given its room whole", lost.Placement)
		}
		w.do(func() {
			w.checkMachines()
			if len(w.machines) != 2 || len(w.runs)+len(w.broken) > 0 {
				t.Errorf("there have been %d machines and %d runs: %v", len(w.machines), len(w.runs), w.broken)
			}
		})
	})
}

func TestNoTaskRunsIfOneOfItsGroupCannotStart(t *testing.T) {
	refuseSecond := func(_ context.Context, o jobs.AttemptSpec) error {
		if o.Task == 1 {
			return &jobs.RefusedError{Status: store.JobFailedPrechecks, Err: errors.New("no such image")}
		}
		return nil
	}
	withGroup(t, false, refuseSecond, func(w *world, job func() *store.ManagedJob) {
		time.Sleep(5 * time.Minute)
		w.do(func() {
			w.checkMachines()
			if len(w.runs)+len(w.broken) > 0 {
				t.Errorf("%d tasks ran: %v", len(w.runs), w.broken)
			}
		})
		if j := job(); j.Status() != store.JobFailedPrechecks || j.Tasks[0].Details != "its group's task second could not start" {
			t.Errorf("the job is %s, and its first task says %q", j.Status(), j.Tasks[0].Details)
		}
	})
}

func TestAnAuxiliaryTaskIsHeldAndToldOfItsPrimary(t *testing.T) {
	withGroup(t, true, func(context.Context, jobs.AttemptSpec) error { return nil }, func(w *world, _ func() *store.ManagedJob) {
		waiting, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if w.await(waiting, func() bool {
			return len(w.runs) == 2 && w.machines[1].holds == 1 && slices.Equal(w.machines[1].primaries, []string{w.machines[0].id})
		}) != nil {
			t.Error("the running auxiliary task was not both held and told")
		}
	})
}
