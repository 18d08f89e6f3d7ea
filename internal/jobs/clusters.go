package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/managed"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// releaseAfter is how many minutes a cluster waits for its controller once its job has ended, unless the task's autostop says.
const releaseAfter = 10

// Submissions reads what jobs were submitted with, and by whom.
type Submissions interface {
	// Task returns a task as it was submitted.
	Task(ctx context.Context, job *store.ManagedJob, index int) (*task.Task, error)
	// Admit returns a task as its owner may launch it now.
	Admit(ctx context.Context, job *store.ManagedJob, index int) (*Admitted, error)
	// Authorise fails if a task's owner may no longer run it.
	Authorise(ctx context.Context, job *store.ManagedJob, index int) error
	// Manager can watch and remove a task's cluster, even if the task's owner no longer may.
	Manager(ctx context.Context, job *store.ManagedJob, index int) (*cluster.Manager, error)
	// Secrets lists the values that a task was given and that others must not read.
	Secrets(ctx context.Context, job *store.ManagedJob, index int) ([]string, error)
	Forget(ctx context.Context, submission string) error
}

// Admitted is a task as the admin policy left it, with its files and a manager that has its owner's rights.
type Admitted struct {
	Manager *cluster.Manager
	Launch  cluster.Launch
}

// Clusters is the Infra of real clusters.
type Clusters struct {
	Submissions
	Store *store.Store
}

func (o AttemptSpec) owner() managed.Owner {
	if o.Job.Pool != "" {
		return managed.ServiceOwner(o.Job.Pool, true)
	}
	return managed.JobOwner(o.Job, o.Task)
}

// ownClusters returns a task's clusters, with connections of their own that the caller must close.
func ownClusters(m *cluster.Manager, o AttemptSpec) managed.Clusters {
	own := managed.New(m, o.owner(), o.Fence)
	own.Manager.Connections = &cluster.Connections{}
	return own
}

// TakeUp implements Infra. What an interrupted launch left has not run the task, so only a place in a queue is worth keeping.
// Whatever else is in a queue is left to the caller to remove, so that a provider that does not answer holds up no other.
func (c Clusters) TakeUp(ctx context.Context, o AttemptSpec, events event.Sink) (kept []Leftover, _ error) {
	left, err := c.clustersOf(ctx, o)
	if err != nil || len(left) == 0 {
		return nil, err
	}
	m, err := c.Manager(ctx, o.Job, o.Task)
	if _, unreadable := errors.AsType[*RefusedError](err); err != nil && !unreadable {
		return nil, &NoCapacityError{err}
	}
	if _, isRefused := errors.AsType[*RefusedError](cmp.Or(err, c.Authorise(ctx, o.Job, o.Task))); !isRefused {
		for _, record := range left {
			one := Leftover{Cluster: record.Name, HasPlace: cluster.IsQueued(record)}
			one.Part, one.Queue = queuedPart(m, o, plan.Choice{Offer: record.Offer, Request: record.Request})
			if one.HasPlace || one.Queue != nil {
				kept, o.Spare = append(kept, one), append(o.Spare, record.Name)
			}
		}
	}
	if len(kept) < len(left) {
		if err := c.Remove(ctx, o, events); err != nil {
			return nil, &NoCapacityError{err}
		}
	}
	return kept, nil
}

// clustersOf lists those of a task's clusters that a call is about.
func (c Clusters) clustersOf(ctx context.Context, o AttemptSpec) ([]*store.Cluster, error) {
	all, err := c.Store.ClustersManagedBy(ctx, o.owner().String())
	return slices.DeleteFunc(all, func(record *store.Cluster) bool {
		return slices.Contains(o.Spare, record.Name) || o.Cluster != "" && record.Name != o.Cluster
	}), err
}

// Provision implements Infra.
func (c Clusters) Provision(ctx context.Context, o AttemptSpec, where PlaceRules, events event.Sink) (_ Provisioned, err error) {
	admitted := o.TakeAdmitted()
	if admitted == nil {
		if admitted, err = c.Admit(ctx, o.Job, o.Task); err != nil {
			return Provisioned{}, err
		} else if _, err := c.choose(ctx, admitted, o, where); err != nil {
			return Provisioned{}, err
		}
	}
	own, l := ownClusters(admitted.Manager, o), admitted.Launch
	defer own.Manager.Connections.Close()
	own.Manager.Linger = lingerFor(l.Task)
	idleMinutes := releaseAfter
	if a := l.Task.Autostop; a != nil {
		idleMinutes = a.IdleMinutes // 0 if it is off
	}
	l.Task, l.Queued, l.KeepsPlace = withVariables(WithoutControllerFields(l.Task), o), o.Queued, o.KeepsPlace
	names, err := c.clusterNames(ctx, o)
	if err != nil {
		return Provisioned{}, err
	}
	l.Name = names[0]
	o.Named(l.Name)
	l.Machines, l.Limits = where.Machines, where.Limits
	l.Choices = slices.DeleteFunc(l.Choices, func(c plan.Choice) bool { return where.Accepts != nil && !where.Accepts(c) })
	if len(l.Choices) == 0 {
		return Provisioned{}, &NoCapacityError{errors.New("the place that it had waited for no longer makes an offer")}
	}
	for i := range l.Choices {
		l.Choices[i].Request.WritableHosts = o.Job.Group
	}
	made, err := own.Provision(ctx, l, idleMinutes, events)
	if err != nil {
		return Provisioned{}, classify(err)
	}
	placement := placementOf(made.Cluster, own.Manager.Describe(made.Cluster.Offer.Place))
	placement.HourlyCost = made.Cluster.HourlyCost()
	if began := made.LeftQueue.Add(-launchAllowance); began.After(placement.Since) { // nobody pays for a place in a queue
		placement.Since = began
	}
	if idleMinutes > 0 && made.TimerErr == nil {
		placement.IdleLimit = max(time.Duration(idleMinutes)*time.Minute, own.Manager.Linger.ForFiles)
	}
	return Provisioned{
		Placement: placement, Buckets: made.Cluster.Request.Buckets, Warning: timerWarning(made.TimerErr), Admitted: admitted,
	}, nil
}

