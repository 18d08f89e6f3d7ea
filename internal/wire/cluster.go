package wire

import (
	"net"
	"strconv"
	"time"
)

// Calls about the cluster as a whole.
const (
	// Hello asks a node how it is.
	Hello Method[HelloRequest, Health] = "hello"
	// Configure gives the head the ClusterConfig, which it passes to the workers. It
	// returns the highest job ID that any of them has seen.
	Configure Method[ClusterConfig, int] = "configure"
	// SetPolicy gives the head the policy, which it passes to the workers.
	SetPolicy Method[Policy, PolicyResult] = "policy"
	// Hold keeps the head's idle timer from running for as long as the call is open. The head sends one byte once it holds.
	Hold Method[None, None] = "hold"
	// ClaimPort keeps a port from the machine's other nodes while the agent lives. It returns false if the port is claimed or in use.
	ClaimPort Method[int, bool] = "port.claim"
	// RunHooks runs the node's hooks for an event, and returns when they have ended.
	RunHooks Method[HookEvent, None] = "hooks.run"
	// HookLog streams the output of the hooks of an event.
	HookLog Method[HookEvent, None] = "hooks.log"
	// Heartbeat tells a worker that the head is alive, and returns how many terminals it has open.
	Heartbeat Method[None, int] = "heartbeat"
	// Announce shows a line in each of a worker's terminals.
	Announce Method[string, None] = "announce"
	// TearDown tells a worker to follow its recipe now.
	TearDown Method[Ending, None] = "teardown"
)

// HelloRequest is the request of Hello.
type HelloRequest struct {
	// Workers makes the head ask its workers too.
	Workers bool `json:"workers,omitempty"`
}

// Health is the result of Hello.
type Health struct {
	Digest        string        `json:"digest"`
	ClusterConfig ClusterConfig `json:"roster"`
	Policy        Policy        `json:"policy"`
	// LastJobID is the highest job ID that the head has used.
	LastJobID int `json:"last_job_id"`
	// TearingDown is set once autodown has fired. TeardownError is why its last attempt failed, or why it is put off.
	TearingDown   *Ending `json:"tearing_down,omitempty"`
	TeardownError string  `json:"teardown_error,omitempty"`
	// Staged is what the node has been given, or should be.
	Staged []Staged `json:"staged,omitempty"`
	// Workers has one entry for each node after the head.
	Workers []WorkerHealth `json:"workers,omitempty"`
}

// WorkerHealth is a worker as the head finds it.
type WorkerHealth struct {
	Digest string `json:"digest,omitempty"`
	Error  string `json:"error,omitempty"`
}

// ClusterConfig is what an agent knows about its cluster: the nodes, and the settings that they share.
type ClusterConfig struct {
	Info ClusterInfo `json:"info"`
	// Nodes is in cluster order, head first.
	Nodes []Member `json:"nodes"`
	// LastJobID keeps a replaced head from reusing the IDs of lost jobs.
	LastJobID int   `json:"last_job_id,omitempty"`
	Tools     Tools `json:"tools,omitzero"`
	GPUs      GPUs  `json:"gpus,omitzero"`
	// Staged is what the nodes have been given so far. The head fills it in, for the nodes that are new.
	Staged []Staged `json:"staged,omitempty"`
}

// Tools says how a node gets the programs that a script calls and that it lacks.
type Tools struct {
	Off     bool `json:"off,omitempty"`
	NoConda bool `json:"no_conda,omitempty"`
	// The mirrors are empty for the public sources.
	CondaChannel  string `json:"conda_channel,omitempty"`
	PipIndexURL   string `json:"pip_index_url,omitempty"`
	MicromambaURL string `json:"micromamba_url,omitempty"`
	// CacheVolume is where a volume for downloads is mounted, if one is.
	CacheVolume string `json:"cache_volume,omitempty"`
}

// ClusterInfo is the value of SKYPILOT_CLUSTER_INFO.
type ClusterInfo struct {
	Name   string  `json:"cluster_name"`
	Cloud  string  `json:"cloud"`
	Region *string `json:"region"`
	Zone   *string `json:"zone"`
}

// Member is one node of a cluster.
type Member struct {
	// Instance changes when the node is replaced.
	Instance string  `json:"instance"`
	IP       string  `json:"ip"`
	Port     int     `json:"port"`
	CPUs     float64 `json:"cpus"`
	// Devices are the node's accelerators, as CUDA_VISIBLE_DEVICES names them.
	Devices []string `json:"devices,omitempty"`
}

// Address is where the member's agent listens.
func (m Member) Address() string { return net.JoinHostPort(m.IP, strconv.Itoa(m.Port)) }

// Policy is a cluster's idle timer and hooks.
type Policy struct {
	// Autodown is nil when the cluster stays up however idle it is.
	Autodown *Autodown `json:"autodown,omitempty"`
	Hooks    []Hook    `json:"hooks,omitempty"`
	// Warnings are made before idle GPUs end the cluster. They hold secrets, so no node reports them. If they are nil, the earlier ones stay.
	Warnings *[]HTTPCall `json:"warnings,omitempty"`
}

// PolicyResult is the result of SetPolicy.
type PolicyResult struct {
	// ReportProblem says why the head is armed without Autodown.Report.
	ReportProblem string `json:"report_problem,omitempty"`
}

// Autodown removes or stops a cluster that has been idle for a time.
type Autodown struct {
	Idle    time.Duration `json:"idle"`
	WaitFor WaitFor       `json:"wait_for"`
	Stop    bool          `json:"stop,omitempty"`
	// GPUsIdle, if set, also ends the cluster once its GPUs have been idle for that long. With WaitForGPU, nothing else does.
	GPUsIdle time.Duration `json:"gpus_idle,omitempty"`
	// IdleAfterFailure replaces Idle if it is longer, and the latest managed job has failed.
	IdleAfterFailure time.Duration `json:"idle_after_failure,omitempty"`
	// Recipes has one for each node, and replaces Boot.Teardown. It may hold a key, so no node reports it.
	Recipes []Recipe `json:"recipes,omitempty"`
	// Report hands the provider the Outcome of a managed job. The cluster stays until it has succeeded.
	Report *HTTPCall `json:"report,omitempty"`
}

// WaitFor says what keeps a cluster busy.
type WaitFor string

// The values of WaitFor.
const (
	WaitForJobsAndSSH WaitFor = "jobs_and_ssh"
	WaitForJobs       WaitFor = "jobs"
	WaitForNone       WaitFor = "none"
	// WaitForGPU takes a cluster for idle while all its GPUs are, whatever else runs there.
	WaitForGPU WaitFor = "gpu"
)

// HookEvent is an event in a cluster's life.
type HookEvent string

// The events that hooks run before.
const (
	HookStop       HookEvent = "stop"
	HookPreemption HookEvent = "preemption"
	HookDown       HookEvent = "down"
)

// Hook is a script that runs before some events.
type Hook struct {
	Run     string        `json:"run"`
	Events  []HookEvent   `json:"events"`
	Timeout time.Duration `json:"timeout"`
}
