package api

import (
	"cmp"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// ManagedJob is a managed job as callers see it. Its record, store.ManagedJob, says what the fields mean, and may change without it.
// Costs are in USD.
type ManagedJob struct {
	ID          int        `json:"id"`
	Name        string     `json:"name"`
	Submission  string     `json:"submission"`
	Rank        int        `json:"rank"`
	NumJobs     int        `json:"num_jobs"`
	Submitted   time.Time  `json:"submitted"`
	GitCommit   string     `json:"git_commit,omitempty"`
	MaxParallel int        `json:"max_parallel,omitempty"`
	Values      []JobValue `json:"values,omitempty"`

	Held         bool         `json:"held,omitempty"`
	After        IDRanges     `json:"after,omitempty"`
	Schedule     *JobSchedule `json:"schedule,omitempty"`
	ScheduledBy  int          `json:"scheduled_by,omitempty"`
	ScheduledFor time.Time    `json:"scheduled_for,omitzero"`
	RetryOf      int          `json:"retry_of,omitempty"`
	RetriedBy    int          `json:"retried_by,omitempty"`

	ServerOwner string `json:"realm,omitempty"`
	OwnerID     string `json:"owner_id"`
	OwnerName   string `json:"owner_name"`
	Workspace   string `json:"workspace"`
	Pool        string `json:"pool,omitempty"`
	Priority    int    `json:"priority"`

	Group  bool          `json:"group,omitempty"`
	Tasks  []JobTask     `json:"tasks"`
	Epoch  int           `json:"epoch"`
	Cancel *Cancellation `json:"cancel,omitempty"`
	Done   time.Time     `json:"done,omitzero"`

	Status JobStatus `json:"status"`
	Cost   float64   `json:"cost"`
	// AttemptCosts has, for each task, the cost of each of its attempts.
	AttemptCosts [][]float64 `json:"attempt_costs"`
	// Position is its place among all the waiting jobs, from 1, or 0 if it does not wait in the queue. Reason says what it waits for.
	Position int    `json:"position,omitempty"`
	Reason   string `json:"reason,omitempty"`
}

// JobValue is the value of one variable of a sweep.
type JobValue struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// JobSchedule is when a job repeats.
type JobSchedule struct {
	Cron     string    `json:"cron"`
	TimeZone string    `json:"time_zone"`
	Next     time.Time `json:"next"`
}

// Cancellation says how to end managed jobs.
type Cancellation struct {
	// Graceful waits for their processes to end, for at most Timeout if that is set.
	Graceful bool          `json:"graceful,omitempty"`
	Timeout  time.Duration `json:"timeout,omitempty"`
}

// JobTask is one task of a managed job.
type JobTask struct {
	Name      string   `json:"name"`
	Requested string   `json:"requested"`
	YAML      string   `json:"yaml,omitempty"`
	Rules     JobRules `json:"rules"`

	Status     JobStatus `json:"status"`
	Details    string    `json:"details,omitempty"`
	Warning    string    `json:"warning,omitempty"`
	Started    time.Time `json:"started,omitzero"`
	Ended      time.Time `json:"ended,omitzero"`
	Recoveries int       `json:"recoveries"`
	Restarts   int       `json:"restarts"`

	Attempts    []JobAttempt  `json:"attempts,omitempty"`
	EarlierTime time.Duration `json:"earlier_time,omitempty"`
	EarlierCost float64       `json:"earlier_cost,omitempty"`
	// Duration and Cost are of all its attempts.
	Duration time.Duration `json:"duration"`
	Cost     float64       `json:"cost"`
	Buckets  []string      `json:"buckets,omitempty"`
	// Usage is over all the attempts whose nodes reported it.
	Usage *Usage `json:"usage,omitempty"`
	// Activity is set if it was asked for, and the task runs on GPUs or is possibly hung.
	Activity *Activity `json:"activity,omitempty"`

	// While it waits for machines, Queues are its places in providers' queues, and BurstsAt is when burst_after opens the paid clouds.
	Queues   []JobQueueEntry `json:"queues,omitempty"`
	BurstsAt time.Time       `json:"bursts_at,omitzero"`

	// Deadline is set if it has one.
	Deadline *JobDeadline `json:"deadline,omitempty"`

	// Artifacts is nil until its last attempt has ended. KeptUntil is set while keep_failed holds its machines.
	Artifacts *JobArtifacts `json:"artifacts,omitempty"`
	KeptUntil time.Time     `json:"kept_until,omitzero"`
}

// JobQueueEntry is a task's place in a provider's queue.
type JobQueueEntry struct {
	Infra  string    `json:"infra"`
	Since  time.Time `json:"since"`
	Reason string    `json:"reason,omitempty"`
}

func (e JobQueueEntry) String() string { return e.Infra + ": " + cmp.Or(e.Reason, "waiting") }

// JobRules is what a task has asked of the controller.
type JobRules struct {
	SameRegion  bool          `json:"same_region,omitempty"`
	MaxRestarts int           `json:"max_restarts,omitempty"`
	FreeCodes   []int         `json:"free_codes,omitempty"`
	MaxDuration time.Duration `json:"max_duration,omitempty"`
	HangTimeout time.Duration `json:"hang_timeout,omitempty"`
	Callback    bool          `json:"callback,omitempty"`
	Preemptible bool          `json:"preemptible,omitempty"`
	Auxiliary   bool          `json:"auxiliary,omitempty"`
	Linger      time.Duration `json:"linger,omitempty"`
	Artifacts   bool          `json:"artifacts,omitempty"`
	Budget      float64       `json:"budget,omitempty"`
}

// JobArtifacts sums up the files that were kept of a task.
type JobArtifacts struct {
	// Collected is false while more may come.
	Collected bool  `json:"collected"`
	Files     int   `json:"files"`
	Bytes     int64 `json:"bytes"`
	// LeftOut has a sentence for each reason why something was not kept.
	LeftOut []string `json:"left_out,omitempty"`
}

// JobAttempt is one try at a task.
type JobAttempt struct {
	Number    int           `json:"number"`
	Epoch     int           `json:"epoch"`
	Began     time.Time     `json:"began"`
	Started   time.Time     `json:"started,omitzero"`
	Ended     time.Time     `json:"ended,omitzero"`
	Released  time.Time     `json:"released,omitzero"`
	Placement *JobPlacement `json:"placement,omitempty"`
	NodeJobID int           `json:"node_job_id,omitempty"`
	Cause     string        `json:"cause,omitempty"`
	Lost      bool          `json:"lost,omitempty"`
	// Moved means that aloft ended it, to keep the task's deadline or lower its cost.
	Moved bool `json:"moved,omitempty"`
}

// JobPlacement is the machines of an attempt.
type JobPlacement struct {
	Cluster    string         `json:"cluster"`
	ClusterID  string         `json:"cluster_id"`
	Place      provider.Place `json:"place"`
	Infra      string         `json:"infra"`
	Resources  string         `json:"resources"`
	IPs        []string       `json:"ips"`
	HourlyCost float64        `json:"hourly_cost,omitempty"`
	Since      time.Time      `json:"since"`
	Share      WorkerFraction `json:"share,omitzero"`
	// For a task with a deadline, Market is spot, on-demand or owned, and Why is the reason for taking these machines.
	Market string `json:"market,omitempty"`
	Why    string `json:"why,omitempty"`
}

// WorkerFraction holds fractions of the resources of a pool's worker.
type WorkerFraction struct {
	CPUs    float64 `json:"cpus"`
	Memory  float64 `json:"memory"`
	Devices float64 `json:"devices"`
}

// describeJob returns what a caller may know of a job. Those who do not own it may know who holds what, and no more.
func describeJob(call Call, r *store.ManagedJob) ManagedJob {
	isOwn, now := call.Owns(r.OwnerID), time.Now()
	job := ManagedJob{
		ID: r.ID, Name: r.Name, Submission: r.Submission, Rank: r.Rank, NumJobs: r.NumJobs, Submitted: r.Submitted, MaxParallel: r.MaxParallel,
		Held: r.Held, After: r.After, ScheduledBy: r.ScheduledBy, ScheduledFor: r.ScheduledFor, RetryOf: r.RetryOf, RetriedBy: r.RetriedBy,
		ServerOwner: r.ServerOwner, OwnerID: r.OwnerID, OwnerName: r.OwnerName, Workspace: r.Workspace, Pool: r.Pool, Priority: r.Priority,
		Group: r.Group, Epoch: r.Epoch, Cancel: (*Cancellation)(r.Cancel), Done: r.Done, Status: r.Status(),
	}
	if s := r.Schedule; s != nil {
		job.Schedule = &JobSchedule{Cron: s.Cron, TimeZone: s.TimeZone, Next: s.Next}
	}
	if isOwn {
		job.GitCommit, job.Values = r.GitCommit, convertAll(r.Values, func(v store.JobValue) JobValue { return JobValue(v) })
	}
	for _, record := range r.Tasks {
		t := describeJobTask(&record, isOwn, now)
		t.Deadline = describeDeadline(r, &record, now)
		job.Tasks, job.Cost = append(job.Tasks, t), job.Cost+t.Cost
		job.AttemptCosts = append(job.AttemptCosts, convertAll(record.Attempts, func(a store.JobAttempt) float64 { return a.Cost(now) }))
	}
	return job
}

func describeJobTask(r *store.JobTask, isOwn bool, now time.Time) JobTask {
	rules := r.Rules
	t := JobTask{
		Name: r.Name, Requested: r.Requested, Status: r.Status, Started: r.Started, Ended: r.Ended,
		Recoveries: r.Recoveries, Restarts: r.Restarts, EarlierTime: r.EarlierTime, EarlierCost: r.EarlierCost, KeptUntil: r.KeptUntil(),
		Attempts: convertAll(r.Attempts, func(a store.JobAttempt) JobAttempt { return describeAttempt(a, isOwn) }),
		Rules: JobRules{
			SameRegion: rules.SameRegion, MaxRestarts: rules.MaxRestarts, FreeCodes: rules.FreeCodes, MaxDuration: rules.MaxDuration,
			Callback: rules.Callback, Preemptible: rules.Preemptible, Auxiliary: rules.Auxiliary, Linger: rules.Linger, Artifacts: rules.Artifacts,
			HangTimeout: rules.HangTimeout, Budget: rules.Budget,
		},
	}
	t.Duration, t.Cost = r.Totals(now)
	if !isOwn {
		return t
	}
	t.YAML, t.Details, t.Warning, t.Buckets, t.Usage = r.YAML, r.Details, r.Warning, r.Buckets, r.Usage
	if a := r.Latest(); a != nil && a.Placement == nil && a.Ended.IsZero() {
		t.Queues = convertAll(a.Queues, func(e store.QueueEntry) JobQueueEntry { return JobQueueEntry{e.Infra, e.Since, e.Reason} })
		t.BurstsAt = r.BurstsAt()
	}
	if kept := r.Artifacts; kept.Collected || r.AwaitsArtifacts() {
		t.Artifacts = &JobArtifacts{Collected: kept.Collected, Files: kept.Files, Bytes: kept.Bytes, LeftOut: kept.LeftOut}
	}
	return t
}

func describeAttempt(r store.JobAttempt, isOwn bool) JobAttempt {
	a := JobAttempt{
		Number: r.Number, Epoch: r.Epoch, Began: r.Began, Started: r.Started, Ended: r.Ended, Released: r.Released,
		NodeJobID: r.NodeJobID, Lost: r.Lost, Moved: r.Preemption != nil && r.Preemption.Move != "" && r.Cause == r.Preemption.Move,
	}
	if isOwn {
		a.Cause = r.Cause
	}
	if p := r.Placement; p != nil {
		a.Placement = &JobPlacement{
			Cluster: p.Cluster, ClusterID: p.ClusterID, Place: redactPlace(p.Place), Infra: p.Infra, Resources: p.Resources, IPs: []string{},
			HourlyCost: p.HourlyCost, Since: p.Since, Share: WorkerFraction(p.Share), Market: string(p.Purchase.Kind), Why: p.Purchase.Why,
		}
		if isOwn {
			a.Placement.Place, a.Placement.IPs = p.Place, p.IPs
		}
	}
	return a
}
