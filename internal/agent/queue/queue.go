// Package queue is the head's job queue: strictly first in, first out, with
// accounting of CPUs and accelerators. Its state is on disk, so a new agent
// carries on with the jobs of the old one.
package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/agent/joblog"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

// MaxUnfinished bounds the jobs that are waiting or running.
const MaxUnfinished = 10_000

// Runner runs scripts on one node.
type Runner interface {
	// Reach waits until the node answers.
	Reach(ctx context.Context) error
	// Prepare does all that may fail before Start.
	Prepare(ctx context.Context, spec wire.ProcSpec) error
	Start(ctx context.Context, spec wire.ProcSpec) (pid int, err error)
	Follow(ctx context.Context, req wire.FollowProcRequest, w io.Writer) (wire.Exit, error)
	Stop(ctx context.Context, req wire.StopProcRequest) error
	// StopSSHProcs ends what a step started on the node over ssh, and waits for that.
	StopSSHProcs(ctx context.Context, req wire.StopProcRequest) error
	Examine(ctx context.Context, req wire.ExamineRequest) (wire.RankReport, error)
}

// Queue is the jobs of one cluster.
type Queue struct {
	dir    string
	home   string
	runner func(node int) Runner

	mu     sync.Mutex
	config wire.ClusterConfig
	jobs   []*job // by ascending ID
	active []*job // those not yet released
	closed error
	// epochs holds the lowest epoch that each series of attempts may still start.
	epochs  map[string]int
	revoked []wire.Attempt
	// revokedUnsaved means that the disk lacks some of revoked.
	revokedUnsaved bool
	changed        wake.Signal
	// spawn starts a job's driver, under the context that Open was given.
	spawn func(*job)
}

// Open loads the queue kept in dir and resumes its jobs. They are driven until ctx ends.
func Open(ctx context.Context, dir, home string, config wire.ClusterConfig, runner func(node int) Runner) (*Queue, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the queue's folder: %w", err)
	}
	q := &Queue{dir: dir, home: home, runner: runner, config: config}
	q.spawn = func(j *job) {
		j.cancelled, j.cancel = context.WithCancel(context.Background())
		if j.Status == wire.Cancelled {
			j.cancel()
		}
		go q.drive(ctx, j)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("listing the queue: %w", err)
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		j, err := atomicfile.ReadJSON[*job](filepath.Join(dir, entry.Name()))
		if err != nil || j == nil {
			slog.Error("skipping a damaged job record", "file", entry.Name(), "error", err)
			continue
		}
		q.jobs = append(q.jobs, j)
	}
	slices.SortFunc(q.jobs, func(a, b *job) int { return cmp.Compare(a.ID, b.ID) })
	q.loadEpochs()

	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range q.jobs {
		if !j.Released {
			q.active = append(q.active, j)
		}
	}
	for _, j := range slices.Clone(q.active) {
		if j.Slots != nil || j.Status.Ended() {
			q.launchLocked(j)
		}
	}
	q.scheduleLocked()
	return q, nil
}

// SetClusterConfig tells the queue about the cluster's nodes.
func (q *Queue) SetClusterConfig(config wire.ClusterConfig) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.config = config
	q.scheduleLocked()
}

