package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// releaseAfter is how many minutes a cluster waits for its controller once its job has ended, unless the task's autostop says.
const releaseAfter = 10

// Submissions is what jobs were submitted with, and by whom.
type Submissions interface {
	// Task returns a task as it was submitted.
	Task(ctx context.Context, job *store.ManagedJob, index int) (*task.Task, error)
	// Admit returns a task as its owner may launch it now, with its files, and a manager to do that with.
	Admit(ctx context.Context, job *store.ManagedJob, index int) (*cluster.Manager, cluster.Launch, error)
	// Manager returns one that can watch and remove a task's cluster, even if its owner may no longer.
	Manager(ctx context.Context, job *store.ManagedJob, index int) (*cluster.Manager, error)
	// Workers lists the clusters of a pool that are ready.
	Workers(ctx context.Context, pool string) ([]*store.Cluster, error)
	IsReady(ctx context.Context, pool, cluster string) (bool, error)
	Forget(ctx context.Context, submission string) error
}

// Clusters is the Infra of real clusters.
type Clusters struct {
	Submissions
	Store *store.Store
}

// ManagedBy is what the clusters of a task are marked with.
func ManagedBy(job *store.ManagedJob, index int) string {
	if len(job.Tasks) > 1 {
		return fmt.Sprintf("task %d of job %d", index, job.ID)
	}
	return fmt.Sprintf("job %d", job.ID)
}

var notInName = regexp.MustCompile(`^[^a-zA-Z]+|[^-_.a-zA-Z0-9]+`)

// clusterName is TASK-JOBID, unless that is another's. A task's cluster that exists has it.
func (c Clusters) clusterName(ctx context.Context, o Order) (string, error) {
	own, err := c.Store.ClustersManagedBy(ctx, ManagedBy(o.Job, o.Task))
	if err != nil {
		return "", err
	} else if len(own) > 0 {
		return own[0].Name, nil
	}
	name := fmt.Sprintf("%.25s-%d", cmp.Or(notInName.ReplaceAllString(o.Job.Tasks[o.Task].Name, ""), "task"), o.Job.ID)
	if o.Job.Group {
		name += fmt.Sprintf("-%d", o.Task)
	}
	if _, err := c.Store.Cluster(ctx, name); errors.Is(err, store.ErrNotFound) && cluster.CheckName(name) == nil {
		return name, nil
	}
	return fmt.Sprintf("job-%d-%d-%.6s", o.Job.ID, o.Task, o.Job.Submission), nil
}

// fenced makes a manager touch only the task's own cluster, and only while the job is this controller's.
func fenced(m *cluster.Manager, o Order) *cluster.Manager {
	m.Links, m.Fence, m.KeepBuckets = &cluster.Links{}, o.Fence, true
	m.Guard = func(found *store.Cluster) error {
		if o.Job.Pool == "" && found.ManagedBy != ManagedBy(o.Job, o.Task) {
			return &cluster.NotFoundError{Name: found.Name}
		}
		return nil
	}
	return m
}

func (c Clusters) manager(ctx context.Context, o Order) (*cluster.Manager, error) {
	m, err := c.Manager(ctx, o.Job, o.Task)
	if err != nil {
		return nil, err
	}
	return fenced(m, o), nil
}

