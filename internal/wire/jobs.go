package wire

import "time"

// Calls on the head's job queue.
const (
	Submit   Method[JobSpec, Job]           = "jobs.submit"
	ListJobs Method[None, []Job]            = "jobs.list"
	Cancel   Method[CancelRequest, []Job]   = "jobs.cancel"
	FindJob  Method[FindJobRequest, JobLog] = "jobs.find"
	// ReadLog streams a job's merged log and returns the job as it then is.
	ReadLog Method[ReadLogRequest, Job] = "jobs.log"
)

// JobStatus is the state of a job.
type JobStatus string

// The states of a job.
const (
	Pending      JobStatus = "PENDING"
	SettingUp    JobStatus = "SETTING_UP"
	Running      JobStatus = "RUNNING"
	Succeeded    JobStatus = "SUCCEEDED"
	Failed       JobStatus = "FAILED"
	FailedSetup  JobStatus = "FAILED_SETUP"
	FailedDriver JobStatus = "FAILED_DRIVER"
	Cancelled    JobStatus = "CANCELLED"
)

// Ended reports whether the state is final.
func (s JobStatus) Ended() bool { return s != Pending && s != SettingUp && s != Running }

// JobSpec is a job to run.
type JobSpec struct {
	// Token makes Submit safe to repeat: the same token returns the same job.
	Token  string `json:"token"`
	Name   string `json:"name,omitempty"`
	User   string `json:"user"`
	UserID string `json:"user_id"`
	// Attempt is set for a managed job.
	Attempt Attempt `json:"attempt,omitzero"`

	Setup string `json:"setup,omitempty"`
	Run   string `json:"run,omitempty"`
	// Workdir is that of a PushRequest, for a job that runs in a folder of its own.
	Workdir string `json:"workdir,omitempty"`
	// Artifacts are the patterns of an ArtifactsRequest. What they name stays in that folder, even if the job has not changed it.
	Artifacts []string `json:"artifacts,omitempty"`
	// Env holds envs and secrets alike. The head forgets it when the job ends.
	Env map[string]string `json:"env,omitempty"`
	// Secrets names those of Env that no report may show.
	Secrets []string `json:"secrets,omitempty"`

	NumNodes int `json:"num_nodes"`
	// Devices is how many accelerators the job holds on each of its nodes.
	Devices float64 `json:"devices,omitempty"`
	// TPU means that the devices are not GPUs.
	TPU         bool          `json:"tpu,omitempty"`
	MaxDuration time.Duration `json:"max_duration,omitempty"`
	// FundedFor, if set, is how long the job's budget pays for its machines, from when it is submitted.
	FundedFor time.Duration `json:"funded_for,omitempty"`
	// HangTimeout, if set, fails a job that has had no output and made no progress for so long.
	HangTimeout time.Duration `json:"hang_timeout,omitempty"`

	// Resources and GitCommit are only shown.
	Resources string `json:"resources"`
	GitCommit string `json:"git_commit,omitempty"`
}

// Job is a job on the queue.
type Job struct {
	ID     int       `json:"id"`
	Name   string    `json:"name,omitempty"`
	User   string    `json:"user"`
	UserID string    `json:"user_id"`
	Status JobStatus `json:"status"`
	// Reason says why the job did not succeed.
	Reason string `json:"reason,omitempty"`
	// Finding is the likely cause of a failure, if there is one. Reason says it too.
	Finding *Finding `json:"finding,omitempty"`
	// StalledSince is set while the job is possibly hung.
	StalledSince time.Time `json:"stalled_since,omitzero"`
	// SetUp means that the job's setup has succeeded on every node.
	SetUp bool `json:"set_up,omitempty"`
	// Codes are the exit codes of the ranks that failed by themselves.
	Codes []int `json:"codes,omitempty"`
	// Overdue means that it was stopped for its max_duration or its budget.
	Overdue bool `json:"overdue,omitempty"`
	// Disrupted means that it failed because a node was lost or shut down.
	Disrupted bool      `json:"disrupted,omitempty"`
	Submitted time.Time `json:"submitted"`
	Started   time.Time `json:"started,omitzero"`
	Ended     time.Time `json:"ended,omitzero"`
	Resources string    `json:"resources"`
	GitCommit string    `json:"git_commit,omitempty"`
	// LogDir is the job's folder on each node, starting with ~/.
	LogDir string `json:"log_dir"`
	// Usage is set once a step has ended. NumNodes and Devices are those of the JobSpec.
	Usage    *Usage  `json:"usage,omitempty"`
	NumNodes int     `json:"num_nodes,omitempty"`
	Devices  float64 `json:"devices,omitempty"`
}

// CancelRequest picks jobs to cancel: those in IDs, plus all of a user's or
// everyone's. With none of these it picks the user's latest running job.
type CancelRequest struct {
	IDs      []int  `json:"ids,omitempty"`
	All      bool   `json:"all,omitempty"`
	AllUsers bool   `json:"all_users,omitempty"`
	UserID   string `json:"user_id"`
}

// FindJobRequest is the request of FindJob.
type FindJobRequest struct {
	// ID is 0 for the latest job.
	ID int `json:"id"`
	// Tail is a number of lines; 0 means the whole log.
	Tail int `json:"tail,omitempty"`
}

// JobLog is a job, and the offset in its log at which the wanted tail starts.
type JobLog struct {
	Job    Job   `json:"job"`
	Offset int64 `json:"offset"`
}

// ReadLogRequest is the request of ReadLog.
type ReadLogRequest struct {
	ID     int   `json:"id"`
	Offset int64 `json:"offset"`
	// Follow keeps the stream open until the job has ended.
	Follow bool `json:"follow,omitempty"`
}
