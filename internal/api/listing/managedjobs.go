package listing

import (
	"cmp"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/api"
)

// ManagedTask is one element of `jobs queue -o json`. The keys are SkyPilot's.
type ManagedTask struct {
	JobID            int      `json:"job_id"`
	TaskID           int      `json:"task_id"`
	Workspace        string   `json:"workspace"`
	JobName          string   `json:"job_name"`
	TaskName         string   `json:"task_name"`
	Resources        string   `json:"resources"`
	SubmittedAt      *float64 `json:"submitted_at"`
	StartAt          *float64 `json:"start_at"`
	EndAt            *float64 `json:"end_at"`
	JobDuration      float64  `json:"job_duration"`
	RecoveryCount    int      `json:"recovery_count"`
	Status           string   `json:"status"`
	Pool             *string  `json:"pool"`
	IsPrimary        *bool    `json:"is_primary_in_job_group"`
	BatchTotal       *int     `json:"batch_total_batches"`
	BatchCompleted   *int     `json:"batch_completed_batches"`
	Cluster          *string  `json:"current_cluster_name"`
	JobIDOnPool      *int     `json:"job_id_on_pool_cluster"`
	Infra            *string  `json:"infra"`
	Cloud            *string  `json:"cloud"`
	Region           *string  `json:"region"`
	Zone             *string  `json:"zone"`
	ClusterResources *string  `json:"cluster_resources"`
	ScheduleState    string   `json:"schedule_state"`
	Details          *string  `json:"details"`
	FailureReason    *string  `json:"failure_reason"`
	Metadata         struct {
		GitCommit string `json:"git_commit,omitempty"`
	} `json:"metadata"`
	UserName string  `json:"user_name"`
	UserHash string  `json:"user_hash"`
	Priority int     `json:"priority"`
	UserYAML *string `json:"user_yaml"`
	// The rest are aloft's own. Costs are in USD.
	Cost     float64   `json:"cost"`
	Attempts []Attempt `json:"attempts"`
	// Position is its place among the waiting jobs, and Reason what it waits for.
	Position *int    `json:"queue_position"`
	Reason   *string `json:"queue_reason"`
	// Queues are its places in providers' own queues, and BurstAt is when burst_after lets it go to a paid cloud.
	Queues  []QueueEntry `json:"queues"`
	BurstAt *float64     `json:"burst_at"`
	// Deadline and Budget, in USD, are null if it has none.
	Deadline *Deadline `json:"deadline"`
	Budget   *float64  `json:"budget"`
	// Values is the job's point in a sweep.
	Values       map[string]string `json:"values"`
	MaxParallel  *int              `json:"max_parallel"`
	After        *string           `json:"after"`
	Schedule     *Schedule         `json:"schedule"`
	ScheduledBy  *int              `json:"scheduled_by"`
	ScheduledFor *float64          `json:"scheduled_for"`
	RetryOf      *int              `json:"retry_of"`
	RetriedBy    *int              `json:"retried_by"`
	Activity
}

// Schedule is when a managed job repeats.
type Schedule struct {
	Cron     string `json:"cron"`
	TimeZone string `json:"timezone"`
	// NextAt is null once the schedule has ended.
	NextAt *float64 `json:"next_at"`
}

// Deadline is api.JobDeadline, with times in seconds.
type Deadline struct {
	DueAt    int64   `json:"due_at"`
	Duration float64 `json:"duration"`
	Done     float64 `json:"done"`
	Saved    float64 `json:"saved"`
	Reported bool    `json:"reported"`
	Slack    float64 `json:"slack"`
	Savings  float64 `json:"savings"`
	Danger   *string `json:"danger"`
}

func deadlineOf(d *api.JobDeadline) *Deadline {
	if d == nil {
		return nil
	}
	return &Deadline{
		DueAt: d.Due.Unix(), Duration: d.Duration.Seconds(), Done: d.Done, Saved: d.Saved, Reported: d.Reported,
		Slack: d.Slack.Seconds(), Savings: d.Savings, Danger: orNull(d.Danger),
	}
}

// QueueEntry is a place in a provider's queue.
type QueueEntry struct {
	Infra  string   `json:"infra"`
	Reason *string  `json:"reason"`
	Since  *float64 `json:"since"`
}

