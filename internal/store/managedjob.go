package store

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

// JobStatus is the state of a managed job, or of one of its tasks.
type JobStatus string

// The states, which are SkyPilot's.
const (
	JobPending         JobStatus = "PENDING"
	JobStarting        JobStatus = "STARTING"
	JobRunning         JobStatus = "RUNNING"
	JobRecovering      JobStatus = "RECOVERING"
	JobCancelling      JobStatus = "CANCELLING"
	JobCancelled       JobStatus = "CANCELLED"
	JobSucceeded       JobStatus = "SUCCEEDED"
	JobFailed          JobStatus = "FAILED"
	JobFailedSetup     JobStatus = "FAILED_SETUP"
	JobFailedPrechecks JobStatus = "FAILED_PRECHECKS"
	// JobFailedController means that the controller cannot read what was submitted.
	JobFailedController JobStatus = "FAILED_CONTROLLER"
)

// Ended reports whether the state is final.
func (s JobStatus) Ended() bool { return s == JobSucceeded || s == JobCancelled || s.Failed() }

// Failed reports whether the state is any kind of failure.
func (s JobStatus) Failed() bool { return strings.HasPrefix(string(s), string(JobFailed)) }

// ManagedJob is the record of a managed job. It holds no secret.
type ManagedJob struct {
	ID   int    `json:"id"`
	Name string `json:"name"`
	// Submission names the `jobs launch` that made the job. That launch made NumJobs jobs, and Rank counts them from 0.
	Submission string    `json:"submission"`
	Rank       int       `json:"rank"`
	NumJobs    int       `json:"num_jobs"`
	Submitted  time.Time `json:"submitted"`
	GitCommit  string    `json:"git_commit,omitempty"`
	// Variant is the same for the jobs of a submission whose tasks differ only in their variables.
	Variant int `json:"variant,omitempty"`
	// MaxParallel bounds the jobs of the submission that have machines at once. It is 0 for no bound.
	MaxParallel int `json:"max_parallel,omitempty"`
	// Values is the job's point in a sweep, for display. Values that look like credentials are masked.
	Values []JobValue `json:"values,omitempty"`

	// Held means that the job waits for other jobs or for a time, and wants no machines. A schedule is always held.
	Held bool `json:"held,omitempty"`
	// After is the jobs that must succeed before this one starts.
	After IDRanges `json:"after,omitempty"`
	// Schedule makes the job a schedule, which runs nothing itself and adds a copy of itself at each of its times.
	Schedule *JobSchedule `json:"schedule,omitempty"`
	// ScheduledBy is the schedule that added the job, for the time ScheduledFor.
	ScheduledBy  int       `json:"scheduled_by,omitempty"`
	ScheduledFor time.Time `json:"scheduled_for,omitzero"`
	// RetryOf is the job that this one runs again, and RetriedBy the job that runs this one again.
	RetryOf   int `json:"retry_of,omitempty"`
	RetriedBy int `json:"retried_by,omitempty"`

	// ServerOwner is the user whose own server runs the job. It is empty for a job of a team's servers.
	ServerOwner string `json:"realm,omitempty"`
	OwnerID     string `json:"owner_id"`
	OwnerName   string `json:"owner_name"`
	Workspace   string `json:"workspace"`
	Pool        string `json:"pool,omitempty"`
	Priority    int    `json:"priority"`
	// Limits is set if the job was submitted to a user's own server with other limits than that server's.
	Limits *Limits `json:"limits,omitempty"`

	// Group means that the tasks run side by side, and not in turn.
	Group bool      `json:"group,omitempty"`
	Tasks []JobTask `json:"tasks"`
	// GroupReady is set before the first script of a group is submitted.
	GroupReady bool `json:"group_ready,omitempty"`

	// Epoch rises when a controller takes the job, and with each attempt. Writing the record takes the current epoch.
	Epoch int `json:"epoch"`
	// Cancel is set once someone has asked to cancel the job.
	Cancel *Cancellation `json:"cancel,omitempty"`
	// Done is when the job's last machine and its files were released.
	Done time.Time `json:"done,omitzero"`
}

// JobValue is the value that one variable of a sweep has in a job.
type JobValue struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// JobSchedule is when a job repeats, and how far it has got.
type JobSchedule struct {
	Cron     string `json:"cron"`
	TimeZone string `json:"time_zone"`
	// SkipMissed drops a time that passed while no controller ran. Overlap starts a run though earlier runs have not ended.
	SkipMissed bool `json:"skip_missed,omitempty"`
	Overlap    bool `json:"overlap,omitempty"`
	// Next is the first time that has been neither run nor skipped.
	Next time.Time `json:"next"`
	// Runs is the latest run, preceded by those that had not ended when it was added.
	Runs []int `json:"runs,omitempty"`
}

// Limits is the most that a job's owner may have at once. Nil is no limit.
type Limits struct {
	HourlyCost *float64 `json:"hourly_cost,omitempty"`
	GPUs       *float64 `json:"gpus,omitempty"`
	Clusters   *float64 `json:"clusters,omitempty"`
}

// Cancellation says how to end a job.
type Cancellation struct {
	// Graceful waits for its processes to end, for at most Timeout if that is set.
	Graceful bool          `json:"graceful,omitempty"`
	Timeout  time.Duration `json:"timeout,omitempty"`
}

