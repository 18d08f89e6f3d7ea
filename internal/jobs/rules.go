package jobs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// NewTask returns the record of a task that has just been submitted. The group may be nil.
func NewTask(t *task.Task, yaml string, group *task.Group) store.JobTask {
	rules := store.JobRules{
		MaxDuration: t.MaxDuration, Preemptible: t.Preemptible, Callback: t.EventCallback != "", ResultRules: resultRules(t),
		BurstAfter: t.BurstAfter, DeadlineRules: deadlineRules(t),
	}
	if r := t.JobRecovery; r != nil {
		rules.SameRegion, rules.MaxRestarts, rules.FreeCodes = r.Strategy == "FAILOVER", r.MaxRestartsOnErrors, r.RecoverOnExitCodes
		rules.HangTimeout = r.HangTimeout
	}
	if group != nil && len(group.PrimaryTasks) > 0 && !slices.Contains(group.PrimaryTasks, t.Name) {
		linger, own := group.TerminationDelay[t.Name]
		if !own {
			linger = group.TerminationDelay["default"]
		}
		rules.Auxiliary, rules.Linger = true, linger
	}
	return store.JobTask{Name: t.Name, Requested: describeRequest(t), YAML: yaml, Rules: rules, Status: store.JobPending}
}

// NewSchedule returns the record of a task's schedule, or nil if it has none.
func NewSchedule(t *task.Task) *store.JobSchedule {
	s := t.Schedule
	if s == nil {
		return nil
	}
	return &store.JobSchedule{Cron: s.Cron, TimeZone: cmp.Or(s.TimeZone, "UTC"), SkipMissed: s.SkipMissed, Overlap: s.Overlap}
}

func describeRequest(t *task.Task) string {
	var candidates []string
	for _, r := range t.Resources {
		text := "CPU:1+"
		switch {
		case r.Accelerator.Count > 0:
			text = r.Accelerator.String()
		case r.AcceleratorByMemory.Count > 0:
			text = r.AcceleratorByMemory.String()
		case r.CPUs.Value > 0:
			text = "CPU:" + r.CPUs.String()
		}
		text = "[" + text + "]"
		if r.Spot() {
			text += "[Spot]"
		}
		if !slices.Contains(candidates, text) {
			candidates = append(candidates, text)
		}
	}
	return fmt.Sprintf("%dx%s", t.NumNodes, strings.Join(candidates, "|"))
}

// WithoutControllerFields returns a task less what the controller sees to, which no cluster must be asked for.
func WithoutControllerFields(t *task.Task) *task.Task {
	bare := *t
	bare.EventCallback, bare.Autostop, bare.Resources = "", nil, slices.Clone(t.Resources)
	bare.Schedule, bare.Preemptible, bare.BurstAfter = nil, false, nil
	bare.Artifacts, bare.KeepFailed, bare.Notify = nil, 0, nil
	bare.Deadline, bare.Duration, bare.Budget = nil, 0, 0
	if t.Deadline != nil {
		bare.Resources = t.OnBothMarkets()
	}
	for i := range bare.Resources {
		bare.Resources[i].Priority = 0
	}
	return &bare
}

// withVariables returns a task with the variables that tell it about its job.
func withVariables(t *task.Task, o AttemptSpec) *task.Task {
	job, ids := o.Job, make([]string, len(o.Job.Tasks))
	for i := range ids {
		name, at := job.Name, job.Submitted.UTC()
		if len(ids) > 1 {
			name += "_" + job.Tasks[i].Name
		}
		ids[i] = fmt.Sprintf("sky-managed-%s-%06d_%s_%d-%d", at.Format("2006-01-02-15-04-05"), at.Nanosecond()/1000, name, job.ID, i)
	}
	told := *t
	told.Envs = map[string]string{}
	maps.Copy(told.Envs, t.Envs)
	maps.Copy(told.Envs, map[string]string{
		"SKYPILOT_TASK_ID": cmp.Or(t.Envs["SKYPILOT_TASK_ID"], ids[o.Task]), "SKYPILOT_TASK_IDS": strings.Join(ids, "\n"),
		"SKYPILOT_MANAGED_JOB_ID": strconv.Itoa(job.ID), "SKYPILOT_JOB_RANK": strconv.Itoa(job.Rank),
		"SKYPILOT_NUM_JOBS": strconv.Itoa(job.NumJobs),
		"ALOFT_JOB_ATTEMPT": strconv.Itoa(o.Attempt.Number),
	})
	if !job.ScheduledFor.IsZero() {
		told.Envs["ALOFT_SCHEDULED_TIME"] = job.ScheduledFor.Format(time.RFC3339)
	}
	if job.Group {
		told.Envs["SKYPILOT_JOBGROUP_NAME"] = job.Name
	}
	return &told
}
