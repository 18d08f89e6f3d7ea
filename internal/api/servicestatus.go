package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/serve"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// ServiceState is a service, or a pool, as its controller last saw it.
type ServiceState struct {
	Name      string `json:"name"`
	Pool      bool   `json:"pool,omitempty"`
	Owner     Caller `json:"owner"`
	Workspace string `json:"workspace"`
	// Status is CONTROLLER_INIT, REPLICA_INIT, READY, NO_REPLICA, FAILED, SHUTTING_DOWN or FAILED_CLEANUP.
	Status  string    `json:"status"`
	Problem string    `json:"problem,omitempty"`
	Created time.Time `json:"created"`
	// ReadySince is zero while no replica serves.
	ReadySince time.Time `json:"ready_since,omitzero"`
	// Version is the latest. Versions are those that have replicas ready.
	Version  int   `json:"version"`
	Versions []int `json:"versions"`
	Wanted   int   `json:"wanted"`
	// Rollout is how far the latest version has got. Canary has the counts so far, while that version is CANARY.
	Rollout Rollout `json:"rollout"`
	Canary  string  `json:"canary,omitempty"`
	// UnfinishedJobs counts the jobs that a pool runs or that wait for it.
	UnfinishedJobs int `json:"unfinished_jobs,omitempty"`
	// The endpoint is Port on the server's host. Port is 0 for a pool.
	Port int  `json:"port,omitempty"`
	TLS  bool `json:"tls,omitempty"`
	// HasToken means that aloft has given the endpoint a token, which ServiceToken returns.
	HasToken bool `json:"has_token,omitempty"`

	// Scaling, Balancing, Requested and Envs describe the latest version.
	Scaling   string            `json:"scaling"`
	Balancing string            `json:"balancing,omitempty"`
	Requested []task.Resources  `json:"requested"`
	Envs      map[string]string `json:"envs,omitempty"`
	NumNodes  int               `json:"num_nodes"`
	Replicas  []Replica         `json:"replicas"`
}

// Replica is one cluster of a service, or a worker of a pool.
type Replica struct {
	ID       int            `json:"id"`
	Cluster  string         `json:"cluster"`
	Version  int            `json:"version"`
	Status   string         `json:"status"`
	Reason   string         `json:"reason,omitempty"`
	Launched time.Time      `json:"launched"`
	Infra    string         `json:"infra,omitempty"`
	Offer    provider.Offer `json:"offer"`
	NumNodes int            `json:"num_nodes"`
	// Address is on the replica's own network.
	Address string `json:"address,omitempty"`
	// Jobs are the managed jobs on a worker.
	Jobs []int `json:"jobs,omitempty"`
	// Removed means that its cluster is gone, and it is listed only for its failure.
	Removed bool `json:"removed,omitempty"`
}

// ServicesRequest picks services or pools: those that match a pattern, or with none the caller's own, or everyone's.
type ServicesRequest struct {
	Patterns []string `json:"patterns,omitempty"`
	Pools    bool     `json:"pools,omitempty"`
	AllUsers bool     `json:"all_users,omitempty"`
}

// Services lists services, or pools, by name.
func (s *Service) Services(ctx context.Context, call Call, req ServicesRequest, events event.Sink) ([]ServiceState, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	records, err := m.Store.Services(ctx)
	if err != nil {
		return nil, err
	}
	records = slices.DeleteFunc(records, func(r store.Service) bool {
		return r.Pool != req.Pools || !call.Sees(r.Workspace) || r.OwnerID != call.Caller.ID && !req.AllUsers && len(req.Patterns) == 0
	})
	noun := map[bool]string{false: "Service", true: "Pool"}[req.Pools]
	if records, err = matching(records, func(r store.Service) string { return r.Name }, req.Patterns, noun, events); err != nil {
		return nil, err
	}
	states := make([]ServiceState, len(records))
	for i, record := range records {
		if states[i], err = describeService(ctx, m, record); err != nil {
			return nil, err
		} else if !call.Owns(record.OwnerID) {
			states[i].redact()
		}
	}
	return states, nil
}

// redact leaves what anyone in the workspace may know.
func (v *ServiceState) redact() {
	v.Problem, v.Canary, v.Requested, v.Envs, v.Port = "", "", nil, nil, 0
	for i := range v.Replicas {
		r := &v.Replicas[i]
		r.Reason, r.Address, r.Offer = "", "", redactOffer(r.Offer)
	}
}

