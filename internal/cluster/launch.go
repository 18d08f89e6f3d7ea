package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Launch is a task to run on a cluster, which is made if need be.
type Launch struct {
	Name  string
	Task  *task.Task
	Files Files
	// Choices are the ways to make the cluster that the user agreed to, best first.
	Choices []plan.Choice
	// YAML is the task for display, with secrets masked.
	YAML      string
	GitCommit string
	// ManagedBy names the job, pool or service that the cluster is for, as in "job 7". Such a
	// cluster is listed only by name, has no SSH entry, and takes launches from nothing else.
	ManagedBy string
	// OwnWorkdir, if set, names a folder that the workdir goes to in place of ~/sky_workdir.
	OwnWorkdir string
	// Arm, if set, gives the cluster its way to end, in place of the task's autostop.
	Arm func(context.Context, *store.Cluster) error
	// BeforeJob, if set, may change the task once the cluster is up.
	BeforeJob func(context.Context, *store.Cluster, *task.Task) error

	RetryUntilUp bool
	NoSetup      bool
	// Fast skips provisioning and setup on a running cluster, if nothing about them has changed.
	Fast bool

	// revision is the fetched commit of a git workdir.
	revision *Checkout

	buckets []taskBucket
}

// Launch runs the steps of a launch, and returns the job, or nil if the task has no script.
func (m *Manager) Launch(ctx context.Context, l Launch, events event.Sink) (job *wire.Job, err error) {
	if err := checkOwnName(l.Name, l.ManagedBy); err != nil {
		return nil, err
	}
	if err := m.checkSupport(l.Task); err != nil {
		return nil, err
	}
	if err := l.fetchWorkdir(ctx, events); err != nil {
		return nil, err
	}
	err = m.exclusively(ctx, l.Name, purposeLaunch, events, func(ctx context.Context) error {
		c, err := m.Get(ctx, l.Name)
		if isNotFound(err) {
			c, err = m.newRecord(ctx, l.Name, l.ManagedBy)
		}
		if err != nil {
			return err
		}
		if c.ManagedBy != l.ManagedBy {
			return provider.Errorf(provider.TheRequest, "the cluster %s belongs to %s; choose another name", c.Name, cmp.Or(c.ManagedBy, c.OwnerName))
		}
		job, err = m.launch(ctx, c, l, maskEvents(l.Task, m.recording(ctx, c, events)))
		if err = maskError(l.Task, err); err != nil {
			m.remember(ctx, c, event.Failed, err.Error())
			if c.Status == store.Up && c.ManagedBy == "" {
				events.Warnf("%s is still up%s; `aloft down %[1]s` removes it.", c.Name, describeTimer(c.Request.Autostop))
			}
		}
		return err
	})
	return job, err
}

func (m *Manager) launch(ctx context.Context, c *store.Cluster, l Launch, events event.Sink) (*wire.Job, error) {
	isNew := !c.EverUp
	if c.Status == store.Up && c.Request.Autostop != nil { // filling a bucket can take longer than the idle time
		defer m.Hold(ctx, c)()
	}
	reqs, err := m.requests(ctx, l.Task, l.Files)
	if err != nil {
		return nil, err
	}
	if err := m.prepareBuckets(ctx, &l, events); err != nil {
		return nil, err
	}
	l.complete(reqs)
	// If no cluster comes of this launch, nothing else would.
	defer m.dropBuckets(context.WithoutCancel(ctx), reqs[0].Buckets, jobEnv(l.Task), events)
	hash := m.configHash(l.Task)
	unchanged := l.Fast && c.Status == store.Up && c.ConfigHash == hash
	c.LastUse, c.CreationCommand, c.CreationYAML, c.Launched = m.Command, m.Command, l.YAML, time.Now()

	var resources task.Resources
	if !isNew {
		if resources, err = m.reusable(c, l.Task); err != nil {
			return nil, err
		}
		m.noteFixed(c, resources, events)
		unchanged = unchanged && m.isHealthy(ctx, c) && !m.isOutdated(ctx, c) && (l.Task.Setup == "" || m.isSetUp(ctx, c))
		if !unchanged {
			err = m.restart(ctx, c, l.Task, widen(c.Request, resources, reqs[0]), l.RetryUntilUp, events)
		}
	} else {
		err = m.create(ctx, c, l, reqs, events)
		resources = c.Request.Resources
	}
	if err != nil {
		return nil, err
	}

	if c.ManagedBy != "" || autostopOf(l.Task, c.Request.Autostop) != nil {
		defer m.Hold(ctx, c)()
	}
	// The timer is armed first, so that the cluster ends however this launch does.
	if err := m.arm(ctx, c, l, isNew); err != nil && isNew {
		return nil, m.abandon(ctx, c, err, events)
	} else if err != nil {
		return nil, err
	}
	if err := m.stage(ctx, c, l, events); err != nil {
		return nil, err
	}

	t := *l.Task
	if l.NoSetup || unchanged {
		t.Setup = ""
	} else {
		c.ConfigHash = hash
	}
	return m.submitLaunch(ctx, c, l, t, resources)
}

