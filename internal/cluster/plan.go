package cluster

import (
	"context"
	"fmt"
	"path"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Plan is what a launch would do.
type Plan struct {
	Name string
	// Existing is the cluster that the task would run on. If it is nil, Choices
	// are the ways to make one, best first.
	Existing *store.Cluster
	// Emptied means that all the nodes of Existing would be made again.
	Emptied  bool
	Choices  []plan.Choice
	Refusals []provider.Refusal
}

// Plan works out where a task would run, and creates nothing.
func (m *Manager) Plan(ctx context.Context, l Launch, events event.Sink) (Plan, error) {
	name, t, files := l.Name, l.Task, l.Files
	if err := m.checkSupport(t); err != nil {
		return Plan{}, err
	}
	reqs, err := m.requests(ctx, t, files)
	if err != nil {
		return Plan{}, err
	}
	if _, err := m.findBuckets(ctx, t); err != nil {
		return Plan{}, err
	}
	if err := m.checkLogStore(ctx, t); err != nil {
		return Plan{}, err
	}
	if name == "" {
		if name, err = m.freshName(ctx); err != nil {
			return Plan{}, err
		}
	} else if err := CheckName(name); err != nil {
		return Plan{}, err
	}

	c, emptied, err := m.liveRecord(ctx, name, t, events)
	switch {
	case err == nil && c.EverUp:
		_, err = m.reusable(c, t)
		return Plan{Name: name, Existing: c, Emptied: emptied}, err
	case err != nil && !isNotFound(err):
		return Plan{}, err
	}
	if err := m.checkHostNames(ctx, name, t.NumNodes); err != nil {
		return Plan{}, err
	}
	m.withGPURule(reqs, l.ManagedBy)
	p := m.choose(ctx, t, files, reqs)
	p.Name = name
	if l.ManagedBy != "" {
		p = m.dropTooLarge(ctx, p)
	}
	return m.dropOverLimits(ctx, p, l.ManagedBy != "")
}

// liveRecord returns a cluster's record, refreshed where a stale one would mislead a launch.
// A cluster that lost all its nodes is emptied, and can be repaired; one that ended is not found.
func (m *Manager) liveRecord(
	ctx context.Context, name string, t *task.Task, events event.Sink,
) (c *store.Cluster, emptied bool, err error) {
	if c, err = m.Get(ctx, name); err != nil || !c.EverUp {
		return c, false, err
	}
	if _, mismatch := fitting(c, t, launchFit); mismatch == nil && c.Request.Autostop == nil {
		p, err := m.Provider(c.Offer.Provider)
		if err != nil {
			return nil, false, err
		}
		// If the provider cannot be asked, the launch will say so.
		inventory, err := p.Inspect(ctx, c.Ref())
		if inventory.Ended == nil {
			return c, err == nil && len(inventory.Nodes) == 0, nil
		}
	}
	c, err = m.awaitAutodown(ctx, c, events)
	return c, false, err
}

// awaitAutodown refreshes a cluster until it is not in the middle of removing itself.
func (m *Manager) awaitAutodown(ctx context.Context, c *store.Cluster, events event.Sink) (_ *store.Cluster, err error) {
	name := c.Name
	deadline := time.Now().Add(5*time.Minute + hookTime(c.Request.Hooks))
	for told := false; ; told = true {
		if c, err = m.Refresh(ctx, c, events); err != nil || c.Status != store.Autostopping {
			return c, err
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("%s is still removing itself (%s); run `aloft down %[1]s`", name, c.StatusReason)
		}
		if !told {
			events.Notef("%s is removing itself; waiting for that to finish.", name)
		}
		if err := wake.After(ctx, time.Second); err != nil {
			return nil, err
		}
	}
}

// requests turns each candidate of a task into a request.
func (m *Manager) requests(ctx context.Context, t *task.Task, files Files) ([]provider.Request, error) {
	volumes, err := m.attachments(ctx, t)
	if err != nil {
		return nil, err
	}
	var mounts []provider.Mount
	fuse, writeBack := false, false
	for _, mount := range t.FileMounts {
		fuse = fuse || mount.Bucket != nil && mount.Bucket.Mode != string(wire.Copy)
		writeBack = writeBack || mount.Bucket != nil && mount.Bucket.Mode == string(wire.MountCached) && !mount.Bucket.ReadOnly
		if path.IsAbs(mount.Destination) && mount.Bucket != nil {
			mounts = append(mounts, provider.Mount{Path: path.Clean(mount.Destination)})
		} else if path.IsAbs(mount.Destination) {
			isFile, err := files.IsFile(mount.Source)
			if err != nil {
				return nil, fmt.Errorf("file_mounts: %s: %w", mount.Destination, err)
			}
			mounts = append(mounts, provider.Mount{Path: path.Clean(mount.Destination), IsFile: isFile})
		}
	}
	reqs := make([]provider.Request, len(t.Resources))
	for i, resources := range t.Resources {
		reqs[i] = provider.Request{
			Resources: resources, NumNodes: t.NumNodes, Mounts: mounts, Hooks: t.Hooks, Autostop: autostopOf(t, nil), Volumes: volumes,
			FUSE: fuse, WriteBack: writeBack,
		}
	}
	return m.pin(reqs, volumes)
}
