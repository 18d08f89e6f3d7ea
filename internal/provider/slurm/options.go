package slurm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/slurm/commands"
)

// placement is how an offer is submitted.
type placement struct {
	// Options are sbatch's.
	Options []string `json:"options"`
	// Arches are those that the nodes may have, as uname names them.
	Arches []string `json:"arches,omitempty"`
	// Runtime and Image are set for a container.
	Runtime string `json:"runtime,omitempty"`
	Image   string `json:"image,omitempty"`
}

func (pl placement) encode() json.RawMessage {
	text, _ := json.Marshal(pl) // plain structs always encode
	return text
}

// A job is told of its time limit a tenth of that limit ahead, within these bounds.
const (
	shortestDefaultNotice = 10 * time.Second
	longestDefaultNotice  = 5 * time.Minute
)

var optionName = regexp.MustCompile(`^[a-z][a-z0-9-]+$`)

// checkOption refuses an option of sbatch's that would undo one of aloft's.
func checkOption(option string) error {
	if !optionName.MatchString(option) {
		return fmt.Errorf("slurm.sbatch_options has %q, which is not the long name of an option, such as account", option)
	}
	abbreviates := func(name string) bool { return strings.HasPrefix(name, option) } // sbatch takes cluster for clusters
	for _, reserved := range []struct{ options, why string }{
		{"partition clusters", "name them in infra, as slurm/CLUSTER/PARTITION"},
		{"nodes ntasks ntasks-per-node ntasks-per-gpu array", "set num_nodes; the task's own srun can start more tasks"},
		{"cpus-per-task cpus-per-gpu", "set cpus"},
		{"mem", "set memory"},
		{"gres gpus gpus-per-node gpus-per-socket gpus-per-task", "set accelerators"},
		{"signal", "set slurm.time_limit_notice"},
		{"container-image", "set image_id"},
		{"requeue no-requeue no-kill", "an allocation that is lost ends, and a managed job goes on in a new one"},
		{"job-name output error input open-mode chdir export export-file uid gid", "aloft sets up the batch job itself"},
		{"wrap wait wait-all-nodes parsable test-only quiet help usage version", "aloft submits the job and follows it"},
	} {
		if slices.ContainsFunc(strings.Fields(reserved.options), abbreviates) {
			return fmt.Errorf("cannot honour slurm.sbatch_options.%s: %s", option, reserved.why)
		}
	}
	return nil
}

// options returns what sbatch is given for the fit, and notes its time limit.
func (f *fit) options(partition commands.Partition, req provider.Request, settings PartitionSettings) (all []string, _ error) {
	for _, option := range slices.Sorted(maps.Keys(settings.Options)) {
		if err := checkOption(option); err != nil {
			return nil, err
		} else if value := settings.Options[option]; value == "" {
			all = append(all, "--"+option)
		} else {
			all = append(all, "--"+option+"="+value)
		}
	}
	all = append(all, "--partition="+partition.Name, "--nodes="+strconv.Itoa(req.NumNodes), fmt.Sprintf("--cpus-per-task=%.0f", f.CPUs))
	if isOwn := settings.Options["mem-per-cpu"]+settings.Options["mem-per-gpu"] != ""; isOwn && req.Resources.MemoryGB.Value > 0 {
		return nil, errors.New("both memory and a mem-per option under slurm.sbatch_options are set; remove one")
	} else if !isOwn && f.asksForMemory {
		all = append(all, fmt.Sprintf("--mem=%.0fM", math.Ceil(f.MemoryGB*1024)))
	}
	if count := f.Accelerator.Count; count > 0 {
		all = append(all, fmt.Sprintf("--gres=%s:%.0f", strings.TrimSuffix("gpu:"+f.gresType, ":"), count))
	}

	limit, err := timeLimit(partition, settings.Options["time"])
	if err != nil {
		return nil, err
	}
	// With no limit, none is asked for: a job that asks for UNLIMITED waits behind every reservation for maintenance.
	if settings.Options["time"] == "" && limit > 0 {
		all = append(all, "--time="+commands.FormatTime(limit))
	}
	limit = cmp.Or(limit, partition.DefaultTime)
	notice := min(max(limit/10, shortestDefaultNotice), longestDefaultNotice)
	if limit == 0 { // the account may have a limit of its own
		notice = longestDefaultNotice
	}
	notice = cmp.Or(time.Duration(settings.Notice)*time.Second, notice)
	if limit > 0 && notice >= limit {
		return nil, fmt.Errorf("the job would be told to stop as it starts, %s before its time limit of %s; "+
			"raise slurm.sbatch_options.time, or lower slurm.time_limit_notice", notice, commands.FormatTime(limit))
	} else if limit > 0 {
		f.notes = append(f.notes, fmt.Sprintf("Slurm ends the cluster after %s, and jobs get SIGTERM %s before that.",
			commands.FormatTime(limit), commands.FormatTime(notice)))
	}
	return append(all, fmt.Sprintf("--signal=B:USR1@%.0f", notice.Seconds())), nil
}

// timeLimit is the user's, or else the partition's longest. Slurm accepts a longer one, and then never starts the job.
func timeLimit(partition commands.Partition, written string) (time.Duration, error) {
	if written == "" {
		return partition.MaxTime, nil
	}
	limit, err := commands.ParseTime(written)
	if err != nil {
		return 0, fmt.Errorf("slurm.sbatch_options.time: %w", err)
	}
	// Slurm counts in whole minutes.
	if limit = (limit + time.Minute - 1).Truncate(time.Minute); partition.MaxTime > 0 && (limit == 0 || limit > partition.MaxTime) {
		return 0, fmt.Errorf("slurm.sbatch_options.time is %s, and the partition allows %s; "+
			"lower it, or remove it", written, commands.FormatTime(partition.MaxTime))
	}
	return limit, nil
}

// adviceFor names the setting for the refusals that a site's defaults cause. It is empty, or is to follow what Slurm said.
func adviceFor(said string) string {
	switch {
	case strings.Contains(said, "MaxWallDuration"):
		return "; aloft asks for the partition's longest time, so set slurm.sbatch_options.time to what your account and QoS allow"
	case strings.Contains(said, "Invalid account"):
		return "; name your account in slurm.sbatch_options.account"
	}
	return ""
}
