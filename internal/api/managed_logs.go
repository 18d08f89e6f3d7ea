package api

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
)

// JobLogsRequest picks the log of a managed job: by ID, or the caller's latest, which may have to have a Name.
type JobLogsRequest struct {
	ID   int    `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	// Task is an index or a name. Without it, the tasks' logs follow one another, except while a job group is followed.
	Task string `json:"task,omitempty"`
	// Controller picks what the controller has done about the job, in place of its output.
	Controller bool `json:"controller,omitempty"`
	// Tail is a number of lines; 0 means all. From is where a stream that was cut had started.
	Tail   int            `json:"tail,omitempty"`
	From   *jobs.Position `json:"from,omitempty"`
	Follow bool           `json:"follow,omitempty"`
	// Together takes the place of From in a stream that follows all the tasks of a job group.
	Together []jobs.Position `json:"together,omitempty"`
}

// JobLogs copies a managed job's log to w, across its recoveries, and returns the job as it
// then is. If a task was picked, the status is that task's.
func (s *Service) JobLogs(ctx context.Context, call Call, req JobLogsRequest, w io.Writer, events event.Sink) (ManagedJob, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return ManagedJob{}, err
	}
	job, err := findJob(ctx, state, call, req)
	if err != nil {
		return ManagedJob{}, err
	}
	if job.Schedule != nil && !req.Controller {
		if job, err = latestRun(ctx, state, job, events); err != nil {
			return ManagedJob{}, err
		}
		req.Follow = req.Follow && job.Schedule == nil
	}
	first, last, err := pickTasks(job, req.Task)
	if err != nil {
		return ManagedJob{}, err
	}
	if retention := call.Config.Server.JobLogRetention; !job.Done.IsZero() && retention >= 0 && time.Since(job.Done) > retention {
		events.Warnf("The logs of job %d may be gone, as they are kept for %s.", job.ID, retention)
	}
	req.ID = job.ID
	reader := jobs.Reader{Store: state, Signals: &s.JobSignals}
	switch {
	case req.Controller:
		pin(w, req)
		job, err = reader.CopyEvents(ctx, job.ID, req.Tail, req.Follow, w)
	case req.Together != nil, req.From == nil && req.Follow && job.Group && first < last && job.Done.IsZero():
		job, err = followTogether(ctx, reader, job, req, w, events)
	default:
		job, err = copyInTurn(ctx, reader, job, req, first, last, w, events)
	}
	if err != nil {
		return ManagedJob{}, err
	}
	result := describeJob(call, job)
	if req.Task != "" {
		result.Status = job.Tasks[first].Status
	}
	return result, nil
}

func copyInTurn(
	ctx context.Context, reader jobs.Reader, job *store.ManagedJob, req JobLogsRequest, first, last int, w io.Writer, events event.Sink,
) (*store.ManagedJob, error) {
	if req.From == nil || req.From.Task < first {
		from, err := reader.Tail(ctx, job, first, last, req.Tail)
		if err != nil {
			return nil, err
		}
		req.From = &from
	}
	pin(w, req)
	return reader.Copy(ctx, job.ID, *req.From, last, req.Follow, w, events)
}

func followTogether(
	ctx context.Context, reader jobs.Reader, job *store.ManagedJob, req JobLogsRequest, w io.Writer, events event.Sink,
) (*store.ManagedJob, error) {
	for task := len(req.Together); task < len(job.Tasks); task++ {
		from, err := reader.Tail(ctx, job, task, task, req.Tail)
		if err != nil {
			return nil, err
		}
		req.Together = append(req.Together, from)
	}
	isForeign := func(at jobs.Position) bool { return at.Task < 0 || at.Task >= len(job.Tasks) }
	if len(req.Together) > len(job.Tasks) || slices.ContainsFunc(req.Together, isForeign) {
		return nil, errcode.Errorf(errcode.Invalid, "together must be as a pin of job %d gave it", job.ID)
	}
	return reader.FollowTogether(ctx, job.ID, req.Together, w, events, func(rest []jobs.Position) {
		req.Together = rest
		pin(w, req)
	})
}

// pickTasks returns the first and the last index of the tasks that an index or a name picks. The empty text picks all.
func pickTasks(job *store.ManagedJob, which string) (first, last int, _ error) {
	if which == "" {
		return 0, len(job.Tasks) - 1, nil
	}
	index, err := strconv.Atoi(which)
	if err != nil {
		index = slices.IndexFunc(job.Tasks, func(t store.JobTask) bool { return t.Name == which })
	}
	if index < 0 || index >= len(job.Tasks) {
		return 0, 0, errcode.Errorf(errcode.NoSuchJob, "job %d has no task %s; `aloft jobs queue` lists its tasks", job.ID, which)
	}
	return index, index, nil
}

// latestRun stands in for a schedule, which has no output of its own. It returns the schedule if that has not run.
func latestRun(ctx context.Context, state *store.Store, schedule *store.ManagedJob, events event.Sink) (*store.ManagedJob, error) {
	runs := schedule.Schedule.Runs
	if len(runs) == 0 {
		events.Notef("Job %d is a schedule that has not run yet.", schedule.ID)
		return schedule, nil
	}
	events.Notef("Job %d is a schedule, and its latest run is job %d.", schedule.ID, runs[len(runs)-1])
	return state.Job(ctx, runs[len(runs)-1])
}

// usableJob returns a job, if the caller may act on it.
func usableJob(ctx context.Context, state *store.Store, call Call, id int) (*store.ManagedJob, error) {
	job, err := state.Job(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, noSuchJob(id)
	} else if err != nil {
		return nil, err
	}
	return job, call.MayUseJob(job)
}

func findJob(ctx context.Context, state *store.Store, call Call, req JobLogsRequest) (*store.ManagedJob, error) {
	if req.ID != 0 {
		return usableJob(ctx, state, call, req.ID)
	}
	latest, err := state.Jobs(ctx, store.JobFilter{OwnerID: call.Caller.ID, Name: req.Name, Limit: 1})
	switch {
	case err != nil:
		return nil, err
	case len(latest) == 0 && req.Name != "":
		return nil, errcode.Errorf(errcode.NoSuchJob, "you have no managed job named %q; `aloft jobs queue` lists yours", req.Name)
	case len(latest) == 0:
		return nil, errNoJobs()
	}
	return latest[0], call.MayUseJob(latest[0])
}