// Provision implements Infra.
func (c Clusters) Provision(ctx context.Context, o Order, where Where, events event.Sink) (Provisioned, error) {
	// What an interrupted launch left has never been given the task, so starting afresh loses nothing.
	if left, err := c.Store.ClustersManagedBy(ctx, ManagedBy(o.Job, o.Task)); err != nil {
		return Provisioned{}, err
	} else if len(left) > 0 {
		if err := c.Remove(ctx, o, events); err != nil {
			return Provisioned{}, &NoRoomError{err}
		}
	}
	m, l, err := c.Admit(ctx, o.Job, o.Task)
	if err != nil {
		return Provisioned{}, err
	}
	defer fenced(m, o).Links.Close()
	idleMinutes := releaseAfter
	if a := l.Task.Autostop; a != nil {
		idleMinutes = a.IdleMinutes // 0 if it is off
	}
	l.Task, l.ManagedBy = withVariables(ForCluster(l.Task), o), ManagedBy(o.Job, o.Task)
	if l.Name, err = c.clusterName(ctx, o); err != nil {
		return Provisioned{}, err
	}
	if l.Choices, err = c.choices(ctx, m, l, o, where); err != nil {
		return Provisioned{}, classify(err)
	}
	for i := range l.Choices {
		l.Choices[i].Request.WritableHosts = o.Job.Group
	}
	l.Task.Setup, l.Task.Run = "", ""
	var warning string
	if idleMinutes > 0 {
		l.Arm = func(ctx context.Context, record *store.Cluster) error {
			if err := m.ArmRelease(ctx, record, idleMinutes); errors.Is(err, cluster.ErrOutcomeNotKept) {
				warning = fmt.Sprintf("if the job ends or is preempted while its controller is away, it may fail with an unknown outcome: %v", err)
			} else if err != nil {
				warning = fmt.Sprintf("if the job ends while its controller is away, its machines stay until that is back: %v", err)
			}
			return nil
		}
	}
	if _, err := m.Launch(ctx, l, events); err != nil {
		// A cluster that is up but has no files must not be paid for while the job waits.
		return Provisioned{}, errors.Join(classify(err), c.Remove(context.WithoutCancel(ctx), o, events))
	}
	record, err := m.Get(ctx, l.Name)
	if err != nil {
		return Provisioned{}, err
	}
	made := Provisioned{Placement: placementOf(record, m.Describe(record.Offer.Place)), Buckets: record.Request.Buckets, Warning: warning}
	made.HourlyCost = record.HourlyCost()
	return made, nil
}

func classify(err error) error {
	if none, ok := errors.AsType[*cluster.NoPlaceError](err); ok && none.Attempted {
		return &NoRoomError{err}
	} else if ok {
		return refused(err)
	}
	return err
}

// choices lists the ways to launch, in the order that the recovery strategy wants. For a
// group that has no place yet, it leaves out those where some other task could not run.
func (c Clusters) choices(ctx context.Context, m *cluster.Manager, l cluster.Launch, o Order, where Where) ([]plan.Choice, error) {
	choices, err := m.Choices(ctx, l.Task, l.Files)
	if err != nil {
		return nil, err
	}
	for other := o.Task + 1; o.Job.Group && where.Within == nil && other < len(o.Job.Tasks); other++ {
		theirManager, their, err := c.Admit(ctx, o.Job, other)
		if err != nil {
			return nil, err
		}
		theirs, err := theirManager.Choices(ctx, ForCluster(their.Task), their.Files)
		if err != nil {
			return nil, err
		}
		choices = slices.DeleteFunc(choices, func(own plan.Choice) bool {
			return len(where.within(own.Offer.Place).Arrange(slices.Clone(theirs))) == 0
		})
	}
	if choices = where.Arrange(choices); len(choices) == 0 {
		return nil, refused(errors.New("no one Kubernetes context or cloud zone can run all the tasks of the group"))
	}
	return choices, nil
}

func (Where) within(place provider.Place) Where { return Where{Within: &place} }

// Arrange drops and reorders choices, and otherwise keeps their order.
func (w Where) Arrange(choices []plan.Choice) []plan.Choice {
	inRegion := func(c plan.Choice, p *provider.Place) bool {
		return p != nil && c.Offer.Provider == p.Provider && c.Offer.Region == p.Region
	}
	choices = slices.DeleteFunc(choices, func(c plan.Choice) bool {
		return w.Within != nil && (!inRegion(c, w.Within) || c.Offer.Zone != "" && w.Within.Zone != "" && c.Offer.Zone != w.Within.Zone)
	})
	rank := func(c plan.Choice) int {
		switch {
		case inRegion(c, w.Prefer):
			return -1
		case inRegion(c, w.Avoid):
			return 1
		}
		return 0
	}
	slices.SortStableFunc(choices, func(a, b plan.Choice) int { return rank(a) - rank(b) })
	return choices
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
		Resources: fmt.Sprintf("%dx%s(%s)", c.Request.NumNodes, spot, strings.Join(parts, ", ")),
	}
	for _, node := range c.Nodes {
		p.IPs = append(p.IPs, node.IP)
	}
	return p
}