// submitLaunch queues the task's scripts, if it has any, and saves the cluster's record.
func (m *Manager) submitLaunch(ctx context.Context, c *store.Cluster, l Launch, t task.Task, resources task.Resources) (job *wire.Job, err error) {
	if l.BeforeJob != nil {
		if err := l.BeforeJob(ctx, c, &t); err != nil {
			return nil, err
		}
	}
	if t.HasJob() {
		if job, err = m.submit(ctx, c, &t, resources, l.GitCommit); err != nil {
			return nil, err
		}
		if t.Setup != "" {
			c.SetupJobID = job.ID
		}
	}
	return job, m.Store.UpdateCluster(context.WithoutCancel(ctx), c)
}

// arm sets the cluster's idle timer and hooks.
func (m *Manager) arm(ctx context.Context, c *store.Cluster, l Launch, isNew bool) error {
	err := m.applyPolicy(ctx, c, autostopOf(l.Task, c.Request.Autostop), l.Task.Hooks)
	if err == nil && l.Arm != nil {
		err = l.Arm(ctx, c)
	}
	if err != nil || !isNew || c.ManagedBy == "" || c.Request.Autostop != nil {
		return err
	}
	// It is to have no timer, so the one that it was started with must go.
	return m.onHead(ctx, c, func(head node.Client) error {
		return head.SetPolicy(ctx, wire.Policy{Hooks: wireHooks(c.Request.Hooks)})
	})
}

// stage gives the nodes the task's files, its buckets, and the place where logs go.
func (m *Manager) stage(ctx context.Context, c *store.Cluster, l Launch, events event.Sink) error {
	m.noteVolumeUse(ctx, c)
	if err := m.syncWorkdir(ctx, c, l, events); err != nil {
		return err
	}
	if err := m.syncMounts(ctx, c, l.Task, l.Files, events); err != nil {
		return err
	}
	if err := m.attachBuckets(ctx, c, l.buckets, events); err != nil {
		return err
	}
	c.Request.MountsLost = false
	return m.shipLogs(ctx, c, l.Task, events)
}

// isSetUp reports whether the latest setup succeeded.
func (m *Manager) isSetUp(ctx context.Context, c *store.Cluster) bool {
	var found wire.JobLog
	err := m.onHead(ctx, c, func(head node.Client) (err error) {
		found, err = head.FindJob(ctx, wire.FindJobRequest{ID: c.SetupJobID})
		return err
	})
	return err == nil && found.Job.SetUp
}

// newRecord returns a record that is not yet stored, as it has no place.
func (m *Manager) newRecord(ctx context.Context, name, managedBy string) (*store.Cluster, error) {
	cloudName, err := m.cloudName(ctx, name)
	if err != nil {
		return nil, err
	}
	c := &store.Cluster{
		Name: name, ID: rand.Text(), CloudName: cloudName, OwnerID: m.Caller.ID, OwnerName: m.Caller.Name,
		Workspace: m.Config.ActiveWorkspace(), ManagedBy: managedBy,
	}
	return c, m.Store.PruneEvents(ctx)
}

// widen returns a cluster's request with what a relaunch may add: ports, mounts, buckets and hooks.
func widen(have provider.Request, resources task.Resources, want provider.Request) provider.Request {
	have.Resources.Ports = task.MergePorts(slices.Concat(have.Resources.Ports, resources.Ports))
	have.Mounts = slices.Clone(have.Mounts)
	for _, mount := range want.Mounts {
		have.Mounts = append(slices.DeleteFunc(have.Mounts, func(old provider.Mount) bool { return old.Path == mount.Path }), mount)
	}
	have.Hooks, have.FUSE, have.WriteBack = want.Hooks, have.FUSE || want.FUSE, have.WriteBack || want.WriteBack
	have.Buckets = slices.Compact(slices.Sorted(slices.Values(slices.Concat(have.Buckets, want.Buckets))))
	return have
}

// configHash covers what --fast would skip.
func (m *Manager) configHash(t *task.Task) string {
	hash := sha256.New()
	for _, part := range []any{m.Config, t.Resources, t.NumNodes, t.FileMounts, t.Setup} {
		_ = json.NewEncoder(hash).Encode(part) // plain structs always encode
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}