func timerWarning(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, cluster.ErrOutcomeNotKept):
		return fmt.Sprintf("if the job ends or is preempted while its controller is away, it may fail with an unknown outcome: %v", err)
	}
	return fmt.Sprintf("if the job ends while its controller is away, its machines stay until that is back: %v", err)
}

func classify(err error) error {
	if none, ok := errors.AsType[*cluster.NoPlaceError](err); ok && none.Attempted {
		return &NoCapacityError{err}
	} else if ok {
		return refused(err)
	}
	return err
}

func placementOf(c *store.Cluster, infra string) store.Placement {
	offer := c.Offer
	parts := []string{"cpus=" + task.FormatNumber(offer.CPUs), "mem=" + task.FormatNumber(offer.MemoryGB)}
	if offer.Accelerator.Count > 0 {
		parts = []string{"gpus=" + offer.Accelerator.String()}
	}
	if offer.HourlyCost > 0 && offer.InstanceType != "" {
		parts = append(parts, offer.InstanceType)
	}
	spot := ""
	if offer.Spot {
		spot = "[spot]"
	}
	p := store.Placement{
		Cluster: c.Name, ClusterID: c.ID, Place: offer.Place, Infra: infra, Since: c.Launched,
		GPUs: c.GPUs(), Accelerator: offer.Accelerator.Name,
		Resources: fmt.Sprintf("%dx%s(%s)", c.Request.NumNodes, spot, strings.Join(parts, ", ")),
	}
	for _, node := range c.Nodes {
		p.IPs = append(p.IPs, node.IP)
	}
	return p
}

// Remove implements Infra.
func (c Clusters) Remove(ctx context.Context, o AttemptSpec, events event.Sink) error {
	names, err := c.clusterNames(ctx, o)
	if err != nil {
		return err
	}
	m, err := c.Manager(ctx, o.Job, o.Task)
	if _, unreadable := errors.AsType[*RefusedError](err); unreadable && o.Attempt.Placement == nil {
		if own, listErr := c.Store.ClustersManagedBy(ctx, o.owner().String()); listErr != nil || len(own) > 0 {
			return errors.Join(err, listErr) // a launch was interrupted, and its cluster must not be forgotten
		}
		return nil
	} else if err != nil {
		return err
	}
	own := ownClusters(m, o)
	defer own.Manager.Connections.Close()
	errs := make([]error, len(names))
	var removals sync.WaitGroup
	for i, name := range names { // a provider that does not answer must not keep another's machines running
		isUnused := o.Attempt.Placement != nil && o.Attempt.Placement.Cluster != name
		removals.Go(func() { errs[i] = own.Release(ctx, name, cluster.Down{SkipHooks: o.Attempt.Lost || isUnused}, events) })
	}
	removals.Wait()
	return errors.Join(errs...)
}

// DropBuckets implements Infra.
func (c Clusters) DropBuckets(ctx context.Context, o AttemptSpec, uris []string, events event.Sink) {
	t, err := c.Task(ctx, o.Job, o.Task)
	m, managerErr := c.Manager(ctx, o.Job, o.Task)
	uris, sharingErr := unsharedBuckets(ctx, c.Store, o.Job, uris)
	if err = cmp.Or(err, managerErr, sharingErr); err != nil {
		events.Warnf("The job's buckets may still be there: %v", err)
		return
	}
	m.DropBuckets(ctx, uris, t, events)
}

// record returns the cluster that an attempt was placed on.
func (c Clusters) record(ctx context.Context, o AttemptSpec) (*store.Cluster, error) {
	where := o.Attempt.Placement
	found, err := c.Store.Cluster(ctx, where.Cluster)
	if errors.Is(err, store.ErrNotFound) || err == nil && found.ID != where.ClusterID {
		return nil, fmt.Errorf("its cluster %s was taken down", where.Cluster)
	}
	return found, err
}

// FindLoss implements Infra.
func (c Clusters) FindLoss(ctx context.Context, o AttemptSpec) (*provider.Loss, error) {
	m, err := c.Manager(ctx, o.Job, o.Task)
	if err != nil {
		return nil, err
	}
	found, err := c.record(ctx, o)
	if err != nil {
		return nil, err
	}
	own := ownClusters(m, o)
	defer own.Manager.Connections.Close()
	return own.FindLoss(ctx, found.Name, o.Heard())
}

// AwaitLoss implements Infra.
func (c Clusters) AwaitLoss(ctx context.Context, o AttemptSpec) (*provider.Loss, error) {
	m, err := c.Manager(ctx, o.Job, o.Task)
	if err != nil {
		return nil, err
	}
	own := ownClusters(m, o)
	defer own.Manager.Connections.Close()
	return own.Manager.AwaitLoss(ctx, o.Attempt.Placement.Cluster, o.Attempt.Placement.ClusterID, o.Heard)
}