// Remove implements Infra. It takes the name's lease even if there is no record, which ends a launch that has yet to write one.
func (c Clusters) Remove(ctx context.Context, o Order, events event.Sink) error {
	name, err := c.clusterName(ctx, o)
	if err != nil {
		return err
	}
	m, err := c.manager(ctx, o)
	if _, unreadable := errors.AsType[*RefusedError](err); unreadable && o.Attempt.Placement == nil {
		if own, listErr := c.Store.ClustersManagedBy(ctx, ManagedBy(o.Job, o.Task)); listErr != nil || len(own) > 0 {
			return errors.Join(err, listErr) // a launch was interrupted, and its cluster must not be forgotten
		}
		return nil
	} else if err != nil {
		return err
	}
	defer m.Links.Close()
	return m.Down(ctx, name, cluster.Down{SkipHooks: o.Attempt.Lost}, events)
}

// DropBuckets implements Infra.
func (c Clusters) DropBuckets(ctx context.Context, o Order, uris []string, events event.Sink) {
	t, err := c.Task(ctx, o.Job, o.Task)
	m, managerErr := c.Manager(ctx, o.Job, o.Task)
	if err = cmp.Or(err, managerErr); err != nil {
		events.Warnf("The job's buckets may still be there: %v", err)
		return
	}
	m.DropBuckets(ctx, uris, t, events)
}

// record returns the cluster that an attempt was placed on.
func (c Clusters) record(ctx context.Context, o Order) (*store.Cluster, error) {
	where := o.Attempt.Placement
	found, err := c.Store.Cluster(ctx, where.Cluster)
	if errors.Is(err, store.ErrNotFound) || err == nil && found.ID != where.ClusterID {
		return nil, fmt.Errorf("its cluster %s was taken down", where.Cluster)
	}
	return found, err
}

// FindLoss implements Infra.
func (c Clusters) FindLoss(ctx context.Context, o Order) (*provider.Loss, error) {
	m, err := c.manager(ctx, o)
	if err != nil {
		return nil, err
	}
	defer m.Links.Close()
	found, err := c.record(ctx, o)
	if err != nil {
		return nil, err
	}
	return m.FindJobLoss(ctx, found, o.Heard())
}

// AwaitLoss implements Infra.
func (c Clusters) AwaitLoss(ctx context.Context, o Order) (*provider.Loss, error) {
	m, err := c.manager(ctx, o)
	if err != nil {
		return nil, err
	}
	defer m.Links.Close()
	return m.AwaitLoss(ctx, o.Attempt.Placement.Cluster, o.Attempt.Placement.ClusterID, o.Heard)
}

// Workers implements Infra.
func (c Clusters) Workers(ctx context.Context, pool string) ([]Worker, error) {
	records, err := c.Submissions.Workers(ctx, pool)
	workers := make([]Worker, len(records))
	for i, record := range records {
		place := record.Offer.Place
		workers[i] = Worker{placementOf(record, strings.TrimSuffix(place.Provider+"/"+place.Region, "/")), record}
	}
	return workers, err
}

// Needs implements Infra.
func (c Clusters) Needs(ctx context.Context, o Order) (Fit, error) {
	t, err := c.Task(ctx, o.Job, o.Task)
	if err != nil {
		return nil, err
	}
	wants := ForCluster(&task.Task{NumNodes: t.NumNodes, Resources: t.Resources})
	return func(w Worker) (store.Share, bool) { return shareOf(wants, w.Cluster) }, nil
}

// shareOf is how much of a worker a task takes. One that states no size takes it all.
func shareOf(t *task.Task, worker *store.Cluster) (store.Share, bool) {
	r, err := cluster.Fit(worker, t)
	has := worker.Offer
	if r.MemoryGB.PerCPU {
		r.MemoryGB.Value *= r.CPUs.Value
	}
	switch {
	case err != nil, r.CPUs.Value > has.CPUs, r.MemoryGB.Value > has.MemoryGB:
		return store.Share{}, false
	case r.CPUs.Value+r.MemoryGB.Value+r.Accelerator.Count == 0, worker.Request.NumNodes > 1:
		return store.Share{CPUs: 1, Memory: 1, Devices: 1}, true
	}
	const leastCPUs = 0.5 // what a node's queue counts for any job
	part := func(wanted, all float64) float64 { return min(1, wanted/max(all, rounding)) }
	return store.Share{
		CPUs: part(max(r.CPUs.Value, leastCPUs), has.CPUs), Memory: part(r.MemoryGB.Value, has.MemoryGB), Devices: part(r.Accelerator.Count, has.Accelerator.Count),
	}, true
}

// remaining is how long an attempt may run.
func remaining(o Order, limit time.Duration) time.Duration {
	if o.Deadline.IsZero() {
		return limit
	}
	return max(time.Until(o.Deadline), time.Millisecond)
}
