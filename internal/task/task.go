// Package task turns task files and flags into typed values.
package task

import (
	"time"

	"github.com/aloft-run/aloft/internal/base/mask"
	"github.com/aloft-run/aloft/internal/config"
)

// Task is one document of a task file, with flags applied.
type Task struct {
	Name     string `json:"name,omitempty"`
	NumNodes int    `json:"num_nodes"`
	Setup    string `json:"setup,omitempty"`
	Run      string `json:"run,omitempty"`

	Workdir    Workdir     `json:"workdir,omitzero"`
	FileMounts []FileMount `json:"file_mounts,omitempty"`

	Envs    map[string]string `json:"envs,omitempty"`
	Secrets map[string]Secret `json:"secrets,omitempty"`
	// Credentials names the clouds whose credentials the scripts get. The client adds each to Secrets, as a bundle.
	Credentials []string `json:"credentials,omitempty"`

	// Resources holds at least one candidate. They are tried as listed if
	// Ordered, and otherwise cheapest first.
	Resources []Resources `json:"resources"`
	Ordered   bool        `json:"ordered,omitempty"`
	// PriceCeiling is the most that its cluster may cost an hour, in USD. It comes from the plan that its user confirmed, not from its file.
	PriceCeiling *float64 `json:"price_ceiling,omitempty"`

	// Autostop is nil when the task leaves the cluster's setting as it is.
	Autostop    *Autostop     `json:"autostop,omitempty"`
	Hooks       []Hook        `json:"hooks,omitempty"`
	MaxDuration time.Duration `json:"max_duration,omitempty"`

	Volumes          []Volume          `json:"volumes,omitempty"`
	SecretReferences []SecretReference `json:"secret_references,omitempty"`

	// These are for managed jobs, services and pools.
	JobRecovery   *JobRecovery `json:"job_recovery,omitempty"`
	Service       *Service     `json:"service,omitempty"`
	Pool          *Pool        `json:"pool,omitempty"`
	EventCallback string       `json:"event_callback,omitempty"`
	Schedule      *Schedule    `json:"schedule,omitempty"`
	// Preemptible lets the queue end the job to give back GPUs that it has borrowed.
	Preemptible bool `json:"preemptible,omitempty"`
	// BurstAfter, if set, is how long the job waits for the user's own machines before it may go to a paid cloud.
	BurstAfter *time.Duration `json:"burst_after,omitempty"`
	// Deadline is when the job must be done, Duration how long its work takes, and Budget the most that it may cost, in USD.
	Deadline *Deadline     `json:"deadline,omitempty"`
	Duration time.Duration `json:"duration,omitempty"`
	Budget   float64       `json:"budget,omitempty"`
	// APIServerAccess is nil for the default, which is true.
	APIServerAccess *bool    `json:"api_server_access,omitempty"`
	Inputs          *Dataset `json:"inputs,omitempty"`
	Outputs         *Dataset `json:"outputs,omitempty"`

	// These are only for managed jobs. Artifacts are paths or patterns on the nodes, which are kept when the job ends.
	Artifacts  []string      `json:"artifacts,omitempty"`
	KeepFailed time.Duration `json:"keep_failed,omitempty"`
	Notify     []Webhook     `json:"notify,omitempty"`

	// Config is the task's config section, less its hooks.
	Config config.Layer `json:"config,omitzero"`
}

// HasJob reports whether launching the task puts a job on the queue.
func (t *Task) HasJob() bool { return t.Setup != "" || t.Run != "" }

// Workdir is a local folder or a git repository; at most one of Path and URL is set.
type Workdir struct {
	Path string `json:"path,omitempty"`
	URL  string `json:"url,omitempty"`
	Ref  string `json:"ref,omitempty"`
}

// FileMount puts a local path or a bucket at a path on every node.
type FileMount struct {
	Destination string `json:"destination"`
	// Source is a local path. It is empty for a bucket.
	Source string  `json:"source,omitempty"`
	Bucket *Bucket `json:"bucket,omitempty"`
}

// Dataset is data that a task reads or writes, for estimates of egress.
type Dataset struct {
	URI    string  `json:"uri"`
	SizeGB float64 `json:"size_gb"`
}

// SecretReference names a secret that a server stores.
type SecretReference struct {
	// Name may start with personal., workspace. or global.
	Name string `json:"name"`
	// MountPath is set to have the secret as a file rather than a variable.
	MountPath string `json:"mount_path,omitempty"`
}

// JobRecovery says how a managed job is restarted.
type JobRecovery struct {
	// Strategy is EAGER_NEXT_REGION or FAILOVER.
	Strategy            string `json:"strategy"`
	MaxRestartsOnErrors int    `json:"max_restarts_on_errors,omitempty"`
	RecoverOnExitCodes  []int  `json:"recover_on_exit_codes,omitempty"`
	// HangTimeout, if set, restarts a job that has had no output and made no progress for so long.
	HangTimeout time.Duration `json:"hang_timeout,omitempty"`
}

// Secret is a value that prints as a placeholder. Convert it to a string to use it.
type Secret string

// Redacted stands in for a secret wherever one would be shown.
const Redacted = mask.Redacted

func (Secret) String() string { return Redacted }

// GoString covers the %#v verb.
func (Secret) GoString() string { return Redacted }

// Autostop says what happens to an idle cluster.
type Autostop struct {
	// Off cancels an existing setting; the other fields are then unset.
	Off         bool `json:"off,omitempty"`
	IdleMinutes int  `json:"idle_minutes"`
	Down        bool `json:"down,omitempty"`
	// WaitFor is one of WaitForValues.
	WaitFor string `json:"wait_for,omitempty"`
}

// Hook is a script that runs before an event in a cluster's life.
type Hook struct {
	Run string `json:"run"`
	// Events holds some of stop, preemption and down, and is never empty.
	Events  []string      `json:"events"`
	Timeout time.Duration `json:"timeout"`
}
