package gateway

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/session"
	"github.com/aloft-run/aloft/internal/task"
)

type applyServiceRequest struct {
	api.OnService
	Task   document `json:"task"`
	Update bool     `json:"update"`
	Mode   string   `json:"mode"`
}

func (c *call) applyService(ctx context.Context, asked applyServiceRequest) (_ api.None, err error) {
	req := api.ServiceRequest{OnService: asked.OnService, Update: asked.Update, Mode: asked.Mode}
	if req.Launch, err = c.loadOne(ctx, asked.Task, task.Overrides{}); err != nil {
		return api.None{}, err
	}
	if service := req.Launch.Task.Service; service != nil && service.CertFile != "" {
		if req.Certificate, req.Key, err = c.ReadKeyPair(service); err != nil {
			return api.None{}, refuse(invalidf("%v", err))
		}
	}
	server, err := c.serverForNewWork(ctx, session.KindFor(req.Pool))
	if err != nil {
		return api.None{}, err
	}
	plan, err := server.PlanService(ctx, c.Call, req, c.files(), c.live)
	if err == nil {
		req.Name = plan.Cluster
		_, err = server.ApplyService(ctx, c.Call, req, c.files(), c.live)
	}
	return api.None{}, err
}

type serviceRecord struct {
	api.ServiceState
	Endpoint string `json:"endpoint,omitempty"`
}

// completeService returns nil unless the service is new.
func (c *call) completeService(ctx context.Context, at *session.Server, result json.RawMessage) (*serviceRecord, error) {
	var state api.ServiceState
	if err := json.Unmarshal(result, &state); err != nil || state.Pool || state.Version > 1 {
		return nil, err
	}
	if state.HasToken {
		c.live.Warnf("Other machines can reach %s, so requests need its token, which serve.token returns. "+
			"`public: true` under service opens it to all.", state.Name)
	}
	return &serviceRecord{state, session.EndpointOf(&state, c.ServiceHostOf(ctx, c.Call, at, session.AddressWait))}, nil
}

func (c *call) servicesServer(ctx context.Context, pool bool) (*session.Server, error) {
	server, err := c.Services(ctx, c.Call, pool)
	c.noteServer(server, session.KindFor(pool))
	return server, err
}

func (c *call) reviseService(ctx context.Context, req api.ReviseRequest) (api.None, error) {
	if req.Workers != nil && *req.Workers < 0 {
		return api.None{}, refuse(invalidf("workers takes a number from 0"))
	}
	server, err := c.servicesServer(ctx, req.Pool)
	if err == nil {
		_, err = server.ReviseService(ctx, c.Call, req, c.record)
	}
	return api.None{}, err
}

type downServicesRequest struct {
	api.DownServicesRequest
	All bool `json:"all"`
}

// downServices takes its names as patterns.
func (c *call) downServices(ctx context.Context, req downServicesRequest) (api.None, error) {
	if req.All == (len(req.Names) > 0) {
		return api.None{}, refuse(invalidf("give either names or all=True"))
	}
	states, _, err := c.ListServices(ctx, c.Call, api.ServicesRequest{Patterns: req.Names, Pools: req.Pool})
	switch {
	case err != nil || len(states) == 0 && req.Replica == 0:
		return api.None{}, err
	case len(states) != 1 && req.Replica != 0:
		return api.None{}, errcode.Errorf(errcode.NotFound, "no single service is named %q", strings.Join(req.Names, ", "))
	}
	req.Names = nil
	for i := range states {
		req.Names = append(req.Names, states[i].Name)
	}
	server, err := c.servicesServer(ctx, req.Pool)
	if err != nil {
		return api.None{}, err
	}
	return server.DownServices(ctx, c.Call, req.DownServicesRequest, c.live)
}

func (c *call) services(ctx context.Context, req api.ServicesRequest) ([]serviceRecord, error) {
	records := []serviceRecord{}
	if req.Patterns != nil && len(req.Patterns) == 0 {
		return records, nil
	}
	c.live = c.record // a program that polls for a service has no use for a warning each time
	states, host, err := c.ListServices(ctx, c.Call, req)
	for i := range states {
		records = append(records, serviceRecord{states[i], session.EndpointOf(&states[i], host)})
	}
	return records, err
}

func (c *call) serviceLogs(ctx context.Context, req api.ServiceLogsRequest) (api.None, error) {
	server, err := c.servicesServer(ctx, req.Pool)
	if err != nil {
		return api.None{}, err
	}
	return server.ServiceLogs(ctx, c.Call, req, c.output, c.live)
}

func (c *call) serviceToken(ctx context.Context, req api.OnService) (task.Secret, error) {
	server, err := c.servicesServer(ctx, req.Pool)
	if err != nil {
		return "", err
	}
	return server.ServiceToken(ctx, c.Call, req, c.live)
}
