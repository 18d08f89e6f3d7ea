package cluster

import (
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/event"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Files resolves the local paths that a task names.
type Files interface {
	Source(path string) filesync.Source
	// IsFile tells a file from a folder, and fails if the path is neither.
	IsFile(path string) (bool, error)
}

func (m *Manager) syncWorkdir(ctx context.Context, c *store.Cluster, t *task.Task, files Files, events event.Sink) error {
	if t.Workdir.Path == "" {
		return nil
	}
	return m.sync(ctx, c, files.Source(t.Workdir.Path), "~/sky_workdir", "Syncing the workdir", events)
}

func (m *Manager) syncMounts(ctx context.Context, c *store.Cluster, t *task.Task, files Files, events event.Sink) error {
	for _, mount := range t.FileMounts {
		if err := m.sync(ctx, c, files.Source(mount.Source), mount.Destination, "Syncing "+mount.Destination, events); err != nil {
			return err
		}
	}
	return nil
}

// sync sends files to the head, which passes them on to the workers.
func (m *Manager) sync(ctx context.Context, c *store.Cluster, source filesync.Source, destination, step string, events event.Sink) error {
	return events.Step(step, func() error {
		err := m.onHead(ctx, c, func(head node.Client) error {
			return head.Push(ctx, source, wire.PushRequest{Destination: destination, FanOut: true}, events)
		})
		if err != nil {
			return fmt.Errorf("syncing %s: %w", destination, err)
		}
		return nil
	})
}
