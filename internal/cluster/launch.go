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
	"github.com/aloft-run/aloft/internal/config"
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
	// Queued, if set, is called when the cluster starts to wait in its provider's queue.
	Queued func()
	// KeepsPlace has the cluster wait in that queue with no timeout.
	KeepsPlace bool
	// Machines, if set, is where aloft's own queue wants each node, and Limits are those under which it has let the launch begin.
	Machines []string
	Limits   *config.Limits

	RetryUntilUp bool
	NoSetup      bool
	// Fast skips provisioning and setup on a running cluster, if nothing about them has changed.
	Fast bool

	// revision is the fetched commit of a git workdir.
	revision *Checkout

	buckets []taskBucket
}

// Launch runs a task on a cluster. It returns the job, or nil if the task has no script.
func (m *Manager) Launch(ctx context.Context, l Launch, events event.Sink) (job *wire.Job, err error) {
	err = m.WithSteps(ctx, l, events, func(ctx context.Context, steps *Steps) error {
		if err := steps.Provision(ctx); err != nil {
			return err
		}
		if err := steps.Stage(ctx); err != nil {
			return err
		}
		job, err = steps.Submit(ctx)
		return err
	})
	return job, err
}

// Steps is the three steps of one launch, which must be taken in order. A controller stops after Stage, and submits later.
type Steps struct {
	// Cluster is the record of the cluster, which is up once Provision has succeeded.
	Cluster *store.Cluster

	m      *Manager
	launch Launch
	events event.Sink
	// resources is the candidate of the task that the cluster satisfies.
	resources task.Resources
	// unchanged means that --fast has found nothing to provision or set up.
	unchanged bool
	// cleanups run, last first, when the launch ends.
	cleanups []func()
}

// WithSteps calls run while it holds the cluster's lease, and then saves the cluster's record.
func (m *Manager) WithSteps(ctx context.Context, l Launch, events event.Sink, run func(context.Context, *Steps) error) error {
	if err := checkOwnName(l.Name, l.ManagedBy); err != nil {
		return err
	}
	if err := m.checkSupport(l.Task); err != nil {
		return err
	}
	if err := l.fetchWorkdir(ctx, events); err != nil {
		return err
	}
	return m.withLease(ctx, l.Name, purposeLaunch, events, func(ctx context.Context) error {
		c, err := m.recordFor(ctx, l)
		if err != nil {
			return err
		}
		steps := &Steps{Cluster: c, m: m, launch: l, events: maskEvents(l.Task, m.withHistory(ctx, c, events))}
		if err = maskError(l.Task, steps.run(ctx, run)); err != nil {
			m.addHistory(ctx, c, event.Failed, err.Error())
			if ctx.Err() == nil {
				m.addFailure(ctx, c, err.Error())
			}
			if c.Status == store.Up && c.ManagedBy == "" {
				events.Warnf("%s is still up%s; `aloft down %[1]s` removes it.", c.Name, describeTimer(c.Request.Autostop))
			}
		}
		return err
	})
}

// recordFor returns the record of a launch's cluster, or a new record if the name is free.
func (m *Manager) recordFor(ctx context.Context, l Launch) (*store.Cluster, error) {
	c, err := m.record(ctx, l.Name)
	switch {
	case isNotFound(err):
		return m.newRecord(ctx, l.Name, l.ManagedBy)
	case err == nil && l.ManagedBy == "":
		c, err = m.guarded(c, nil)
	}
	if err == nil && c.ManagedBy != l.ManagedBy {
		owner := cmp.Or(c.ManagedBy, c.OwnerName)
		return nil, provider.Errorf(provider.TheRequest, "the cluster %s belongs to %s; choose another name", c.Name, owner)
	}
	return c, err
}

func (s *Steps) run(ctx context.Context, run func(context.Context, *Steps) error) error {
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}()
	c, isNew := s.Cluster, !s.Cluster.EverUp
	if err := run(ctx, s); err != nil {
		return err
	}
	if isNew && c.ManagedBy != "" && c.Request.Autostop == nil { // it is to have no idle timer, so the one that it booted with must go
		noTimer := wire.Policy{Hooks: wireHooks(c.Request.Hooks)}
		if err := s.m.onHead(ctx, c, func(head node.Client) error { return head.SetPolicy(ctx, noTimer) }); err != nil {
			return err
		}
	}
	return s.m.Store.UpdateCluster(context.WithoutCancel(ctx), c)
}

