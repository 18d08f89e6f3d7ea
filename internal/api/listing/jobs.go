package listing

import (
	"time"

	"github.com/aloft-run/aloft/internal/api"
)

// Job is one job of `queue -o json`. The keys are SkyPilot's.
type Job struct {
	ID          int      `json:"job_id"`
	Name        *string  `json:"job_name"`
	Username    string   `json:"username"`
	UserHash    string   `json:"user_hash"`
	SubmittedAt *float64 `json:"submitted_at"`
	StartAt     *float64 `json:"start_at"`
	EndAt       *float64 `json:"end_at"`
	Resources   string   `json:"resources"`
	Status      string   `json:"status"`
	LogPath     string   `json:"log_path"`
	Metadata    struct {
		GitCommit     string `json:"git_commit,omitempty"`
		FailureReason string `json:"failure_reason,omitempty"`
	} `json:"metadata"`
}

// Jobs has an element for each job.
func Jobs(jobs []api.Job) []Job {
	seconds := func(t time.Time) *float64 {
		if t.IsZero() {
			return nil
		}
		return new(float64(t.UnixMicro()) / 1e6)
	}
	all := make([]Job, len(jobs))
	for i, job := range jobs {
		all[i] = Job{
			ID: job.ID, Name: orNull(job.Name), Username: job.User, UserHash: job.UserID, SubmittedAt: seconds(job.Submitted),
			StartAt: seconds(job.Started), EndAt: seconds(job.Ended), Resources: job.Resources, Status: string(job.Status), LogPath: job.LogDir,
		}
		all[i].Metadata.GitCommit, all[i].Metadata.FailureReason = job.GitCommit, job.Reason
	}
	return all
}
