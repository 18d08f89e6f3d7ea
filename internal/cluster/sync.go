package cluster

import (
	"context"
	"fmt"
	"maps"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Files resolves the local paths and the repository that a task names.
type Files interface {
	Workdir(path string) filesync.Source
	// Source is a file mount's source.
	Source(path string) filesync.Source
	// IsFile tells a file from a folder, and fails if the path is neither.
	IsFile(path string) (bool, error)
	// Peek returns the text of a small file, or "".
	Peek(path string) string
	// Fetch gets the commit that a git workdir names.
	Fetch(ctx context.Context, t *task.Task) (*Checkout, error)
}

// Checkout is a commit that has been fetched.
type Checkout struct {
	Commit string
	// Env and Secrets are the variables that tell a task about its repository.
	Env, Secrets map[string]string
	// Use keeps the commit's files as they are until use returns.
	Use func(ctx context.Context, use func(filesync.Source) error) error
}

// fetchWorkdir fetches a git workdir and gives the task its variables. It comes
// first, so that a wrong address or token costs no cluster.
func (l *Launch) fetchWorkdir(ctx context.Context, events event.Sink) error {
	if l.Task.Workdir.URL == "" {
		return nil
	}
	return events.Step("Fetching the git workdir", func() (err error) {
		if l.revision, err = l.Files.Fetch(ctx, l.Task); err != nil {
			return err
		}
		t := *l.Task
		t.Envs = environ.Vars(t.Envs).With(l.revision.Env)
		t.Secrets = map[string]task.Secret{}
		for name, value := range l.revision.Secrets {
			t.Secrets[name] = task.Secret(value)
		}
		maps.Copy(t.Secrets, l.Task.Secrets)
		l.Task, l.GitCommit = &t, l.revision.Commit
		return nil
	})
}

// syncWorkdir comes before every job, also one that has no workdir.
func (m *Manager) syncWorkdir(ctx context.Context, c *store.Cluster, l Launch, events event.Sink) error {
	const step = "Syncing the workdir"
	req := wire.PushRequest{Destination: "~/sky_workdir", Repository: l.Task.Workdir.URL, Workdir: l.OwnWorkdir}
	switch {
	case l.revision != nil:
		return l.revision.Use(ctx, func(source filesync.Source) error { return m.sync(ctx, c, source, req, step, events) })
	case l.Task.Workdir.Path != "":
		return m.sync(ctx, c, l.Files.Workdir(l.Task.Workdir.Path), req, step, events)
	}
	return m.push(ctx, c, nil, req, events)
}

func (m *Manager) syncMounts(ctx context.Context, c *store.Cluster, t *task.Task, files Files, events event.Sink) error {
	for _, mount := range t.FileMounts {
		if mount.Bucket != nil {
			continue
		}
		req := wire.PushRequest{Destination: mount.Destination}
		if err := m.sync(ctx, c, files.Source(mount.Source), req, "Syncing "+mount.Destination, events); err != nil {
			return err
		}
	}
	return nil
}

// sync sends files to the head, which passes them on to the workers.
func (m *Manager) sync(
	ctx context.Context, c *store.Cluster, source filesync.Source, req wire.PushRequest, step string, events event.Sink,
) error {
	req.FanOut, req.Staged = true, req.Workdir == ""
	return events.Step(step, func() error {
		err := filesync.WalkAhead(ctx, source, events, func(source filesync.Source) error { return m.push(ctx, c, source, req, events) })
		if err != nil {
			return fmt.Errorf("syncing %s: %w", req.Destination, err)
		}
		return nil
	})
}

// push upgrades agents of an earlier protocol, which can neither take files nor prove that a script ran, and then sends
// the source, if there is one. Nothing may connect before it, as the walk of the source is meant to overlap with the login.
func (m *Manager) push(ctx context.Context, c *store.Cluster, source filesync.Source, req wire.PushRequest, events event.Sink) error {
	if err := m.UpgradeAgents(ctx, c, events); err != nil || source == nil {
		return err
	}
	return m.onHead(ctx, c, func(head node.Client) error { return head.Push(ctx, source, req, events) })
}