// Submit adds a job to the end of the queue.
func (q *Queue) Submit(_ context.Context, spec wire.JobSpec) (wire.Job, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.IndexFunc(q.jobs, func(j *job) bool { return j.Spec.Token == spec.Token }); i >= 0 && spec.Token != "" {
		return q.jobs[i].Job, nil
	}
	switch {
	case spec.Attempt.Epoch < q.epochs[spec.Attempt.Series]:
		return wire.Job{}, wire.Errorf(wire.Superseded, "the attempt has been cancelled or replaced")
	case q.closed != nil:
		return wire.Job{}, q.closed
	case len(q.active) >= MaxUnfinished:
		return wire.Job{}, fmt.Errorf("the queue holds %d unfinished jobs, which is its limit; cancel some or wait", MaxUnfinished)
	case allocate(q.config.Nodes, nil, spec.NumNodes, spec.Devices) == nil:
		return wire.Job{}, fmt.Errorf("the cluster does not have %d node(s) with %v accelerator(s) each", spec.NumNodes, spec.Devices)
	}

	id := q.lastIDLocked() + 1
	logDir, err := claimLogDir(q.home, id, spec.Name)
	if err != nil {
		return wire.Job{}, err
	}
	j := &job{Spec: spec, Job: wire.Job{
		ID: id, Name: spec.Name, User: spec.User, UserID: spec.UserID, Status: wire.Pending, Submitted: time.Now(),
		Resources: spec.Resources, GitCommit: spec.GitCommit, LogDir: logDir, NumNodes: spec.NumNodes, Devices: spec.Devices,
	}}
	if spec.FundedFor > 0 {
		j.FundedUntil = j.Submitted.Add(spec.FundedFor)
	}
	// A waiting job keeps no file open, but its log has a first line.
	log, err := q.openLog(j)
	if err != nil {
		return wire.Job{}, err
	}
	log.Close()
	if err := atomicfile.WriteJSON(q.file(j, ".json"), j); err != nil {
		return wire.Job{}, fmt.Errorf("saving the job: %w", err)
	}
	q.supersedeLocked(spec.Attempt)
	q.jobs, q.active = append(q.jobs, j), append(q.active, j)
	q.scheduleLocked()
	q.changed.Broadcast()
	return j.Job, nil
}

// scheduleLocked starts waiting jobs in order, up to the first that does not fit.
func (q *Queue) scheduleLocked() {
	var inUse []slot
	for _, j := range q.active {
		inUse = append(inUse, j.Slots...)
	}
	for _, j := range slices.Clone(q.active) {
		if j.Slots != nil || j.Status.Ended() || q.closed != nil {
			continue
		}
		if q.followsLocked(j) {
			return
		}
		devices := j.Spec.Devices
		if j.Spec.Run == "" {
			devices = 0
		}
		if j.Slots = allocate(q.config.Nodes, inUse, j.Spec.NumNodes, devices); j.Slots == nil {
			return
		}
		inUse = append(inUse, j.Slots...)
		j.Started = time.Now()
		q.launchLocked(j)
	}
}

// launchLocked hands a job to its driver, which releases it in the end.
func (q *Queue) launchLocked(j *job) {
	var err error
	if j.log, err = q.openLog(j); err != nil {
		q.releaseLocked(j, outcome{status: wire.FailedDriver, reason: err.Error()})
		return
	}
	q.spawn(j)
}

func (q *Queue) openLog(j *job) (*joblog.Log, error) {
	log, err := joblog.Open(q.logFile(j), q.file(j, ".cursors"))
	if err != nil {
		return nil, err
	}
	log.Once(sourceWaiting, fmt.Sprintf("Waiting for task resources on %s.", plural(j.Spec.NumNodes, "node")))
	return log, nil
}

// releaseLocked ends a job that has no processes, and forgets its secrets.
func (q *Queue) releaseLocked(j *job, result outcome) {
	if !j.Status.Ended() {
		j.Status, j.Reason, j.Disrupted, j.Ended = result.status, result.reason, result.disrupted, time.Now()
		j.Codes, j.Overdue, j.Finding = result.codes, result.overdue, result.finding
	}
	if j.log != nil {
		closing := fmt.Sprintf("Job finished (status: %s).", j.Status)
		if j.Disrupted && j.Spec.Attempt.Series != "" { // its controller recovers it
			closing = "A node was lost: " + j.Reason
		} else if j.Reason != "" {
			id := cmp.Or(j.Spec.Env["SKYPILOT_MANAGED_JOB_ID"], strconv.Itoa(j.ID)) // the one that its user knows
			closing = fmt.Sprintf("ERROR: Job %s failed: %s\n%s", id, j.Reason, closing)
		}
		j.log.Once(sourceFinished, closing)
		j.log.Close()
	}
	j.StalledSince = time.Time{}
	j.Released, j.Slots, j.PIDs, j.log, j.Spec = true, nil, nil, nil, wire.JobSpec{Token: j.Spec.Token, Attempt: j.Spec.Attempt}
	q.saveLocked(j)
	_ = os.Remove(q.file(j, ".cursors"))
	q.active = slices.DeleteFunc(q.active, func(other *job) bool { return other == j })
}

