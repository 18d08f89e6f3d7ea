package wire

import "time"

// ReadProgress returns what a managed job has reported of its progress.
const ReadProgress Method[ProgressRequest, Progress] = "jobs.progress"

// ProgressVariable names the file to which a managed job may append its reports.
const ProgressVariable = "ALOFT_PROGRESS_FILE"

// A job with a budget is stopped BudgetGrace before its machines begin to go, which is BudgetTeardown before its money is spent.
const (
	BudgetGrace    = 2 * time.Minute
	BudgetTeardown = time.Minute
	BudgetReserve  = BudgetGrace + BudgetTeardown
)

// ProgressRequest is the request of ReadProgress.
type ProgressRequest struct {
	ID int `json:"id"`
	// FundedFor, if set, replaces that of the JobSpec, and counts from now.
	FundedFor time.Duration `json:"funded_for,omitempty"`
}

// Progress holds lengths of time, and no times, since the node's clock may differ from its caller's.
type Progress struct {
	// RunningFor is since the job's run script began. It is 0 before that.
	RunningFor time.Duration `json:"running_for,omitempty"`
	// Lines is the end of the job's file, which was last written Age ago.
	Lines string        `json:"lines,omitempty"`
	Age   time.Duration `json:"age,omitempty"`
}
