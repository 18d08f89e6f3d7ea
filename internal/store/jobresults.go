package store

import (
	"context"
	"strconv"
	"time"
)

// ResultRules says what is done for a task beside running it.
type ResultRules struct {
	Artifacts bool `json:"artifacts,omitempty"`
	// KeepFailed is how long its machines stay after it has failed.
	KeepFailed time.Duration `json:"keep_failed,omitempty"`
	// Notify has, for each of the task's webhooks, the states that it is told of.
	Notify [][]string `json:"notify,omitempty"`
}

// JobArtifacts is the files that were kept of a task.
type JobArtifacts struct {
	// Tries counts the controllers that have begun to collect them, and Collected means that no more will.
	Tries     int  `json:"tries"`
	Collected bool `json:"collected,omitempty"`
	// Snapshot is empty if nothing was kept.
	Snapshot string `json:"snapshot,omitempty"`
	Files    int    `json:"files"`
	Bytes    int64  `json:"bytes"`
	// LeftOut has a sentence for each reason why something was not kept.
	LeftOut []string `json:"left_out,omitempty"`
}

// JobNotice is a change of a task's state that one of its webhooks has yet to be told of.
type JobNotice struct {
	// Number counts the task's notices, from 1. Webhook is an index of ResultRules.Notify.
	Number  int       `json:"number"`
	Webhook int       `json:"webhook"`
	Time    time.Time `json:"time"`
	Status  JobStatus `json:"status"`
	Cause   string    `json:"cause,omitempty"`
	// Attempt and Epoch are those of the task's latest attempt at the time, if it had one.
	Attempt int `json:"attempt,omitempty"`
	Epoch   int `json:"epoch,omitempty"`
}

// JobOutbox holds a task's notices. It is part of the job's record, so a change of state and its notices are saved together.
type JobOutbox struct {
	// Status is the latest that notices were made for, and Count is how many have been made in all.
	Status  JobStatus   `json:"status"`
	Count   int         `json:"count"`
	Pending []JobNotice `json:"pending,omitempty"`
	// AtRisk means that notices were made for the danger that the task's deadline is in.
	AtRisk bool `json:"at_risk,omitempty"`
}

// AwaitsArtifacts reports whether the task's last attempt has ended, and its artifacts have yet to be collected.
func (t *JobTask) AwaitsArtifacts() bool {
	a := t.Latest()
	isLast := t.Status.Ended() || t.Status == JobCancelling
	return t.Rules.Artifacts && !t.Artifacts.Collected && isLast && a != nil && a.Placement != nil && !a.Ended.IsZero() && a.Released.IsZero()
}

// KeptUntil is when a failed task gives up the machines that keep_failed has left it. It is zero if the task has none.
func (t *JobTask) KeptUntil() time.Time {
	a := t.Latest()
	failed := t.Status == JobFailed || t.Status == JobFailedSetup
	if !failed || t.Rules.KeepFailed == 0 || a == nil || a.Placement == nil || a.Lost || !a.Released.IsZero() {
		return time.Time{}
	}
	return t.withinBudget(a.Ended.Add(t.Rules.KeepFailed))
}

// KeepsMachines reports whether keep_failed has left any of the job's tasks its machines.
func (j *ManagedJob) KeepsMachines() bool {
	for i := range j.Tasks {
		if !j.Tasks[i].KeptUntil().IsZero() {
			return true
		}
	}
	return false
}

const (
	artifactsHolder = "artifacts/"
	// jobsArtifacts selects the snapshots of the row of managed_jobs that an outer query is on.
	jobsArtifacts = `SELECT snapshot_id FROM snapshot_holds WHERE holder = '` + artifactsHolder + `' || managed_jobs.id`
)

// HoldArtifacts keeps an owner's snapshot for as long as a job's logs.
func (s *Store) HoldArtifacts(ctx context.Context, job int, ownerID, snapshot string) error {
	return s.HoldSnapshot(ctx, artifactsHolder+strconv.Itoa(job), ownerID, snapshot)
}

// pruneArtifacts returns the statements that drop the artifacts of the jobs that meet a condition. They can be repeated.
func pruneArtifacts(condition string) []string {
	holders := `holder IN (SELECT '` + artifactsHolder + `' || id FROM managed_jobs WHERE ` + condition + `)`
	snapshots := `(SELECT snapshot_id FROM snapshot_holds WHERE ` + holders + `)`
	return []string{
		`UPDATE packs SET written_at = 0 WHERE id IN (SELECT pack_id FROM snapshot_packs WHERE snapshot_id IN ` + snapshots + `)`,
		`DELETE FROM snapshots WHERE id IN ` + snapshots,
		`DELETE FROM snapshot_holds WHERE ` + holders,
	}
}
