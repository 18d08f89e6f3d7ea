package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

// Activity sums up what a cluster was doing at a time.
type Activity struct {
	Taken time.Time `json:"taken"`
	// Problem says why something could not be measured.
	Problem string `json:"problem,omitempty"`
	Work
	// Jobs are those that ran, by their IDs on the cluster.
	Jobs map[int]Work `json:"jobs,omitempty"`
}

// Work is how busy a cluster or a job is.
type Work struct {
	// GPUUse is the mean percentage over the last minute.
	GPUUse      wire.Gauge    `json:"gpu_use"`
	GPUsIdleFor time.Duration `json:"gpus_idle_for,omitempty"`
	// SilentFor is the time since the last output. It is nil if no job runs.
	SilentFor *time.Duration `json:"silent_for,omitempty"`
	// StalledFor is set while a job is possibly hung.
	StalledFor time.Duration `json:"stalled_for,omitempty"`
}

// SaveReading replaces a cluster's latest reading, unless the cluster is gone. It needs no lease.
func (s *Store) SaveReading(ctx context.Context, c *Cluster, activity Activity, nodes []wire.NodeMetrics) error {
	times, err := one(ctx, s, "reading the cluster's GPU time", jsonColumn[map[string]wire.GPUTime],
		`SELECT gpu_times FROM cluster_readings WHERE cluster_id = $1`, c.ID)
	if errors.Is(err, ErrNotFound) {
		times = map[string]wire.GPUTime{}
	} else if err != nil {
		return err
	}
	for _, n := range c.Nodes {
		// A node that does not answer has no time, and an agent that was restarted may have forgotten its last minutes.
		if n.Index < len(nodes) && nodes[n.Index].GPUTime.MeasuredSeconds > times[n.Instance].MeasuredSeconds {
			times[n.Instance] = nodes[n.Index].GPUTime
		}
	}
	var total wire.GPUTime
	for t := range maps.Values(times) {
		total.MeasuredSeconds, total.IdleSeconds = total.MeasuredSeconds+t.MeasuredSeconds, total.IdleSeconds+t.IdleSeconds
	}
	_, err = s.exec(ctx, "saving the cluster's measurements", `INSERT INTO cluster_readings
		SELECT id, $3, $4, $5, CAST($6 AS DOUBLE PRECISION), CAST($7 AS DOUBLE PRECISION) FROM clusters WHERE name = $1 AND id = $2
		ON CONFLICT (cluster_id) DO UPDATE SET activity = excluded.activity, nodes = excluded.nodes, gpu_times = excluded.gpu_times,
		gpu_seconds = excluded.gpu_seconds, idle_gpu_seconds = excluded.idle_gpu_seconds`,
		c.Name, c.ID, toJSON(activity), toJSON(nodes), toJSON(times), total.MeasuredSeconds, total.IdleSeconds)
	return err
}

func jsonColumn[T any](rows *sql.Rows) (value T, _ error) {
	var text sql.RawBytes
	if err := rows.Scan(&text); err != nil {
		return value, err
	}
	err := json.Unmarshal(text, &value)
	return value, err
}

// byCluster reads a JSON column of the clusters that are on record, by their IDs.
func byCluster[T any](ctx context.Context, s *Store, column string) (map[string]T, error) {
	all := map[string]T{}
	_, err := collect(ctx, s, "reading the clusters' measurements", func(rows *sql.Rows) (struct{}, error) {
		var id string
		var text sql.RawBytes
		var value T
		if err := rows.Scan(&id, &text); err != nil {
			return struct{}{}, err
		}
		err := json.Unmarshal(text, &value)
		all[id] = value
		return struct{}{}, err
	}, `SELECT cluster_id, cluster_readings.`+column+` FROM cluster_readings JOIN clusters ON clusters.id = cluster_id WHERE activity <> ''`)
	return all, err
}

// Activities returns the latest activity of each cluster that has been measured, by its ID.
func (s *Store) Activities(ctx context.Context) (map[string]Activity, error) {
	return byCluster[Activity](ctx, s, "activity")
}

// NodeReadings is Activities for all that the nodes said.
func (s *Store) NodeReadings(ctx context.Context) (map[string][]wire.NodeMetrics, error) {
	return byCluster[[]wire.NodeMetrics](ctx, s, "nodes")
}

// GPUTimes returns how long the GPUs of each cluster that there has been were measured and were idle, by its ID.
func (s *Store) GPUTimes(ctx context.Context) (map[string]wire.GPUTime, error) {
	all := map[string]wire.GPUTime{}
	_, err := collect(ctx, s, "reading the clusters' GPU time", func(rows *sql.Rows) (struct{}, error) {
		var id string
		var t wire.GPUTime
		err := rows.Scan(&id, &t.MeasuredSeconds, &t.IdleSeconds)
		all[id] = t
		return struct{}{}, err
	}, `SELECT cluster_id, gpu_seconds, idle_gpu_seconds FROM cluster_readings WHERE gpu_seconds > 0`)
	return all, err
}

// dropReading keeps only the GPU time of a cluster.
func (s *Store) dropReading(ctx context.Context, c *Cluster) error {
	_, err := s.exec(ctx, "removing the cluster's measurements",
		`UPDATE cluster_readings SET activity = '', nodes = '', gpu_times = '{}' WHERE cluster_id = $1`, c.ID)
	return err
}
