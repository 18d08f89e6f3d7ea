package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// driveGroup runs the tasks side by side. Each recovers by itself.
func (r *jobRun) driveGroup(ctx context.Context) error {
	for {
		if err := r.driveSideBySide(ctx); !errors.Is(err, errGroupIncomplete) {
			return err
		} else if err := r.regroup(ctx); err != nil {
			return err
		}
	}
}

func (r *jobRun) driveSideBySide(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		r.stopIfIncomplete(ctx)
		return nil
	})
	for _, t := range r.tasks {
		reaping, spare := context.WithCancel(ctx)
		tasks.Go(func() error {
			defer spare()
			return t.drive(ctx)
		})
		if t.state().Rules.Auxiliary {
			tasks.Go(func() error {
				t.stopAfterPrimaries(reaping)
				return nil
			})
		}
	}
	return tasks.Wait()
}

func (t *taskRun) stopAfterPrimaries(ctx context.Context) {
	var last time.Time
	linger := t.state().Rules.Linger
	err := t.await(ctx, func(tasks []store.JobTask) bool {
		for _, other := range tasks {
			switch {
			case other.Rules.Auxiliary:
				continue
			case !other.Status.Ended():
				return false
			case other.Status != store.JobSucceeded:
				linger = 0
			}
			if other.Ended.After(last) {
				last = other.Ended
			}
		}
		return true
	})
	if err == nil && wake.After(ctx, time.Until(last.Add(linger))) == nil {
		t.stop(&stopError{why: "the group's primary tasks have ended"})
	}
}

// groupPlace is where the group is. It is nil for the task that gets to choose: the first that has not ended.
func (t *taskRun) groupPlace(ctx context.Context) (place *provider.Place, err error) {
	err = t.await(ctx, func(tasks []store.JobTask) bool {
		place = placeOf(tasks)
		return place != nil || slices.IndexFunc(tasks, func(other store.JobTask) bool { return !other.Status.Ended() }) == t.index
	})
	return place, err
}

// hosts names each node that the group has now TASK-I.GROUP.
func (t *taskRun) hosts(tasks []store.JobTask) (hosts []wire.Host) {
	for _, other := range tasks {
		if a := other.Latest(); a != nil && a.Placement != nil && a.Ended.IsZero() {
			for index, ip := range a.Placement.IPs {
				hosts = append(hosts, wire.Host{Name: fmt.Sprintf("%s-%d.%s", other.Name, index, t.job.Name), IP: ip})
			}
		}
	}
	return hosts
}

// awaitGroup makes a group start whole: it returns once every task has machines that answer, all at the same time.
// Until then it holds the cluster, which would otherwise end itself as idle. A task that recovers later does not wait.
func (t *taskRun) awaitGroup(ctx context.Context, head Head) error {
	if t.groupReady.Load() || slices.ContainsFunc(t.states(), hasStarted) {
		return nil
	}
	holding, letGo := context.WithCancelCause(ctx)
	var hold sync.WaitGroup
	defer hold.Wait()
	defer letGo(nil)
	hold.Go(func() {
		err := head.Hold(holding, func() {
			t.ready.Store(true)
			t.changed.Broadcast()
		})
		t.ready.Store(false)
		letGo(err)
	})
	return t.await(holding, func(tasks []store.JobTask) bool {
		if !slices.ContainsFunc(t.tasks, func(other *taskRun) bool { return !other.ready.Load() }) && !t.groupReady.Swap(true) {
			t.changed.Broadcast()
		}
		return t.groupReady.Load() || t.stopped.Err() != nil || slices.ContainsFunc(tasks, hasStarted)
	})
}

// saveGroupReady tells later controllers that a script may have started, so that none of them gives the group's machines back.
func (t *taskRun) saveGroupReady(ctx context.Context) error {
	if !t.groupReady.Load() || slices.ContainsFunc(t.states(), hasStarted) {
		return nil
	}
	return t.update(ctx, func(job *store.ManagedJob) { job.GroupReady = true })
}

func hasStarted(task store.JobTask) bool { return !task.Started.IsZero() }

// stopIfIncomplete ends the whole group if one of its tasks fails before any has started.
func (r *jobRun) stopIfIncomplete(ctx context.Context) {
	_ = r.await(ctx, func(tasks []store.JobTask) bool {
		if slices.ContainsFunc(tasks, hasStarted) {
			return true
		}
		failed := slices.IndexFunc(tasks, func(task store.JobTask) bool { return task.Status.Ended() })
		for i := 0; failed >= 0 && i < len(r.tasks); i++ {
			r.tasks[i].stop(&stopError{why: "its group's task " + tasks[failed].Name + " could not start"})
		}
		return failed >= 0
	})
}

func (t *taskRun) setHosts(ctx, watching context.Context, head Head, hosts []wire.Host) error {
	shortfall, err := head.SetHosts(watching, hosts)
	if err != nil || shortfall == "" {
		return err
	}
	warning := fmt.Sprintf("the names of the group's nodes do not resolve, as %s; ~/%s lists their addresses", shortfall, wire.HostsFile)
	if t.state().Warning == warning {
		return nil
	}
	if err := t.set(ctx, func(state *store.JobTask) { state.Warning = warning }); err != nil {
		return unsavedError{err}
	}
	return nil
}

// updateHosts tells a running task of the new addresses of those that recover.
func (t *taskRun) updateHosts(ctx, watching context.Context) {
	var told, hosts []wire.Host
	for failures := 0; ; {
		err := t.await(watching, func(tasks []store.JobTask) bool {
			hosts = t.hosts(tasks)
			return tasks[t.index].Latest().NodeJobID != 0 && slices.ContainsFunc(hosts, func(h wire.Host) bool { return !slices.Contains(told, h) })
		})
		if err == nil {
			err = t.onHead(watching, func(head Head) error { return t.setHosts(ctx, watching, head, hosts) })
		}
		_, isUnsaved := errors.AsType[unsavedError](err)
		if err == nil {
			told, failures = hosts, 0
		} else if failures++; isUnsaved || wake.After(watching, redialDelay(failures)) != nil {
			return
		}
	}
}