// Attempt is one try at a task.
type Attempt struct {
	Number  int      `json:"number"`
	StartAt *float64 `json:"start_at"`
	EndAt   *float64 `json:"end_at"`
	Infra   *string  `json:"infra"`
	Cause   *string  `json:"cause"`
	Cost    float64  `json:"cost"`
}

// ManagedTasks has an element for each task of each job.
func ManagedTasks(jobs []api.ManagedJob) []ManagedTask {
	all := []ManagedTask{}
	seconds := func(t time.Time) *float64 {
		if t.IsZero() {
			return nil
		}
		return new(float64(t.UnixMilli()) / 1000)
	}
	for i := range jobs {
		job := &jobs[i]
		for index := range job.Tasks {
			t := &job.Tasks[index]
			last := LastPlaced(t)
			where := last.Placement
			row := ManagedTask{
				JobID: job.ID, TaskID: index, Workspace: job.Workspace, JobName: job.Name, TaskName: t.Name, Resources: t.Requested,
				SubmittedAt: seconds(job.Submitted), StartAt: seconds(t.Started), EndAt: seconds(t.Ended), JobDuration: t.Duration.Seconds(),
				RecoveryCount: t.Recoveries, Status: string(t.Status), Pool: orNull(job.Pool), Cluster: orNull(where.Cluster),
				Infra: orNull(where.Infra), Cloud: orNull(where.Place.Provider), Region: orNull(where.Place.Region), Zone: orNull(where.Place.Zone),
				ClusterResources: orNull(where.Resources), ScheduleState: ScheduleState(job), Details: orNull(t.Details),
				UserName: job.OwnerName, UserHash: job.OwnerID, Priority: job.Priority, UserYAML: orNull(t.YAML),
				Cost: t.Cost, Attempts: []Attempt{}, Activity: ActivityOf(t.Activity), Deadline: deadlineOf(t.Deadline), Budget: orNull(t.Rules.Budget),
			}
			row.Metadata.GitCommit, row.Queues, row.BurstAt = job.GitCommit, []QueueEntry{}, seconds(t.BurstsAt)
			reasons := []string{job.Reason}
			for _, e := range t.Queues {
				row.Queues, reasons = append(row.Queues, QueueEntry{e.Infra, orNull(e.Reason), seconds(e.Since)}), append(reasons, e.String())
			}
			if !t.Status.Ended() && t.Status != api.ManagedRunning {
				row.Position, row.Reason = orNull(job.Position), orNull(job.Reason)
				row.Details = cmp.Or(row.Details, orNull(strings.TrimPrefix(strings.Join(reasons, "; "), "; ")))
			}
			row.Values, row.MaxParallel, row.After = map[string]string{}, orNull(job.MaxParallel), orNull(job.After.String())
			row.ScheduledBy, row.ScheduledFor = orNull(job.ScheduledBy), seconds(job.ScheduledFor)
			row.RetryOf, row.RetriedBy = orNull(job.RetryOf), orNull(job.RetriedBy)
			for _, v := range job.Values {
				row.Values[v.Name] = v.Value
			}
			if s := job.Schedule; s != nil {
				row.Schedule = &Schedule{Cron: s.Cron, TimeZone: s.TimeZone}
				if !job.Status.Ended() {
					row.Schedule.NextAt = seconds(s.Next)
				}
			}
			if job.Group {
				row.IsPrimary = new(!t.Rules.Auxiliary)
			}
			if job.Pool != "" {
				row.JobIDOnPool = orNull(last.NodeJobID)
			}
			if t.Status.Ended() && t.Status != api.ManagedCancelled {
				row.FailureReason = row.Details
			}
			for n, a := range t.Attempts {
				entry := Attempt{Number: a.Number, StartAt: seconds(a.Started), EndAt: seconds(a.Ended), Cause: orNull(a.Cause)}
				entry.Cost = job.AttemptCosts[index][n]
				if a.Placement != nil {
					entry.Infra = &a.Placement.Infra
				}
				row.Attempts = append(row.Attempts, entry)
			}
			all = append(all, row)
		}
	}
	return all
}
