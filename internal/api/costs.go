package api

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// CostRequest picks the clusters that are on record or ran in the last Days. With 0 it picks all.
type CostRequest struct {
	Days     int  `json:"days,omitempty"`
	AllUsers bool `json:"all_users,omitempty"`
}

// ClusterCost is what one cluster has cost, going by its listed price. Disks and traffic are not counted.
type ClusterCost struct {
	Name  string `json:"name"`
	ID    string `json:"id"`
	Owner Caller `json:"owner"`
	Infra string `json:"infra"`
	// Workspace is empty for a cluster that was gone before costs were kept by workspace.
	Workspace string `json:"workspace"`
	// Status is TERMINATED for a cluster that is gone.
	Status    string         `json:"status"`
	NumNodes  int            `json:"num_nodes"`
	Offer     provider.Offer `json:"offer"`
	Resources task.Resources `json:"resources"`
	// Spans are the times in which it was paid for in full, oldest first.
	Spans      []Span        `json:"spans"`
	Duration   time.Duration `json:"duration"`
	GPUHours   float64       `json:"gpu_hours"`
	HourlyCost float64       `json:"hourly_cost"`
	Cost       float64       `json:"cost"`
	// IdleGPUHours are those of MeasuredGPUHours in which a GPU did nothing, and IdleCost is their share of the cost.
	MeasuredGPUHours float64 `json:"measured_gpu_hours"`
	IdleGPUHours     float64 `json:"idle_gpu_hours"`
	IdleCost         float64 `json:"idle_cost"`
}

// Span is a stretch of time. Ended is zero while it lasts.
type Span struct {
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
}

// CostReport lists the costs of clusters, latest first.
func (s *Service) CostReport(ctx context.Context, call Call, req CostRequest, _ event.Sink) ([]ClusterCost, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	since := time.UnixMilli(0)
	if req.Days > 0 {
		since = time.Now().AddDate(0, 0, -req.Days)
	}
	costs, err := costsSince(ctx, m, since)
	if err != nil {
		return nil, err
	}
	records, err := m.Store.Clusters(ctx)
	if err != nil {
		return nil, err
	}
	own := slices.DeleteFunc(slices.Clone(records), func(c *store.Cluster) bool { return c.OwnerID != call.Caller.ID && !req.AllUsers })
	if _, err := s.activities(ctx, call, m.Store, own); err != nil {
		return nil, err
	}
	times, err := m.Store.GPUTimes(ctx)
	statuses := map[string]string{}
	for _, c := range records {
		statuses[c.ID] = string(c.Status)
	}
	for i := range costs {
		costs[i].addIdleTime(times[costs[i].ID])
		if status, exists := statuses[costs[i].ID]; exists {
			costs[i].Status = status
		}
	}
	slices.Reverse(costs)
	return slices.DeleteFunc(costs, func(c ClusterCost) bool {
		return c.Owner.ID != call.Caller.ID && (!req.AllUsers || !call.Owns(c.Owner.ID))
	}), err
}

// addIdleTime counts a node that has half of a GPU for half of that GPU's time.
func (c *ClusterCost) addIdleTime(t wire.GPUTime) {
	perNode := c.Offer.Accelerator.Count
	if perNode == 0 || t.MeasuredSeconds == 0 {
		return
	}
	c.MeasuredGPUHours = min(t.MeasuredSeconds/3600*perNode/math.Ceil(perNode), c.GPUHours)
	c.IdleGPUHours = c.MeasuredGPUHours * t.IdleSeconds / t.MeasuredSeconds
	c.IdleCost = c.IdleGPUHours * c.Offer.HourlyCost / perNode
}

func costsSince(ctx context.Context, m *cluster.Manager, since time.Time) ([]ClusterCost, error) {
	usages, err := m.Store.Usages(ctx, since)
	var costs []ClusterCost
	positions, now := map[string]int{}, time.Now()
	for _, u := range usages {
		if _, seen := positions[u.ClusterID]; !seen {
			positions[u.ClusterID] = len(costs)
			costs = append(costs, ClusterCost{
				Name: u.ClusterName, ID: u.ClusterID, Owner: Caller{ID: u.OwnerID, Name: u.OwnerName}, Workspace: u.Workspace, Status: "TERMINATED",
			})
		}
		c := &costs[positions[u.ClusterID]]
		c.Cost += u.Duration(now).Hours() * u.HourlyCost()
		if u.Stopped {
			continue
		}
		c.Infra, c.NumNodes, c.Offer, c.Resources, c.HourlyCost = m.Describe(u.Offer.Place), u.Request.NumNodes, u.Offer,
			u.Request.Resources, u.HourlyCost()
		c.Spans = append(c.Spans, Span{u.Started, u.Ended})
		c.Duration += u.Duration(now)
		c.GPUHours += u.Duration(now).Hours() * u.GPUs()
	}
	return costs, err
}

func addCosts(ctx context.Context, m *cluster.Manager, clusters []Cluster) error {
	if !slices.ContainsFunc(clusters, func(c Cluster) bool { return c.Offer.HourlyCost > 0 }) {
		return nil
	}
	costs, err := costsSince(ctx, m, time.Now())
	byID := map[string]float64{}
	for _, c := range costs {
		byID[c.ID] = c.Cost
	}
	for i := range clusters {
		clusters[i].Cost = byID[clusters[i].ID]
	}
	return err
}
