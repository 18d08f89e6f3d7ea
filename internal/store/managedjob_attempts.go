package store

import (
	"cmp"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

// JobAttempt is one try at a task.
type JobAttempt struct {
	Number int `json:"number"`
	Epoch  int `json:"epoch"`
	// It waits for machines from Began, runs from Started, and has given them up by Released.
	Began    time.Time `json:"began"`
	Started  time.Time `json:"started,omitzero"`
	Ended    time.Time `json:"ended,omitzero"`
	Released time.Time `json:"released,omitzero"`
	// Gone is set if its machines went while its controller was away. It is the latest that they can have gone.
	Gone time.Time `json:"gone,omitzero"`
	// Placement is nil until it has machines. NodeJobID is its job on their queue.
	Placement *Placement `json:"placement,omitempty"`
	NodeJobID int        `json:"node_job_id,omitempty"`
	// Cause says why it did not succeed. Lost means that the infrastructure was at fault.
	Cause string `json:"cause,omitempty"`
	Lost  bool   `json:"lost,omitempty"`
	// Healed is set if it ended in a faulty GPU or a hang, and its recovery used up no restart.
	Healed wire.Cause `json:"healed,omitempty"`
	// Preemption is set before the attempt is told to give its machines up, for another job or for a move.
	Preemption *Preemption `json:"preemption,omitempty"`
	// Limited is when a limit last held it back. It is kept only for burst_after.
	Limited time.Time `json:"limited,omitzero"`
	// Queues are its places in providers' queues. Once it has a Placement, they stay until the other clusters are gone.
	Queues []QueueEntry `json:"queues,omitempty"`
}

// QueueEntry is a place in a provider's queue.
type QueueEntry struct {
	Queue string    `json:"queue"`
	Since time.Time `json:"since"`
	// Infra and Reason are for display. The reason is in the provider's words.
	Infra  string `json:"infra"`
	Reason string `json:"reason,omitempty"`
}

// Preemption says when an attempt was told to end, and how long it has.
type Preemption struct {
	At    time.Time     `json:"at"`
	Grace time.Duration `json:"grace"`
	// Move is set if it is for the task's own deadline, and is then the attempt's cause.
	Move string `json:"move,omitempty"`
}

// Placement is the machines of an attempt.
type Placement struct {
	Cluster   string         `json:"cluster"`
	ClusterID string         `json:"cluster_id"`
	Place     provider.Place `json:"place"`
	// Infra and Resources are for display.
	Infra     string   `json:"infra"`
	Resources string   `json:"resources"`
	IPs       []string `json:"ips"`
	// HourlyCost, in USD, runs from Since. It is 0 on a pool, which is paid for with or without jobs.
	HourlyCost float64   `json:"hourly_cost,omitempty"`
	Since      time.Time `json:"since"`
	// IdleLimit is how long the machines stay with no job and no controller. It is 0 if they cannot end themselves.
	IdleLimit time.Duration `json:"idle_limit,omitempty"`
	// GPUs counts the accelerators of all its nodes, which have that name. It is 0 on a pool.
	GPUs        float64 `json:"gpus,omitempty"`
	Accelerator string  `json:"accelerator,omitempty"`
	// Share is how much of a pool's worker it holds.
	Share WorkerFraction `json:"share,omitzero"`
	// Purchase is set for a task with a deadline.
	Purchase Purchase `json:"purchase,omitzero"`
}

// WorkerFraction holds fractions of a worker's resources.
type WorkerFraction struct {
	CPUs    float64 `json:"cpus"`
	Memory  float64 `json:"memory"`
	Devices float64 `json:"devices"`
}

// Duration is how long the attempt has run.
func (a *JobAttempt) Duration(now time.Time) time.Duration { return span(a.Started, a.Ended, now) }

// Cost is what its machines have cost, in USD.
func (a *JobAttempt) Cost(now time.Time) float64 {
	if a.Placement == nil {
		return 0
	}
	return a.Placement.HourlyCost * span(a.Placement.Since, cmp.Or(a.Gone, a.Released), now).Hours()
}

func span(start, end, now time.Time) time.Duration {
	if start.IsZero() {
		return 0
	} else if end.IsZero() {
		end = now
	}
	return max(0, end.Sub(start))
}
