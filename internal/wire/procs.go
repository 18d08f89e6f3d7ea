package wire

import (
	"strconv"
	"time"
)

// Calls with which the head runs one step of a job on one node.
const (
	// PrepareProc does all that may fail before StartProc, so that no rank starts unless all can. It may fail with NotStaged.
	PrepareProc Method[ProcSpec, None] = "procs.prepare"
	// StartProc is safe to repeat, and returns the script's process ID.
	StartProc Method[ProcSpec, int] = "procs.start"
	// FollowProc streams the process's output and returns when it has ended.
	FollowProc Method[FollowProcRequest, Exit] = "procs.follow"
	// StopProc asks the process and all its descendants to end.
	StopProc Method[StopProcRequest, None] = "procs.stop"
	// StopSSHProcs ends what the step started on this node over ssh, and waits for that.
	StopSSHProcs Method[StopProcRequest, None] = "procs.end_guests"
)

// The two steps of a job.
const (
	StepSetup = "setup"
	StepRun   = "run"
)

// ProcID names one step of one job.
type ProcID struct {
	Job  int    `json:"job"`
	Step string `json:"step"`
}

func (id ProcID) String() string { return strconv.Itoa(id.Job) + "-" + id.Step }

// StepVariable holds the ProcID in a step's environment, and ssh passes it between nodes.
const StepVariable = "ALOFT_STEP"

// ProcSpec is a script to run.
type ProcSpec struct {
	ID     ProcID            `json:"id"`
	Script string            `json:"script"`
	Env    map[string]string `json:"env,omitempty"`
	// Workdir and Artifacts are those of the JobSpec.
	Workdir   string   `json:"workdir,omitempty"`
	Artifacts []string `json:"artifacts,omitempty"`
	// Unset names variables that the script must not inherit from the node.
	Unset []string `json:"unset,omitempty"`
	// KeepsBackground lets what the script leaves in the background live on, if the script succeeds.
	KeepsBackground bool `json:"keeps_background,omitempty"`
	// GPUs is how many of the node's GPUs must answer, counted up to the last one that the script holds.
	GPUs int `json:"gpus,omitempty"`
	// Log is where the output goes, relative to the node's home folder.
	Log string `json:"log"`
	// JobName and Rank label the output, if it is shipped.
	JobName string `json:"job_name,omitempty"`
	Rank    int    `json:"rank,omitempty"`
	// Buckets are the head's mounts. A worker that lacks one mounts it before it starts the script.
	Buckets []Bucket `json:"buckets,omitempty"`
}

// FollowProcRequest is the request of FollowProc.
type FollowProcRequest struct {
	ID     ProcID `json:"id"`
	Offset int64  `json:"offset"`
}

// StopProcRequest is the request of StopProc.
type StopProcRequest struct {
	ID ProcID `json:"id"`
	// Grace is the time between SIGTERM and SIGKILL.
	Grace time.Duration `json:"grace"`
}

// Exit is how a script ended.
type Exit struct {
	// Code is the exit code, or 128 plus the signal that killed the script.
	Code int `json:"code"`
	// Stopped means that the script ended after it was asked to.
	Stopped bool `json:"stopped,omitempty"`
	// Cause is what the node knows beyond the code, such as a lack of memory.
	Cause string `json:"cause,omitempty"`
	// Lost means that there is no code, as after a reboot. Cause says why.
	Lost  bool   `json:"lost,omitempty"`
	Usage *Usage `json:"usage,omitempty"`
}
