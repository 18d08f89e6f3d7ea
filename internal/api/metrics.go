package api

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// A list asks at most listAsks clusters, and only those whose reading is older than listTrusts. It gives them listWaits.
	listAsks   = 32
	listTrusts = 30 * time.Second
	listWaits  = 2 * time.Second
	// ReadingLasts is how long a reading is shown, for a cluster that has not been asked since.
	ReadingLasts = 5 * time.Minute

	metricsWait = 20 * time.Second
	// MaxPoints bounds the history of one node in an answer. It is all that a node keeps.
	MaxPoints = 600
	// maxMeasured bounds the clusters of one request.
	maxMeasured = 200
)

// What the nodes measure.
type (
	// NodeMetrics is one node's report.
	NodeMetrics = wire.NodeMetrics
	// Sample is a node at one time.
	Sample = wire.Sample
	// Gauge is a value that may be missing.
	Gauge = wire.Gauge
	// Mean averages gauges.
	Mean = wire.Mean
	// Usage is what a job has used over its life.
	Usage = wire.Usage
)

// NodeName is head, or workerN.
func NodeName(index int) string { return wire.NodeName(index) }

// Activity is how busy a cluster or a job was lately.
type Activity struct {
	// GPUUse is the mean percentage over a minute.
	GPUUse Gauge `json:"gpu_use"`
	// GPUsIdleFor is 0 unless all its GPUs are idle.
	GPUsIdleFor time.Duration `json:"gpus_idle_for,omitempty"`
	// SilentFor is the time since the last output. It is nil if no job runs.
	SilentFor *time.Duration `json:"silent_for,omitempty"`
	// StalledFor is set while a job is possibly hung: it has had no output and made no progress for that long.
	StalledFor time.Duration `json:"stalled_for,omitempty"`
	Measured   time.Time     `json:"measured"`
	// Problem says why something could not be measured.
	Problem string `json:"problem,omitempty"`
}

func describeActivity(whole store.Activity, part store.Work) *Activity {
	return &Activity{
		GPUUse: part.GPUUse, GPUsIdleFor: part.GPUsIdleFor, SilentFor: part.SilentFor, StalledFor: part.StalledFor,
		Measured: whole.Taken, Problem: whole.Problem,
	}
}

// MetricsRequest picks running clusters as StatusRequest does, and with no patterns those of jobs and services too.
type MetricsRequest struct {
	Patterns []string `json:"patterns,omitempty"`
	AllUsers bool     `json:"all_users,omitempty"`
	// History is how far back the samples of each node are to go, and Points how many there may be.
	History time.Duration `json:"history,omitempty"`
	Points  int           `json:"points,omitempty"`
}

// ClusterMetrics is what one cluster's nodes have measured.
type ClusterMetrics struct {
	Name       string  `json:"name"`
	ID         string  `json:"id"`
	Owner      Caller  `json:"owner"`
	ManagedBy  string  `json:"managed_by,omitempty"`
	Infra      string  `json:"infra"`
	HourlyCost float64 `json:"hourly_cost"`
	Activity
	Nodes []NodeMetrics `json:"nodes"`
}

// Metrics asks the clusters that the caller owns what their nodes are doing.
func (s *Service) Metrics(ctx context.Context, call Call, req MetricsRequest, _ event.Sink) ([]ClusterMetrics, error) {
	if req.History < 0 || req.Points < 0 || req.Points > MaxPoints {
		return nil, errcode.Errorf(errcode.Invalid, "history cannot be negative, and points must be from 0 to %d", MaxPoints)
	}
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	records, err := candidates(ctx, m.Store, call.Caller, StatusRequest{Patterns: req.Patterns, AllUsers: req.AllUsers})
	if err != nil {
		return nil, err
	}
	records = slices.DeleteFunc(records, func(c *store.Cluster) bool { return !call.Sees(c.Workspace) || !call.Owns(c.OwnerID) })
	if len(req.Patterns) > 0 {
		if records, err = matching(records, func(c *store.Cluster) string { return c.Name }, req.Patterns, "Cluster", nil); err != nil {
			return nil, err
		}
	}
	// One that has lost a node is worth a look too.
	records = slices.DeleteFunc(records, func(c *store.Cluster) bool { return !c.EverUp || c.Status == store.Stopped })
	if len(records) > maxMeasured {
		return nil, errcode.Errorf(errcode.Invalid, "%d clusters are running, and the limit is %d at a time; name some, or use a pattern",
			len(records), maxMeasured)
	}
	readings, err := s.Admitter.Measure(ctx, call, records, wire.MeasureRequest{History: req.History, Points: req.Points}, metricsWait)
	all := make([]ClusterMetrics, len(readings))
	for i, r := range readings {
		c := records[i]
		all[i] = ClusterMetrics{
			Name: c.Name, ID: c.ID, Owner: Caller{ID: c.OwnerID, Name: c.OwnerName}, ManagedBy: c.ManagedBy, Infra: m.Describe(c.Offer.Place),
			HourlyCost: c.HourlyCost(), Activity: *describeActivity(r.Activity, r.Work), Nodes: append([]NodeMetrics{}, r.Nodes...),
		}
	}
	return all, err
}

