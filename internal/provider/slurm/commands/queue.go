package commands

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These list jobs for ParseJobs. Without --all, squeue leaves out those of hidden partitions. Slurm remembers a job for some minutes
// after it has ended. The names of other users' jobs are not asked for.
const (
	OwnJobsScript     = `SLURM_TIME_FORMAT=%s squeue --noheader --all --user="$(id -un)" --states=all --format='%i|%T|%Q|%P|%S|%r|%j'`
	PendingJobsScript = `squeue --noheader --all --states=PENDING --format='%i|%T|%Q|%P|||'`
)

// Job is a line of squeue.
type Job struct {
	ID       int
	State    string
	Priority int64
	// Partitions has several entries for a job that waits in each.
	Partitions []string
	// Start is an estimate while the job waits, and is zero if Slurm has none.
	Start        time.Time
	Reason, Name string
}

// ParseJobs passes over lines that are no jobs. An array counts as one job.
func ParseJobs(output string) (jobs []Job) {
	for line := range strings.Lines(output) {
		columns := strings.SplitN(strings.TrimSpace(line), "|", 7)
		number, _, _ := strings.Cut(strings.ReplaceAll(columns[0], "+", "_"), "_")
		id, err := strconv.Atoi(number)
		if err != nil || len(columns) < 7 {
			continue
		}
		job := Job{ID: id, State: columns[1], Partitions: strings.Split(columns[3], ","), Reason: columns[5], Name: columns[6]}
		job.Priority, _ = strconv.ParseInt(columns[2], 10, 64) // 0 is last in the queue
		if seconds, err := strconv.ParseInt(columns[4], 10, 64); err == nil {
			job.Start = time.Unix(seconds, 0)
		}
		jobs = append(jobs, job)
	}
	return jobs
}

// IsPending reports whether the job waits for nodes.
func (j Job) IsPending() bool {
	return slices.Contains([]string{"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}, j.State)
}

// IsCompleting reports whether the job is over, but may still have processes.
func (j Job) IsCompleting() bool { return j.State == "COMPLETING" || j.State == "STAGE_OUT" }

// HasEnded reports whether nothing is left of the job. A state that aloft does not know counts as running.
func (j Job) HasEnded() bool {
	ended := []string{"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
	return slices.Contains(ended, j.State)
}

// IsLive reports whether the job runs or may yet.
func (j Job) IsLive() bool { return j.ID != 0 && !j.HasEnded() && !j.IsCompleting() }

// IsAhead reports whether Slurm would consider the job before another that waits in a partition.
func (j Job) IsAhead(other Job, partition string) bool {
	return j.IsPending() && slices.Contains(j.Partitions, partition) &&
		(j.Priority > other.Priority || j.Priority == other.Priority && j.ID < other.ID)
}

// Fate says what Slurm did to a job. It is empty if the job ended by itself.
func (j Job) Fate() string {
	return map[string]string{
		"BOOT_FAIL": "had a node that did not boot", "CANCELLED": "was cancelled", "DEADLINE": "missed its deadline",
		"NODE_FAIL": "lost a node", "PREEMPTED": "was preempted", "TIMEOUT": "reached its time limit",
	}[j.State]
}

// neverStarts matches the reasons of a job that Slurm has accepted, and that breaks a limit on each job.
// PartitionNodeLimit and PartitionConfig are not among them, since Slurm also gives those while nodes are down.
// Nor is InvalidAccount: sbatch itself refuses a wrong account, and a site without accounting may give that reason until it backfills.
var neverStarts = regexp.MustCompile(`^(PartitionTimeLimit|BadConstraints|DependencyNeverSatisfied|InvalidQOS|` +
	`(Account|QOS)NotAllowed|(Assoc|QOS)Max\w*Per(Job|Node)(Limit)?|QOSMin\w+|MaxMemPerLimit)$`)

// CanNeverStart reports whether waiting cannot help a pending job.
func (j Job) CanNeverStart() bool { return j.IsPending() && neverStarts.MatchString(j.Reason) }

var lasting = regexp.MustCompile(`(?i)invalid|unrecognized option|requires an argument|is ambiguous|PerJob|not permitted|permission denied`)

// IsLastingRefusal reports whether sbatch would say the same later, as it would not of a full queue or of a controller that is away.
func IsLastingRefusal(said string) bool { return lasting.MatchString(said) }