// Provision is the first step. It fills the task's buckets, creates or repairs the nodes, and sets their idle timer and hooks.
func (s *Steps) Provision(ctx context.Context) error {
	m, c, l, isNew := s.m, s.Cluster, &s.launch, !s.Cluster.EverUp
	if c.Status == store.Up && c.Request.Autostop != nil { // filling a bucket can take longer than the idle time
		s.cleanups = append(s.cleanups, m.Hold(ctx, c))
	}
	reqs, err := m.requests(ctx, l.Task, l.Files)
	if err != nil {
		return err
	}
	if err := m.prepareBuckets(ctx, l, s.events); err != nil {
		return err
	}
	l.complete(reqs)
	m.withGPURule(reqs, l.ManagedBy)
	// If no cluster comes of this launch, nothing else would delete its temporary buckets.
	s.cleanups = append(s.cleanups, func() { m.dropBuckets(context.WithoutCancel(ctx), reqs[0].Buckets, jobEnv(l.Task), s.events) })
	c.LastUse, c.CreationCommand, c.CreationYAML, c.Launched = m.Command, m.Command, l.YAML, time.Now()

	if isNew {
		var finish func()
		if finish, err = m.create(ctx, c, *l, reqs, s.events); err == nil {
			s.cleanups = append(s.cleanups, finish)
		}
		s.resources = c.Request.Resources
	} else {
		err = s.reuse(ctx, reqs[0])
	}
	if err != nil {
		return err
	}

	autostop := cmp.Or(autostopOf(l.Task, c.Request.Autostop), m.gpuRule(c.Workspace, c.ManagedBy, c.Offer))
	if c.ManagedBy != "" || autostop != nil {
		s.cleanups = append(s.cleanups, m.Hold(ctx, c))
	}
	// The timer is set before anything is staged, so that the cluster ends however this launch does.
	if err = m.applyPolicy(ctx, c, autostop, l.Task.Hooks, l.Task.Notify...); err != nil && isNew {
		return m.removeFailedLaunch(ctx, c, err, s.events)
	}
	if err == nil && !s.unchanged {
		s.events.Notef("Cluster launched: %s.", c.Name)
	}
	return err
}

// reuse makes a cluster that has been up whole again, with what the task adds to it.
func (s *Steps) reuse(ctx context.Context, want provider.Request) (err error) {
	m, c, l := s.m, s.Cluster, s.launch
	if s.resources, err = m.reusable(c, l.Task); err != nil {
		return err
	}
	m.warnOfFixedSettings(c, s.resources, s.events)
	s.unchanged = l.Fast && c.Status == store.Up && c.ConfigHash == m.configHash(l.Task) &&
		m.isHealthy(ctx, c) && !m.isOutdated(ctx, c) && (l.Task.Setup == "" || m.isSetUp(ctx, c))
	if s.unchanged {
		return nil
	}
	return m.restart(ctx, c, l.Task, mergeRequest(c.Request, s.resources, want), l.RetryUntilUp, s.events)
}

// Stage is the second step. It gives the nodes the task's files, its buckets, and the place where logs go.
func (s *Steps) Stage(ctx context.Context) error {
	m, c, l := s.m, s.Cluster, s.launch
	m.noteVolumeUse(ctx, c)
	if err := m.syncWorkdir(ctx, c, l, s.events); err != nil {
		return err
	}
	if err := m.syncMounts(ctx, c, l.Task, l.Files, s.events); err != nil {
		return err
	}
	if err := m.attachBuckets(ctx, c, l.buckets, s.events); err != nil {
		return err
	}
	c.Request.MountsLost = false
	return m.shipLogs(ctx, c, l.Task, s.events)
}

// Submit is the last step. It queues the task's scripts, and returns their job, or nil if there are none.
func (s *Steps) Submit(ctx context.Context) (*wire.Job, error) {
	c, t := s.Cluster, *s.launch.Task
	if s.launch.NoSetup || s.unchanged {
		t.Setup = ""
	} else {
		c.ConfigHash = s.m.configHash(&t)
	}
	if !t.HasJob() {
		return nil, nil
	}
	job, err := s.m.submit(ctx, c, &t, s.resources, s.launch.GitCommit)
	if err == nil && t.Setup != "" {
		c.SetupJobID = job.ID
		if c.ManagedBy == "" {
			s.events.Notef("Setup detached: it runs as the first step of the job.")
		}
	}
	return job, err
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

// mergeRequest returns a cluster's request with what a relaunch may add: ports, mounts, buckets and hooks.
func mergeRequest(have provider.Request, resources task.Resources, want provider.Request) provider.Request {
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
