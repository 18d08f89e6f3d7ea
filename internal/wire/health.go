package wire

import "time"

// Calls that look into a job.
const (
	// Debug examines the running jobs of a head, with their stacks. Its request is a job's ID, or 0 for all. Secrets are masked.
	Debug Method[int, []JobReport] = "jobs.debug"
	// ExamineProc examines one step on one node.
	ExamineProc Method[ExamineRequest, RankReport] = "procs.examine"
)

// StacksTimeout allows for installing py-spy.
const StacksTimeout = 2 * time.Minute

// SuspectAfter is how long a job must have made no progress to be flagged, unless it has a shorter hang_timeout.
const SuspectAfter = 10 * time.Minute

// Examination is how deep an ExamineRequest goes.
type Examination int

// The examinations.
const (
	// ForProgress only reports StalledFor, and costs next to nothing.
	ForProgress Examination = iota
	// ForCause adds the Finding about a step that has failed.
	ForCause
	// ForStacks adds the processes, the last lines and the GPUs.
	ForStacks
	// ByAborting has the step's Python processes print their stacks and end, for which no right to trace them is needed.
	ByAborting
	// ForUsage only reports UsageSinceEnd.
	ForUsage
)

// ExamineRequest is the request of ExamineProc. The step need not have started.
type ExamineRequest struct {
	ID  ProcID      `json:"id"`
	For Examination `json:"for"`
	// Log is that of the ProcSpec, and Devices is its CUDA_VISIBLE_DEVICES.
	Log     string `json:"log"`
	Devices string `json:"devices,omitempty"`
}

// JobReport is a running job, with each of its ranks.
type JobReport struct {
	Job   Job          `json:"job"`
	Ranks []RankReport `json:"ranks"`
}

// RankReport is one node's part in a step.
type RankReport struct {
	Rank int `json:"rank"`
	Node int `json:"node"`
	// Problem says why the node could not be asked. All else is then empty.
	Problem string `json:"problem,omitempty"`
	Running bool   `json:"running"`
	// StalledFor is how long it has had no output and made no progress.
	StalledFor time.Duration `json:"stalled_for,omitempty"`
	Finding    *Finding      `json:"finding,omitempty"`
	Processes  []Process     `json:"processes,omitempty"`
	LastLines  []string      `json:"last_lines,omitempty"`
	GPUs       []GPUState    `json:"gpus,omitempty"`
	GPUProblem string        `json:"gpu_problem,omitempty"`
	// UsageSinceEnd is that of its GPUs since its script ended. A Ray worker's script ends at once, and leaves them to a daemon.
	UsageSinceEnd *Usage `json:"usage_since_end,omitempty"`
}

// GPUState is a GPU, and what it is doing.
type GPUState struct {
	GPU
	GPUSample
}

// Process is one process of a rank.
type Process struct {
	PID     int    `json:"pid"`
	Command string `json:"command"`
	// State is the kernel's word for it, such as sleeping.
	State string `json:"state,omitempty"`
	// Rank is its variable RANK, as torchrun sets it, or that of MPI.
	Rank string `json:"rank,omitempty"`
	// Stacks has each thread of a Python process, innermost call first. NoStacks says why that could not be read.
	Stacks   string `json:"stacks,omitempty"`
	NoStacks string `json:"no_stacks,omitempty"`
}

// Cause is a kind of failure.
type Cause string

// The causes.
const (
	// BadGPU is on the word of the driver, and ReportedBadGPU only on that of the job's output.
	BadGPU         Cause = "bad_gpu"
	ReportedBadGPU Cause = "reported_bad_gpu"
	// GPUMisuse is a fault on a GPU that the program brought about.
	GPUMisuse      Cause = "gpu_misuse"
	OutOfGPUMemory Cause = "gpu_out_of_memory"
	OutOfMemory    Cause = "out_of_memory"
	DiskFull       Cause = "disk_full"
	Hang           Cause = "hang"
	// NCCLTimeout and LostPeer usually follow from what another rank did.
	NCCLTimeout Cause = "nccl_timeout"
	LostPeer    Cause = "lost_peer"
)

// IsBadNode reports whether the job would fare better on another machine.
func (c Cause) IsBadNode() bool { return c == BadGPU || c == ReportedBadGPU }

// Finding is the likely cause of a failure. Its text quotes nothing that the job wrote.
type Finding struct {
	Cause Cause `json:"cause"`
	// Node is -1 if it is not known.
	Node int    `json:"node"`
	Text string `json:"text"`
}
