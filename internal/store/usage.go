package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

// Usage is a span of time in which a cluster was paid for. It outlives the cluster.
type Usage struct {
	ClusterID   string
	ClusterName string
	OwnerID     string
	OwnerName   string
	// Workspace is empty for a cluster that was gone before workspaces were recorded here.
	Workspace string
	Offer     provider.Offer
	Request   provider.Request
	Started   time.Time
	// Ended is zero while the cluster runs.
	Ended time.Time
	// Stopped means that it was stopped, and billed at Offer.StoppedCost.
	Stopped bool
}

// billedRequest is what a span keeps of its cluster's request.
type billedRequest struct {
	provider.Request
	Stopped bool `json:"stopped,omitempty"`
}

// Duration is how much of the span has passed by now.
func (u Usage) Duration(now time.Time) time.Duration {
	if !u.Ended.IsZero() {
		now = u.Ended
	}
	return max(0, now.Sub(u.Started))
}

// HourlyCost is for all the nodes, in USD.
func (u Usage) HourlyCost() float64 {
	if u.Stopped {
		return u.Offer.StoppedCost * float64(u.Request.NumNodes)
	}
	return u.Offer.HourlyCost * float64(u.Request.NumNodes)
}

// GPUs is for all the nodes.
func (u Usage) GPUs() float64 {
	if u.Stopped {
		return 0
	}
	return u.Offer.Accelerator.Count * float64(u.Request.NumNodes)
}

// StartUsage opens a span, unless the cluster has an open one. Where a stopped cluster has a rate of its own,
// it ends the open span, and the new one has the rate of the cluster's present status.
func (s *Store) StartUsage(ctx context.Context, c *Cluster, at time.Time) error {
	request := billedRequest{Request: provider.Request{Resources: c.Request.Resources, NumNodes: c.Request.NumNodes}}
	if c.Offer.StoppedCost > 0 {
		request.Stopped = c.Status == Stopped
		if err := s.EndUsage(ctx, c, at); err != nil {
			return err
		}
	}
	_, err := s.exec(ctx, "recording the cluster's cost", `INSERT INTO cluster_usage
		(cluster_id, cluster_name, owner_id, owner_name, workspace, offer, request, started_at, ended_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0) ON CONFLICT DO NOTHING`,
		c.ID, c.Name, c.OwnerID, c.OwnerName, c.Workspace, toJSON(c.Offer), toJSON(request), at.UnixMilli())
	return err
}

// EndUsage closes the cluster's open span, if it has one.
func (s *Store) EndUsage(ctx context.Context, c *Cluster, at time.Time) error {
	_, err := s.exec(ctx, "recording the cluster's cost",
		`UPDATE cluster_usage SET ended_at = $2 WHERE cluster_id = $1 AND ended_at = 0`, c.ID, at.UnixMilli())
	return err
}

// Usages returns, oldest first, all the spans of each cluster that has been paid for since a time or is on record.
func (s *Store) Usages(ctx context.Context, since time.Time) ([]Usage, error) {
	return s.usages(ctx, `cluster_id IN (SELECT cluster_id FROM cluster_usage WHERE ended_at >= $1 UNION SELECT id FROM clusters)`, since)
}

// RecentUsages returns the spans that are open, or have ended since a time.
func (s *Store) RecentUsages(ctx context.Context, since time.Time) ([]Usage, error) {
	return s.usages(ctx, `ended_at = 0 OR ended_at >= $1`, since)
}

// BilledSince says, by the ID of each cluster, when it last came up or stopped.
func (s *Store) BilledSince(ctx context.Context) (map[string]time.Time, error) {
	since := map[string]time.Time{}
	_, err := collect(ctx, s, "reading costs", func(rows *sql.Rows) (id string, err error) {
		var started int64
		err = rows.Scan(&id, &started)
		since[id] = time.UnixMilli(started)
		return id, err
	}, `SELECT cluster_id, started_at FROM cluster_usage WHERE ended_at = 0`)
	return since, err
}

func (s *Store) usages(ctx context.Context, condition string, since time.Time) ([]Usage, error) {
	return collect(ctx, s, "reading costs", func(rows *sql.Rows) (u Usage, err error) {
		var started, ended int64
		var offer, request sql.RawBytes
		err = rows.Scan(&u.ClusterID, &u.ClusterName, &u.OwnerID, &u.OwnerName, &u.Workspace, &offer, &request, &started, &ended)
		if err != nil {
			return u, err
		}
		u.Started = time.UnixMilli(started)
		if ended != 0 {
			u.Ended = time.UnixMilli(ended)
		}
		var billed billedRequest
		if err := errors.Join(json.Unmarshal(offer, &u.Offer), json.Unmarshal(request, &billed)); err != nil {
			return u, fmt.Errorf("the costs of %s are damaged: %w", u.ClusterName, err)
		}
		u.Request, u.Stopped = billed.Request, billed.Stopped
		return u, nil
	}, `SELECT cluster_id, cluster_name, owner_id, owner_name, workspace, offer, request, started_at, ended_at FROM cluster_usage
		WHERE `+condition+` ORDER BY started_at`, since.UnixMilli())
}
