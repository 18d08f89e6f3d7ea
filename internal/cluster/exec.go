package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Exec syncs the workdir and submits a task's run script to a running cluster.
func (m *Manager) Exec(ctx context.Context, l Launch, events event.Sink) (*wire.Job, error) {
	if err := l.fetchWorkdir(ctx, events); err != nil {
		return nil, err
	}
	t := *l.Task
	if skipped := skippedByExec(&t); len(skipped) > 0 {
		events.Notef("exec skips the task's %s; only `aloft launch` applies that.", strings.Join(skipped, ", "))
	}
	t.Setup, t.FileMounts = "", nil
	if err := m.checkSupport(&t); err != nil {
		return nil, err
	}
	c, err := m.running(ctx, l.Name, events)
	if err != nil {
		return nil, err
	}
	if c.Request.MountsLost {
		return nil, fmt.Errorf("the head of %s was replaced and has no mounted buckets, so a job would write to its disk instead; "+
			"run `aloft launch -c %[1]s` with the task again", c.Name)
	}
	resources, err := fitting(c, &t, execFit)
	if err != nil {
		return nil, err
	}
	if err := m.syncWorkdir(ctx, c, l, events); err != nil || !t.HasJob() {
		return nil, m.explain(ctx, c, err)
	}
	job, err := m.submit(ctx, c, &t, resources, l.GitCommit)
	return job, m.explain(ctx, c, err)
}

func skippedByExec(t *task.Task) (names []string) {
	for name, set := range map[string]bool{
		"setup": t.Setup != "", "file_mounts": len(t.FileMounts) > 0, "volumes": len(t.Volumes) > 0,
		"autostop": t.Autostop != nil, "config": t.Config.YAML != "" || len(t.Hooks) > 0,
	} {
		if set {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// running returns a cluster that is up. One recorded otherwise may have recovered since.
func (m *Manager) running(ctx context.Context, name string, events event.Sink) (*store.Cluster, error) {
	c, err := m.Get(ctx, name)
	if err == nil && c.Status != store.Up {
		c, err = m.Refresh(ctx, c, events)
	}
	if err == nil && c.Status != store.Up {
		err = notUp(c)
	}
	return c, err
}