// saveLocked writes a job's record. If the disk is full the job goes on from memory.
func (q *Queue) saveLocked(j *job) {
	if err := atomicfile.WriteJSON(q.file(j, ".json"), j); err != nil {
		slog.Error("saving a job", "job", j.ID, "error", err)
	}
	q.changed.Broadcast()
}

// List returns every job, newest first.
func (q *Queue) List(context.Context, wire.None) ([]wire.Job, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	jobs := make([]wire.Job, 0, len(q.jobs))
	for _, j := range slices.Backward(q.jobs) {
		jobs = append(jobs, j.Job)
	}
	return jobs, nil
}

// await waits until done, which is called with the lock held, or until ctx ends.
func (q *Queue) await(ctx context.Context, done func() bool) {
	for {
		q.mu.Lock()
		changed, ok := q.changed.Next(), done()
		q.mu.Unlock()
		if ok {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// Activity reports whether any job is unfinished, when the last one ended, and
// a channel that is closed when that may have changed.
func (q *Queue) Activity() (busy bool, last time.Time, changed <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range q.jobs {
		if j.Ended.After(last) {
			last = j.Ended
		}
	}
	return len(q.active) > 0, last, q.changed.Next()
}

// Close makes the queue refuse new jobs with the given reason, and start no
// more. If onlyIfIdle is set it does nothing, and reports false, while a job is unfinished.
func (q *Queue) Close(reason error, onlyIfIdle bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if onlyIfIdle && len(q.active) > 0 {
		return false
	}
	q.closed = reason
	return true
}

// AwaitIdle waits until no job holds resources.
func (q *Queue) AwaitIdle(ctx context.Context) {
	q.await(ctx, func() bool { return !slices.ContainsFunc(q.active, func(j *job) bool { return j.Slots != nil }) })
}

// LastID is the highest job ID that this cluster has used.
func (q *Queue) LastID() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.lastIDLocked()
}

func (q *Queue) lastIDLocked() int {
	if len(q.jobs) == 0 {
		return q.config.LastJobID
	}
	return max(q.config.LastJobID, q.jobs[len(q.jobs)-1].ID)
}

var errNoJobs = errors.New("no job has been submitted to this cluster")

// findLocked returns the job with an ID, or the latest for 0.
func (q *Queue) findLocked(id int) (*job, error) {
	if id == 0 {
		if id = q.lastIDLocked(); id == 0 {
			return nil, wire.Errorf(wire.NoSuchJob, "%v", errNoJobs)
		}
	}
	if i, ok := slices.BinarySearchFunc(q.jobs, id, func(j *job, id int) int { return cmp.Compare(j.ID, id) }); ok {
		return q.jobs[i], nil
	}
	if id > 0 && id <= q.lastIDLocked() {
		return nil, wire.Errorf(wire.NoSuchJob, "job %d and its log are gone: they were on a head node that has since been replaced", id)
	}
	return nil, wire.Errorf(wire.NoSuchJob, "there is no job %d", id)
}

func (q *Queue) file(j *job, extension string) string {
	return filepath.Join(q.dir, strconv.Itoa(j.ID)+extension)
}

func (q *Queue) logFile(j *job) string {
	return filepath.Join(q.home, j.logDir(), "run.log")
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