func describeService(ctx context.Context, m *cluster.Manager, record store.Service) (ServiceState, error) {
	progress := record.Progress
	state := ServiceState{
		Name: record.Name, Pool: record.Pool, Owner: Caller{ID: record.OwnerID, Name: record.OwnerName}, Workspace: record.Workspace,
		Problem: progress.Problem,
		Created: record.Created, Version: record.Version, Wanted: progress.Wanted, Port: record.Port,
		TLS: progress.TLS, Rollout: RolloutUnderWay,
	}
	replicas, err := m.Store.Replicas(ctx, record.Name)
	if err != nil {
		return state, err
	}
	var held map[string][]int
	if record.Pool {
		if _, held, err = m.Store.PoolLoad(ctx, record.Name); err != nil {
			return state, err
		}
		if state.UnfinishedJobs, err = m.Store.CountJobs(ctx, store.JobFilter{Pool: record.Name, Unfinished: true}); err != nil {
			return state, err
		}
	}
	for _, r := range replicas {
		shown := Replica{
			ID: r.ID, Cluster: r.Cluster, Version: r.Version, Status: string(r.Status), Reason: r.Reason, Launched: r.Launched,
			Offer: r.Offer, NumNodes: r.NumNodes, Address: r.Address, Removed: r.Removed, Jobs: held[r.Cluster],
		}
		if r.Offer.Provider != "" {
			shown.Infra = m.Describe(r.Offer.Place)
		}
		if r.CleanupError != "" {
			shown.Status, shown.Reason = string(store.ReplicaFailedCleanup), r.CleanupError
		} else if r.Status == store.ReplicaReady {
			state.Versions = append(state.Versions, r.Version)
		}
		state.Replicas = append(state.Replicas, shown)
	}
	state.Versions, state.Status = slices.Compact(slices.Sorted(slices.Values(state.Versions))), serviceStatus(record, replicas)
	if len(state.Versions) > 0 { // the controller notes the time a moment after a replica has recorded that it is ready
		state.ReadySince = cmp.Or(progress.ReadySince, time.Now())
	}

	latest, err := m.Store.ServiceVersions(ctx, record.Name, record.Version-1)
	if err != nil || len(latest) == 0 {
		return state, err
	}
	v, err := serve.ReadVersion(latest[0])
	if err != nil {
		return state, err
	}
	state.Envs, state.Rollout = v.Task.ShownEnvs(), rolloutOf(progress, latest[0], replicas)
	if state.Rollout == RolloutCanary {
		state.Canary = fmt.Sprintf("version %d is a canary: %s", v.Number, serve.DescribeCanary(progress.Canary))
	}
	state.Requested, state.NumNodes, state.Scaling = v.Task.Resources, v.Task.NumNodes, describeScaling(v.Task)
	if v.Task.Service != nil {
		state.Balancing, state.HasToken = v.Task.Service.LoadBalancing, v.Token != ""
	}
	return state, nil
}

// Rollout is how far a version has got in taking over.
type Rollout string

// The states of a rollout.
const (
	RolloutUnderWay   Rollout = "UNDER_WAY"
	RolloutCanary     Rollout = "CANARY"
	RolloutDone       Rollout = "DONE"
	RolloutFailed     Rollout = "FAILED"
	RolloutRolledBack Rollout = "ROLLED_BACK"
)

func rolloutOf(progress store.Progress, latest store.ServiceVersion, replicas []store.Replica) Rollout {
	var live, ready, older int
	for _, r := range replicas {
		switch {
		case r.Status.Ended():
		case r.Version != latest.Number:
			older++
		case r.Status == store.ReplicaReady:
			live, ready = live+1, ready+1
		default:
			live++
		}
	}
	switch {
	case progress.Seen < latest.Number:
	case latest.RolledBack() && progress.Active != latest.Number:
		return RolloutRolledBack
	case latest.Failure != "":
		if !latest.RolledBack() && live == 0 && progress.Problem != "" { // until then, another replica may yet become ready
			return RolloutFailed
		}
	case progress.Canary.Version == latest.Number && !progress.Canary.Began.IsZero():
		return RolloutCanary
	case older == 0 && ready >= progress.Wanted:
		return RolloutDone
	}
	return RolloutUnderWay
}

func serviceStatus(record store.Service, replicas []store.Replica) string {
	some := func(fits func(store.Replica) bool) bool { return slices.ContainsFunc(replicas, fits) }
	switch {
	case record.Closing && some(func(r store.Replica) bool { return r.CleanupError != "" }):
		return "FAILED_CLEANUP"
	case record.Closing:
		return "SHUTTING_DOWN"
	case record.Progress.Seen == 0:
		return "CONTROLLER_INIT"
	case some(func(r store.Replica) bool { return r.Status == store.ReplicaReady }):
		return "READY"
	case some(func(r store.Replica) bool { return !r.Status.Ended() }):
		return "REPLICA_INIT"
	case record.Progress.Problem != "":
		return "FAILED"
	}
	return "NO_REPLICA"
}

func describeScaling(t *task.Task) string {
	if pool := t.Pool; pool != nil && pool.Min == pool.Max {
		return fmt.Sprintf("Fixed %d", pool.Min)
	} else if pool != nil {
		return fmt.Sprintf("%d to %d, by the queue", pool.Min, pool.Max)
	}
	switch policy := t.Service.Replicas; {
	case policy.Min == policy.Max:
		return fmt.Sprintf("Fixed %d", policy.Min+policy.Overprovision)
	case policy.TargetQPSByAccelerator != nil:
		return fmt.Sprintf("%d to %d, by each GPU's requests a second", policy.Min, policy.Max)
	case policy.TargetQPS > 0:
		return fmt.Sprintf("%d to %d, at %s requests a second each", policy.Min, policy.Max, task.FormatNumber(policy.TargetQPS))
	default:
		return fmt.Sprintf("%d to %d, at %s requests in flight each", policy.Min, policy.Max, task.FormatNumber(policy.TargetInFlight))
	}
}
