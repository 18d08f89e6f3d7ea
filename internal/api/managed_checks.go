package api

import (
	"context"
	"strings"

	"github.com/aloft-run/aloft/internal/admission"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

func (s *Service) checkJob(ctx context.Context, state *store.Store, call Call, req *LaunchJobRequest) error {
	switch {
	case len(req.Tasks) < 1 || len(req.Tasks) > maxJobTasks:
		return errcode.Errorf(errcode.Invalid, "a job needs from 1 to %d tasks", maxJobTasks)
	case req.NumJobs < 0 || req.NumJobs > MaxNumJobs:
		return errcode.Errorf(errcode.Invalid, "--num-jobs takes a number from 1 to %d", MaxNumJobs)
	case req.NumJobs > 1 && len(req.Sweep) > 0:
		return errcode.Errorf(errcode.Invalid, "--num-jobs cannot go with --sweep; to repeat each job, add a variable such as --sweep TRIAL=1,2")
	case req.MaxParallel < 0:
		return errcode.Errorf(errcode.Invalid, "--max-parallel takes a number from 1")
	case req.Pool != "" && (len(req.Tasks) > 1 || req.Group != nil):
		return errcode.Errorf(errcode.Invalid, "a pool runs single tasks, and not pipelines or job groups; leave out --pool")
	}
	if req.Name != "" {
		if err := cluster.CheckName(req.Name); err != nil {
			return errcode.Errorf(errcode.Invalid, "%s", strings.Replace(err.Error(), "a cluster", "a job", 1))
		}
	}
	if req.Pool != "" {
		if err := s.checkPool(ctx, state, call, req.Pool); err != nil {
			return err
		}
	}
	if err := s.completeSweep(req); err != nil {
		return err
	}
	return checkOpenJobs(ctx, state, call.Caller.ID, req.Size())
}

func checkOpenJobs(ctx context.Context, state *store.Store, ownerID string, adding int) error {
	open, err := state.CountJobs(ctx, store.JobFilter{OwnerID: ownerID, Open: true})
	if err == nil && open+adding > maxOpenJobs {
		err = errcode.Errorf(errcode.Invalid, "you have %d unfinished jobs, and the limit is %d; cancel some, or wait", open, maxOpenJobs)
	}
	return err
}

func errConfigInSource() error {
	return errcode.Errorf(errcode.Invalid, "send the task's config section under config.overrides, beside the request")
}

// admitJobTask completes one task of a request, and returns it as the admin policy would have it now.
func (s *Service) admitJobTask(
	ctx context.Context, call Call, req LaunchJobRequest, entry *JobTaskRequest, index int, files Files, events event.Sink,
) (_ LaunchRequest, err error) {
	if entry.Task == nil {
		if entry.Task, entry.YAML, err = admission.ParseOne(s.Providers(), "source", string(entry.Source)); err != nil {
			return LaunchRequest{}, err
		} else if entry.Task.Config.YAML != "" && len(req.Tasks) == 1 {
			return LaunchRequest{}, errConfigInSource()
		}
	}
	entry.Task.Name = req.taskName(entry.Task, index)
	t := entry.Task
	if req.Pool != "" {
		if t.Setup != "" || len(t.FileMounts)+len(t.Volumes) > 0 {
			events.Warnf("A job on a pool skips its own setup, file_mounts and volumes; those of the pool apply.")
		}
		t.Setup, t.FileMounts, t.Volumes = "", nil, nil
	}
	if call, err = jobs.WithTaskConfig(ctx, s.Accounts, call, entry.Task, len(req.Tasks)); err != nil {
		return LaunchRequest{}, err
	}
	admitted := entry.launchRequest()
	m, err := s.admit(ctx, call, &admitted, files, admission.Action{Name: "jobs.launch"})
	if err != nil {
		return admitted, err
	}
	if err := req.Sweep.CheckTask(admitted.Task); err != nil {
		return admitted, errcode.Errorf(errcode.Invalid, "%v", err)
	}
	if err := s.admitResults(ctx, call, req.Pool, entry.Task, admitted.Task); err != nil {
		return admitted, err
	}
	if err := admitDeadline(ctx, m, req, entry.Task, admitted.launch(files)); err != nil {
		return admitted, err
	}
	return admitted, s.checkJobTask(req, admitted.Task, index)
}

// checkJobTask refuses what a managed job cannot honour in one of its tasks.
func (s *Service) checkJobTask(req LaunchJobRequest, t *task.Task, index int) (err error) {
	switch {
	case t.Schedule != nil && index > 0:
		err = errcode.Errorf(errcode.Invalid, "a schedule repeats all the tasks of a job; give it to the first, and not to %s", t.Name)
	case t.Preemptible && req.Pool != "":
		err = errcode.Errorf(errcode.Invalid, "cannot honour preemptible on a pool, whose workers keep their GPUs anyway; remove it")
	case t.BurstAfter != nil && req.Pool != "":
		err = errcode.Errorf(errcode.Invalid, "cannot honour burst_after on a pool, whose jobs run only on its workers; remove it")
	case t.Autostop.WaitsForGPU():
		err = errcode.Errorf(errcode.Invalid,
			"cannot honour `wait_for: gpu` in a managed job, whose machines go when it ends; job_recovery.hang_timeout restarts one that hangs")
	case !t.HasJob():
		err = errcode.Errorf(errcode.Invalid, "the task %s has nothing to run; give it a run section", t.Name)
	case t.Service != nil || t.Pool != nil:
		err = errcode.Errorf(errcode.Invalid,
			"the task %s has a service or pool section; remove it, or use `aloft serve up` or `aloft jobs pool apply`", t.Name)
	case t.EventCallback != "" && s.Accounts.IsTeam():
		err = errcode.Errorf(errcode.Invalid, "%v", jobs.ErrCallbackOnTeam)
	case t.APIServerAccess != nil && *t.APIServerAccess && !s.Accounts.IsTeam():
		err = errcode.Errorf(errcode.Invalid,
			"only a team's server can honour api_server_access, as a job could not reach this one; remove it, or run `aloft api login`")
	}
	return err
}