// activities returns a recent reading of as many of some clusters as it can, by their IDs.
func (s *Service) activities(
	ctx context.Context, call Call, state *store.Store, records []*store.Cluster,
) (map[string]store.Activity, error) {
	records = slices.DeleteFunc(slices.Clone(records), func(c *store.Cluster) bool { return c.Status != store.Up })
	if len(records) == 0 {
		return nil, nil
	}
	stored, err := state.Activities(ctx)
	if err != nil {
		return nil, err
	}
	recent := map[string]store.Activity{}
	var stale []*store.Cluster
	for _, c := range records {
		age := time.Since(stored[c.ID].Taken)
		if age < ReadingLasts {
			recent[c.ID] = stored[c.ID]
		}
		if age > listTrusts && call.Owns(c.OwnerID) && len(stale) < listAsks {
			stale = append(stale, c)
		}
	}
	readings, err := s.Admitter.Measure(ctx, call, stale, wire.MeasureRequest{}, listWaits)
	for i, r := range readings {
		recent[stale[i].ID] = r.Activity
	}
	return recent, err
}

// addActivity completes the clusters that stand for records. Others in a workspace may know how busy a cluster is, and no more.
func (s *Service) addActivity(ctx context.Context, call Call, state *store.Store, records []*store.Cluster, clusters []Cluster) error {
	withGPUs := slices.DeleteFunc(slices.Clone(records), func(c *store.Cluster) bool { return !cluster.HasGPUs(c) })
	recent, err := s.activities(ctx, call, state, withGPUs)
	for i, c := range records {
		if activity, ok := recent[c.ID]; ok {
			if !call.Owns(c.OwnerID) {
				activity.Problem = ""
			}
			clusters[i].Activity = describeActivity(activity, activity.Work)
		}
	}
	return err
}

// addJobActivity completes the running tasks of the caller's managed jobs.
func (s *Service) addJobActivity(ctx context.Context, call Call, state *store.Store, jobs []ManagedJob) error {
	const most = 10 * listAsks
	asked := map[string]*store.Cluster{}
	var tasks []*JobTask
	for i := range jobs {
		for j := range jobs[i].Tasks {
			t := &jobs[i].Tasks[j]
			if t.Status != ManagedRunning || len(t.Attempts) == 0 || !call.Owns(jobs[i].OwnerID) || len(tasks) == most {
				continue
			}
			last := t.Attempts[len(t.Attempts)-1]
			if last.Placement == nil {
				continue
			}
			tasks = append(tasks, t)
			if asked[last.Placement.ClusterID] != nil {
				continue
			}
			mayHang := t.Rules.HangTimeout > 0 || time.Since(last.Started) > wire.SuspectAfter
			c, err := state.Cluster(ctx, last.Placement.Cluster) // one that has just gone has no activity
			if err == nil && (mayHang || cluster.HasGPUs(c)) {
				asked[c.ID] = c
			}
		}
	}
	recent, err := s.activities(ctx, call, state, slices.Collect(maps.Values(asked)))
	for _, t := range tasks {
		last := t.Attempts[len(t.Attempts)-1]
		activity := recent[last.Placement.ClusterID]
		if work, ok := activity.Jobs[last.NodeJobID]; ok && (cluster.HasGPUs(asked[last.Placement.ClusterID]) || work.StalledFor > 0) {
			t.Activity = describeActivity(activity, work)
		}
	}
	return err
}
