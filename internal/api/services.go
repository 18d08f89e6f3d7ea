package api

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/admission"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/serve"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	applyServiceOperation  = "services/apply"
	reviseServiceOperation = "services/revise"

	maxServiceName = 63
	// takenUpWithin is how long a change waits for the controller to have seen it.
	takenUpWithin = 10 * time.Second
)

// OnService is, or is embedded in, a request about a service, or with Pool about a pool of workers.
type OnService struct {
	Name string `json:"name,omitempty"`
	Pool bool   `json:"pool,omitempty"`
}

// Targets implements Targeted.
func (r OnService) Targets() []auth.Target { return targets(auth.ServiceKind, r.Name) }

// ServiceRequest is a task to keep replicas of.
type ServiceRequest struct {
	// The name may be empty for a new one, which is then given one.
	OnService
	// Launch has the task. Its other fields do not apply.
	Launch LaunchRequest `json:"launch"`
	// Update means that the service exists, and gets a new version. For a pool, either will do.
	Update bool `json:"update,omitempty"`
	// Mode is rolling, the default, or blue_green.
	Mode string `json:"mode,omitempty"`
	// Certificate and Key are the contents of the files under service.tls.
	Certificate string      `json:"certificate,omitempty"`
	Key         task.Secret `json:"key,omitempty"`
}

// Tasks implements Uploading.
func (r ServiceRequest) Tasks() []*task.Task { return r.Launch.Tasks() }

// admitService is admit for a service or a pool.
func (s *Service) admitService(
	ctx context.Context, call Call, req *ServiceRequest, files Files, dryRun bool,
) (*cluster.Manager, *serve.Spec, error) {
	var asked *task.Service
	if req.Launch.Task != nil {
		asked = req.Launch.Task.Service
	}
	m, err := s.admit(ctx, call, &req.Launch, files, admission.Action{Name: req.action(), DryRun: dryRun})
	if err != nil {
		return nil, nil, err
	}
	t := req.Launch.Task
	restoreService(t.Service, asked)
	spec := &serve.Spec{
		Task: t, Mode: serve.Mode(cmp.Or(req.Mode, string(serve.Rolling))), GitCommit: req.Launch.GitCommit, Certificate: req.Certificate,
		Key: string(req.Key),
	}
	if req.Pool {
		t.Run = ""
	}
	switch faults := t.ServingFaults(); {
	case req.Pool && (t.Pool == nil || t.Service != nil), !req.Pool && (t.Service == nil || t.Pool != nil):
		return nil, nil, errcode.Errorf(errcode.Invalid, "the task needs a `%s` section", serve.Noun(req.Pool))
	case !req.Pool && t.Run == "":
		return nil, nil, errcode.Errorf(errcode.Invalid, "the task needs a `run` that starts its server")
	case t.CheckForCluster() != nil:
		return nil, nil, errcode.Errorf(errcode.Invalid, "%v", t.CheckForCluster())
	case len(faults) > 0:
		return nil, nil, errcode.Errorf(errcode.Invalid, "%s", strings.Join(faults, "; "))
	case !req.Pool && (t.Service.CertFile != "") != (req.Certificate != ""):
		return nil, nil, errcode.Errorf(errcode.Invalid, "service.tls and the request's certificate need each other")
	case req.Certificate != "":
		if _, err := tls.X509KeyPair([]byte(req.Certificate), []byte(req.Key)); err != nil {
			return nil, nil, errcode.Errorf(errcode.Invalid, "service.tls: %v", err)
		}
	}
	return m, spec, errors.Join(checkMode(spec.Mode), checkCounts(t), checkReplicaAutostop(t))
}

func (r *ServiceRequest) action() string {
	if r.Pool {
		return "jobs.pool_apply"
	} else if r.Update {
		return "serve.update"
	}
	return "serve.up"
}

// restoreService puts back the secrets that an admin policy was not shown.
func restoreService(service, original *task.Service) {
	if service == nil || original == nil || service == original {
		return
	}
	if strings.Contains(string(service.BearerToken), task.Redacted) {
		service.BearerToken = original.BearerToken
	}
	for name, value := range service.Probe.Headers {
		if strings.Contains(value, task.Redacted) {
			service.Probe.Headers[name] = original.Probe.Headers[name]
		}
	}
}

// PlanService works out where a replica would run. The plan's Cluster is the service's name.
func (s *Service) PlanService(ctx context.Context, call Call, req ServiceRequest, files Files, events event.Sink) (Plan, error) {
	m, spec, err := s.admitService(ctx, call, &req, files, true)
	if err != nil {
		return Plan{}, err
	}
	if _, err := checkServiceName(ctx, m.Store, call, &req); err != nil {
		return Plan{}, err
	}
	planned, err := m.Plan(ctx, cluster.Launch{Task: spec.ReplicaTask(true), Files: files}, events)
	if err != nil {
		return Plan{}, err
	}
	result, err := PlanOf(ctx, m, req.Name, planned.Choices, planned.Refusals)
	if service := spec.Task.Service; err == nil && service != nil && (service.Replicas.BaseOnDemand > 0 || service.Replicas.DynamicOnDemand) {
		planned, err = m.Plan(ctx, cluster.Launch{Task: spec.ReplicaTask(false), Files: files}, nil)
		result.Ceiling = max(result.Ceiling, plan.Ceiling(planned.Choices)) // the task has asked for on-demand replicas too
	}
	return result, err
}

func findService(ctx context.Context, state *store.Store, which OnService) (store.Service, error) {
	service, err := state.Service(ctx, which.Name)
	if errors.Is(err, store.ErrNotFound) || err == nil && service.Pool != which.Pool {
		command := map[bool]string{false: "serve", true: "jobs pool"}[which.Pool]
		return service, errcode.Errorf(errcode.NotFound, "there is no %s %q; `aloft %s status` lists those there are",
			serve.Noun(which.Pool), which.Name, command)
	}
	return service, err
}

