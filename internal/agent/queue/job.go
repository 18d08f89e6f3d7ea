package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/agent/joblog"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	stepSetup = wire.StepSetup
	stepRun   = wire.StepRun
)

// job is a job's record on disk, and what its driver needs in memory. The
// queue's lock guards the exported fields.
type job struct {
	wire.Job
	Spec wire.JobSpec `json:"spec"`
	// Slots is what the job holds on each of its nodes, in rank order.
	Slots []slot `json:"slots,omitempty"`
	// Step is the step under way. PIDs is set once it has started on all its nodes.
	Step string `json:"step,omitempty"`
	PIDs []int  `json:"pids,omitempty"`
	// Released means that no process of the job is left and its log is complete.
	// A cancelled job has ended before that.
	Released bool `json:"released,omitempty"`
	// Grace is what the job's cancellation gives it between SIGTERM and SIGKILL, if not the usual.
	Grace time.Duration `json:"grace,omitempty"`
	// RunStarted is when its run script began, and FundedUntil when its budget is spent, if it has one.
	RunStarted  time.Time `json:"run_started,omitzero"`
	FundedUntil time.Time `json:"funded_until,omitzero"`

	log       *joblog.Log
	cancelled context.Context //nolint:containedctx // ends when the user cancels the job
	cancel    context.CancelFunc
}

var unsafeInPath = regexp.MustCompile(`[^a-zA-Z0-9._-]+`)

// claimLogDir makes a new job's folder, and returns it as wire.Job.LogDir.
// A folder that exists is another cluster's, on a disk that the two share.
func claimLogDir(home string, id int, name string) (string, error) {
	first := fmt.Sprintf("sky_logs/%d-%.200s", id, unsafeInPath.ReplaceAllString(cmp.Or(name, "task"), "_"))
	err := os.MkdirAll(filepath.Join(home, path.Dir(first)), 0o755)
	for dir, n := first, 2; err == nil; dir, n = first+"."+strconv.Itoa(n), n+1 {
		if err = os.Mkdir(filepath.Join(home, dir), 0o755); err == nil {
			return "~/" + dir, nil
		} else if errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	return "", fmt.Errorf("making the log's folder: %w", err)
}

// logDir is the job's folder, relative to a node's home.
func (j *job) logDir() string { return strings.TrimPrefix(j.LogDir, "~/") }

// overdue is ready when the job reaches its max_duration. It is nil if the job has none.
func (j *job) overdue() <-chan time.Time {
	if j.Spec.MaxDuration <= 0 {
		return nil
	}
	return time.After(time.Until(j.Started.Add(j.Spec.MaxDuration)))
}

// rank is one node's part in a step.
type rank struct {
	node int
	spec wire.ProcSpec
	// label is the log prefix, as a format for the process ID.
	label string
}

// ranks lays out a step. Setup runs on every node of the cluster, run on the job's own.
func (j *job) ranks(step string, config wire.ClusterConfig, clusterInfo string) []rank {
	nodes := make([]int, 0, len(config.Nodes))
	if step == stepSetup {
		for node := range config.Nodes {
			nodes = append(nodes, node)
		}
	} else {
		for _, s := range j.Slots {
			nodes = append(nodes, s.Node)
		}
	}
	ips := make([]string, len(nodes))
	for i, node := range nodes {
		ips[i] = config.Nodes[node].IP
	}
	gpus := strconv.Itoa(int(math.Ceil(j.Spec.Devices)))
	if j.Spec.TPU {
		gpus = "0"
	}
	stamp := j.Submitted.Format("2006-01-02-15-04-05") + fmt.Sprintf("-%06d", j.Submitted.Nanosecond()/1000)

	ranks := make([]rank, len(nodes))
	for i, node := range nodes {
		env := map[string]string{"SKYPILOT_TASK_ID": fmt.Sprintf("sky-%s_%s_%d", stamp, config.Info.Name, j.ID)}
		if j.Spec.HangTimeout > 0 { // for wire.ByAborting
			env["PYTHONFAULTHANDLER"] = "1"
		}
		maps.Copy(env, j.Spec.Env)
		env["SKYPILOT_NUM_NODES"] = strconv.Itoa(j.Spec.NumNodes)
		env["SKYPILOT_CLUSTER_INFO"] = clusterInfo
		env["SKYPILOT_USER"] = j.User
		r := rank{node: node, spec: wire.ProcSpec{ID: wire.ProcID{Job: j.ID, Step: step}, Env: env, JobName: j.Name, Rank: i}}
		env[wire.StepVariable] = r.spec.ID.String()

		file := step + ".log"
		if step == stepSetup {
			env["SKYPILOT_SETUP_NODE_RANK"] = strconv.Itoa(i)
			env["SKYPILOT_SETUP_NODE_IPS"] = strings.Join(ips, "\n")
			env["SKYPILOT_SETUP_NUM_GPUS_PER_NODE"] = gpus
			r.spec.Script, r.spec.Unset, r.label = j.Spec.Setup, []string{"CUDA_VISIBLE_DEVICES"}, "(setup pid=%d) "
			r.spec.KeepsBackground = true
			if node > 0 { // nodes may share the folder
				file = step + "-" + wire.NodeName(node) + ".log"
			}
		} else {
			env["SKYPILOT_NODE_RANK"] = strconv.Itoa(i)
			env["SKYPILOT_NODE_IPS"] = strings.Join(ips, "\n")
			env["SKYPILOT_NUM_GPUS_PER_NODE"] = gpus
			env["SKYPILOT_INTERNAL_JOB_ID"] = strconv.Itoa(j.ID)
			if _, own := j.Spec.Env["CUDA_VISIBLE_DEVICES"]; !own {
				env["CUDA_VISIBLE_DEVICES"] = j.visibleDevices(j.Slots[i], config.Nodes[node])
			}
			for _, device := range j.Slots[i].Devices {
				r.spec.GPUs = max(r.spec.GPUs, device+1)
			}
			r.spec.Script, r.spec.Workdir, r.label = j.Spec.Run, j.Spec.Workdir, j.runLabel(i, node, config)
			r.spec.Artifacts = j.Spec.Artifacts
			if len(config.Nodes) > 1 {
				file = fmt.Sprintf("%d-%s.log", i, wire.NodeName(node))
			}
		}
		r.spec.Log = path.Join(j.logDir(), "tasks", file)
		ranks[i] = r
	}
	return ranks
}

func (j *job) visibleDevices(s slot, node wire.Member) string {
	var names []string
	for _, device := range s.Devices {
		if device < len(node.Devices) && !j.Spec.TPU {
			names = append(names, node.Devices[device])
		}
	}
	return strings.Join(names, ",")
}

func (j *job) runLabel(rank, node int, config wire.ClusterConfig) string {
	literal := strings.NewReplacer("%", "%%").Replace
	switch {
	case len(config.Nodes) == 1 && j.Name == "":
		return "(task, pid=%d) "
	case len(config.Nodes) == 1:
		return "(" + literal(j.Name) + ", pid=%d) "
	case node == 0:
		return fmt.Sprintf("(head, rank=%d, pid=%%d) ", rank)
	}
	return fmt.Sprintf("(%s, rank=%d, pid=%%d, ip=%s) ", wire.NodeName(node), rank, literal(config.Nodes[node].IP))
}