// JobTask is one task of a managed job. Again must copy each field that is fixed at submission.
type JobTask struct {
	Name string `json:"name"`
	// Requested describes its resources, and YAML is the task with secrets masked.
	Requested string   `json:"requested"`
	YAML      string   `json:"yaml,omitempty"`
	Rules     JobRules `json:"rules"`

	Status JobStatus `json:"status"`
	// Details says what it waits for, or why it failed. Warning is what it has to do without.
	Details string    `json:"details,omitempty"`
	Warning string    `json:"warning,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	// Reserved is since when the queue has kept machines for it, if it does.
	Reserved time.Time `json:"reserved,omitzero"`
	// Its max_duration stands still from a preemption, at PausedAt, until it runs again. Paused sums up the earlier such times.
	PausedAt time.Time     `json:"paused_at,omitzero"`
	Paused   time.Duration `json:"paused,omitempty"`
	// Recoveries counts every attempt after the first, and Restarts those that an error used up.
	Recoveries int `json:"recoveries"`
	Restarts   int `json:"restarts"`

	// Attempts are the latest, oldest first. EarlierTime and EarlierCost sum up those before.
	Attempts    []JobAttempt  `json:"attempts,omitempty"`
	EarlierTime time.Duration `json:"earlier_time,omitempty"`
	EarlierCost float64       `json:"earlier_cost,omitempty"`
	// Usage is over all the attempts whose nodes reported it.
	Usage *wire.Usage `json:"usage,omitempty"`
	// Buckets are the URIs of the buckets that the task's clusters were given.
	Buckets []string `json:"buckets,omitempty"`

	Course    JobCourse    `json:"course,omitzero"`
	Artifacts JobArtifacts `json:"artifacts,omitzero"`
	Outbox    JobOutbox    `json:"outbox,omitzero"`
}

// JobRules is all that the controller needs to know of a task.
type JobRules struct {
	// SameRegion tries the region of a lost attempt first, and not last.
	SameRegion  bool          `json:"same_region,omitempty"`
	MaxRestarts int           `json:"max_restarts,omitempty"`
	FreeCodes   []int         `json:"free_codes,omitempty"`
	MaxDuration time.Duration `json:"max_duration,omitempty"`
	HangTimeout time.Duration `json:"hang_timeout,omitempty"`
	Callback    bool          `json:"callback,omitempty"`
	Preemptible bool          `json:"preemptible,omitempty"`
	// BurstAfter, if set, is how long each attempt waits before it may go to a paid cloud.
	BurstAfter *time.Duration `json:"burst_after,omitempty"`
	// An Auxiliary task of a group is ended Linger after the others have succeeded.
	Auxiliary bool          `json:"auxiliary,omitempty"`
	Linger    time.Duration `json:"linger,omitempty"`
	ResultRules
	DeadlineRules
}

// BurstsAt is when burst_after lets the task's latest attempt go to a paid cloud. It is zero if the task has no such rule.
func (t *JobTask) BurstsAt() time.Time {
	if a := t.Latest(); a != nil && t.Rules.BurstAfter != nil {
		return cmp.Or(a.Limited, a.Began).Add(*t.Rules.BurstAfter)
	}
	return time.Time{}
}

// Status sums up the tasks. In a group, only the primary ones decide the result.
func (j *ManagedJob) Status() JobStatus {
	for _, status := range []JobStatus{JobCancelling, JobRecovering, JobRunning, JobStarting, JobPending} {
		if slices.ContainsFunc(j.Tasks, func(t JobTask) bool { return t.Status == status }) {
			return status
		}
	}
	result := JobSucceeded
	for _, t := range j.Tasks {
		if !t.Rules.Auxiliary && t.Status != JobSucceeded && (result == JobSucceeded || result == JobCancelled) {
			result = t.Status
		}
	}
	return result
}

// Again returns the record of a new job that does what this one was asked to, and waits for nothing.
func (j *ManagedJob) Again(now time.Time) ManagedJob {
	again := *j
	again.ID, again.Submitted, again.Epoch, again.Cancel, again.Done = 0, now, 0, nil, time.Time{}
	again.Held, again.After, again.Schedule, again.RetryOf, again.RetriedBy = false, nil, nil, 0, 0
	again.Tasks, again.GroupReady = make([]JobTask, len(j.Tasks)), false
	for i, t := range j.Tasks {
		again.Tasks[i] = JobTask{Name: t.Name, Requested: t.Requested, YAML: t.YAML, Rules: t.Rules, Status: JobPending}
	}
	return again
}

// worker is the cluster of a pool that the job holds, if any.
func (j *ManagedJob) worker() string {
	if a := j.Tasks[0].Latest(); j.Pool != "" && a != nil && a.Placement != nil && a.Released.IsZero() {
		return a.Placement.Cluster
	}
	return ""
}

// Latest is nil before the first attempt.
func (t *JobTask) Latest() *JobAttempt {
	if len(t.Attempts) == 0 {
		return nil
	}
	return &t.Attempts[len(t.Attempts)-1]
}

// TimeLeft is what is left of the task's max_duration, if it has one.
func (t *JobTask) TimeLeft(now time.Time) time.Duration {
	return t.Rules.MaxDuration + t.Paused - span(t.Started, t.PausedAt, now)
}

// Totals returns how long the task has run, and what it has cost in USD.
func (t *JobTask) Totals(now time.Time) (ran time.Duration, cost float64) {
	ran, cost = t.EarlierTime, t.EarlierCost+t.Course.Overhead+t.Course.Spare.Cost(now)
	for i := range t.Attempts {
		ran, cost = ran+t.Attempts[i].Duration(now), cost+t.Attempts[i].Cost(now)
	}
	return ran, cost
}