func findOpenService(ctx context.Context, state *store.Store, which OnService) (store.Service, error) {
	service, err := findService(ctx, state, which)
	if err == nil && service.Closing {
		err = errcode.Errorf(errcode.Invalid, "%s is being removed", which.Name)
	}
	return service, err
}

// ApplyService makes a service or a pool, or gives one a new version. It returns before replicas are ready.
func (s *Service) ApplyService(ctx context.Context, call Call, req ServiceRequest, files Files, events event.Sink) (ServiceState, error) {
	m, spec, err := s.admitService(ctx, call, &req, files, false)
	if err != nil {
		return ServiceState{}, err
	}
	isNew, err := checkServiceName(ctx, m.Store, call, &req)
	if err != nil {
		return ServiceState{}, err
	}
	call.Config = m.Config
	if spec.Caller, err = s.Accounts.SaveCaller(ctx, call); err != nil {
		return ServiceState{}, err
	}
	if isNew {
		record := store.Service{
			Name: req.Name, Pool: req.Pool, ServerOwner: s.Accounts.Hosting.OwnerID, OwnerID: call.Caller.ID, OwnerName: call.Caller.Name,
			Workspace: call.Config.ActiveWorkspace(), Created: time.Now(),
		}
		if err := m.Store.AddService(ctx, record); err != nil {
			return ServiceState{}, fmt.Errorf("making %s: %w", req.Name, err)
		}
	}
	if req.Pool {
		noteUnusedBucket(call, controller.Jobs, events)
	} else {
		noteUnusedBucket(call, controller.Serve, events)
	}
	bundle, err := s.Uploads.Keep(ctx, call.Caller, serve.FilesHolder(req.Name), req.Tasks(), files)
	if err != nil && isNew {
		err = errors.Join(err, m.Store.CloseService(context.WithoutCancel(ctx), req.Name, false))
	}
	if err != nil {
		return ServiceState{}, err
	}
	settings, _ := json.Marshal(call.Origin.Config) // plain structs always encode
	spec.Files, _ = json.Marshal(bundle)
	spec.ConfigHash = hash(string(settings))
	return s.addVersion(ctx, m, req.OnService, spec)
}

// addVersion returns once the controller has taken the version up, or has had time to.
func (s *Service) addVersion(ctx context.Context, m *cluster.Manager, which OnService, spec *serve.Spec) (_ ServiceState, err error) {
	if spec.Token, err = s.tokenFor(ctx, m.Store, which.Name, spec.Task.Service); err != nil {
		return ServiceState{}, err
	}
	plain, _ := json.Marshal(spec) // plain structs always encode
	number, err := m.Store.AddServiceVersion(context.WithoutCancel(ctx), which.Name, plain)
	if err != nil {
		return ServiceState{}, err
	}
	s.ServicesChanged.Broadcast()
	for deadline := time.Now().Add(takenUpWithin); ; {
		service, err := findService(ctx, m.Store, which)
		if err != nil {
			return ServiceState{}, err
		} else if service.Progress.Seen >= number || time.Now().After(deadline) {
			return describeService(ctx, m, service)
		}
		if err := wake.After(ctx, 20*time.Millisecond); err != nil {
			return ServiceState{}, err
		}
	}
}

// ReviseRequest makes a new version out of an earlier one.
type ReviseRequest struct {
	OnService
	// Workers resizes a pool's latest version. Without it, this is a rollback.
	Workers *int `json:"workers,omitempty"`
	// Version is the one to go back to. By default it is the last that worked before the latest.
	Version int    `json:"version,omitempty"`
	Mode    string `json:"mode,omitempty"`
}

// ReviseService rolls a service back, or resizes a pool.
func (s *Service) ReviseService(ctx context.Context, call Call, req ReviseRequest, _ event.Sink) (ServiceState, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return ServiceState{}, err
	}
	service, err := findOpenService(ctx, m.Store, req.OnService)
	if err != nil {
		return ServiceState{}, err
	}
	records, err := m.Store.ServiceVersions(ctx, req.Name, 0)
	if err != nil {
		return ServiceState{}, err
	}
	number := req.Version
	if req.Workers != nil {
		number = len(records)
	}
	for _, record := range records[:max(0, len(records)-1)] {
		if req.Version == 0 && req.Workers == nil && record.Worked() && service.Progress.IsProven(record.Number) {
			number = record.Number
		}
	}
	switch {
	case number == 0:
		return ServiceState{}, errcode.Errorf(errcode.Invalid, "%s has no earlier version that worked", req.Name)
	case number < 1 || number > len(records):
		return ServiceState{}, errcode.Errorf(errcode.Invalid, "%s has versions 1 to %d", req.Name, len(records))
	case req.Workers != nil && !req.Pool:
		return ServiceState{}, errcode.Errorf(errcode.Invalid, "only a pool has workers")
	}
	v, err := serve.ReadVersion(records[number-1])
	if err != nil {
		return ServiceState{}, err
	}
	v.Mode, v.SkipCanary = serve.Mode(cmp.Or(req.Mode, string(serve.Rolling))), true
	if req.Workers != nil {
		v.Task.Pool.Workers, v.Task.Pool.Min, v.Task.Pool.Max = *req.Workers, *req.Workers, *req.Workers
	}
	if err := errors.Join(checkMode(v.Mode), checkCounts(v.Task)); err != nil {
		return ServiceState{}, err
	}
	return s.addVersion(ctx, m, req.OnService, &v.Spec)
}
