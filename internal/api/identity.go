package api

import (
	"context"
	"maps"
	"slices"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
)

// Identity is the caller, as operations know them.
type Identity struct {
	Caller
	// Role is empty but on a team server.
	Role auth.Role `json:"role,omitempty"`
	// Workspace is the active one, and Workspaces all that the caller may use.
	Workspace  string        `json:"workspace"`
	Workspaces []Workspace   `json:"workspaces"`
	Limits     config.Limits `json:"limits,omitzero"`
	// Holding is what counts against the limits, if there are any.
	Holding auth.Usage `json:"holding,omitzero"`
}

// Workspace is a workspace with its name.
type Workspace struct {
	Name string `json:"name"`
	config.Workspace
}

// WhoAmI describes the caller.
func (s *Service) WhoAmI(ctx context.Context, call Call, _ None, _ event.Sink) (Identity, error) {
	rules := call.Config.Server
	me := Identity{Caller: call.Caller, Workspace: call.Config.ActiveWorkspace(), Limits: rules.LimitsFor(call.Caller.Name)}
	if call.Member != nil {
		me.Role = call.Member.Role
	}
	for _, name := range slices.Sorted(maps.Keys(rules.Workspaces)) {
		if call.Sees(name) {
			me.Workspaces = append(me.Workspaces, Workspace{name, rules.Workspaces[name]})
		}
	}
	if me.Limits == (config.Limits{}) {
		return me, nil
	}
	state, err := s.Store(ctx)
	if err == nil {
		me.Holding, err = auth.UsageOf(ctx, state, me.ID, "")
	}
	return me, err
}

// UseWorkspaceRequest names the workspace to prefer, or none.
type UseWorkspaceRequest struct {
	Name string `json:"name,omitempty"`
}

func (r UseWorkspaceRequest) subject() string { return r.Name }

// UseWorkspace sets the workspace that is active for the caller unless their config names another.
func (s *Service) UseWorkspace(ctx context.Context, call Call, req UseWorkspaceRequest, _ event.Sink) (None, error) {
	if call.Member == nil {
		return None{}, errcode.Errorf(errcode.Invalid, "only a team's server remembers a workspace; set active_workspace in your config file")
	}
	if req.Name != "" {
		if err := call.CheckWorkspace(req.Name); err != nil {
			return None{}, err
		}
	}
	state, err := s.Store(ctx)
	if err != nil {
		return None{}, err
	}
	return None{}, state.SetWorkspace(ctx, call.Caller.ID, req.Name)
}
