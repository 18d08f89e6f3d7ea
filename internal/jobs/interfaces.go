// Package jobs keeps managed jobs running until they end: through the loss of
// their machines, and through the death of the controller itself.
//
// The controller is crash-only. It writes each step to the job's record before
// it acts, and whoever takes the job next carries on from there.
package jobs

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// Records is the part of the store that the controller uses.
type Records interface {
	HoldRecords
	SightingRecords
	OpenJobs(ctx context.Context, serverOwner string) ([]store.OpenJob, error)
	ClaimJob(ctx context.Context, id int) (*store.ManagedJob, error)
	SaveJob(ctx context.Context, j *store.ManagedJob, epoch int) error
	CheckJob(ctx context.Context, id, epoch int) error

	AppendLog(ctx context.Context, id store.LogID, chunk store.Chunk) error
	LogSize(ctx context.Context, id store.LogID) (int64, error)
	TrimLog(ctx context.Context, id store.LogID, offset int64) error
	AddJobEvent(ctx context.Context, job int, text string) error

	Clusters(ctx context.Context) ([]*store.Cluster, error)
	RecentUsages(ctx context.Context, since time.Time) ([]store.Usage, error)
	BadNodes(ctx context.Context) (store.BadNodes, error)
	ClearBadNode(ctx context.Context, report store.BadNode) error
	SaveJobLine(ctx context.Context, serverOwner string, line store.JobLine) error
}

// Infra is the machines that jobs run on. Every call can be repeated.
type Infra interface {
	// TakeUp removes what an interrupted launch has left. It keeps, and returns, the clusters that are in providers' queues.
	TakeUp(ctx context.Context, o AttemptSpec, events event.Sink) ([]Leftover, error)
	// Ways lists the ways in which a task could get machines, best first. There is at least one.
	Ways(ctx context.Context, o AttemptSpec, where PlaceRules) ([]Way, *Admitted, error)
	// Provision makes a cluster with the task's files on it, and starts nothing.
	Provision(ctx context.Context, o AttemptSpec, where PlaceRules, events event.Sink) (Provisioned, error)
	// Remove takes down whatever Provision has made for the task, and succeeds only once it is gone.
	Remove(ctx context.Context, o AttemptSpec, events event.Sink) error

	// Workers lists a pool's workers that are ready.
	Workers(ctx context.Context, pool string) ([]Worker, error)
	// IsReady reports whether the worker with that cluster still is.
	IsReady(ctx context.Context, pool, cluster string) (bool, error)
	// Needs returns how to tell whether a task can run on a worker, and how much of it that takes.
	Needs(ctx context.Context, o AttemptSpec) (Fit, error)

	// Dial connects to the head of the attempt's cluster, and never to one that has taken its name.
	Dial(ctx context.Context, o AttemptSpec) (Head, error)
	// FindLoss asks the provider once, and counts a node that is shutting down. It returns nil if all are well.
	FindLoss(ctx context.Context, o AttemptSpec) (*provider.Loss, error)
	// AwaitLoss returns once the provider says that a node is gone or lost.
	AwaitLoss(ctx context.Context, o AttemptSpec) (*provider.Loss, error)
	// MarkBadNode keeps later attempts off the machine of a faulty GPU. It returns its name, or "" if none could come there again.
	MarkBadNode(ctx context.Context, o AttemptSpec, found wire.Finding) (string, error)

	// Notify runs the task's event_callback.
	Notify(ctx context.Context, o AttemptSpec, status store.JobStatus) error
	// DropBuckets deletes the job's buckets that are not persistent.
	DropBuckets(ctx context.Context, o AttemptSpec, uris []string, events event.Sink)
	// Forget lets go of a submission's files, secrets and token, if all its jobs are done.
	Forget(ctx context.Context, submission string) error
}

// Head is a connection to the agent that runs an attempt.
type Head interface {
	// Submit puts the attempt on the queue unless it is there, and returns its ID. It may fail with wire.Superseded.
	Submit(ctx context.Context) (int, error)
	// ReadLog copies the job's log to w, and returns the job as it then is.
	ReadLog(ctx context.Context, req wire.ReadLogRequest, w io.Writer) (wire.Job, error)
	// ReadProgress returns what the job has reported.
	ReadProgress(ctx context.Context, req wire.ProgressRequest) (wire.Progress, error)
	// Revoke ends the attempt, or keeps it from starting.
	Revoke(ctx context.Context) error
	// Hold keeps the cluster's idle timer from running until ctx ends or the connection does. It calls held once that is so.
	Hold(ctx context.Context, held func()) error
	// WatchPrimaries has an auxiliary task stop by itself, once those addresses are gone and nothing holds it.
	WatchPrimaries(ctx context.Context, ips []string) error
	// SetHosts makes names resolve on the cluster, or says why they do not.
	SetHosts(ctx context.Context, hosts []wire.Host) (shortfall string, err error)
	// Heard is the time up to which the connection was known to work.
	Heard() time.Time
	Close()
}

// AttemptSpec names an attempt at a task.
type AttemptSpec struct {
	// Job is for reading what is fixed at submission. Its tasks' states change meanwhile.
	Job     *store.ManagedJob
	Task    int
	Attempt store.JobAttempt
	// Deadline is when the task's max_duration is up, if it has one and has started.
	Deadline time.Time
	// FundedUntil is when the attempt's machines will have used up the task's budget, if they ever will.
	FundedUntil time.Time
	// Heard says when this controller last had word from the attempt's head, if it has had any.
	Heard func() time.Time
	// Fence fails once another controller has taken the job.
	Fence func(context.Context) error
	// Cluster, if set, is the one cluster of the task's that a call is about. Spare are those that it must leave alone.
	Cluster string
	Spare   []string
	// KeepsPlace means that the cluster waits in its provider's queue with no timeout.
	KeepsPlace bool
	// Named is called with the name of the attempt's cluster, before that is created.
	Named func(cluster string)
	// Queued is called when the attempt's cluster starts to wait in its provider's queue.
	Queued func()
	// TakeAdmitted returns what the step before has admitted for the attempt, once, and after that nil.
	TakeAdmitted func() *Admitted
}

// ID is how an agent knows the attempt.
func (o AttemptSpec) ID() wire.Attempt {
	return wire.Attempt{Series: fmt.Sprintf("%s/%d/%d", o.Job.Submission, o.Job.ID, o.Task), Epoch: o.Attempt.Epoch}
}

// Provisioned is a cluster that is ready for its task.
type Provisioned struct {
	store.Placement
	Buckets []string
	// Warning is what it has to do without.
	Warning  string
	Admitted *Admitted
}

// Worker is a ready cluster of a pool.
type Worker struct {
	store.Placement
	Cluster *store.Cluster
}

// Fit says whether a task can run on a worker, and how much of it that takes.
type Fit func(Worker) (store.WorkerFraction, bool)

// NoCapacityError is a launch that may work later as it is, however often it has failed.
type NoCapacityError struct{ Err error }

func (e *NoCapacityError) Error() string { return e.Err.Error() }
func (e *NoCapacityError) Unwrap() error { return e.Err }

// RefusedError is a task that cannot start as it is.
type RefusedError struct {
	// Status is the one that it ends in.
	Status store.JobStatus
	Err    error
}

func (e *RefusedError) Error() string { return e.Err.Error() }
func (e *RefusedError) Unwrap() error { return e.Err }

func refused(err error) error { return &RefusedError{store.JobFailedPrechecks, err} }
