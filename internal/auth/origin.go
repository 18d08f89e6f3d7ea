package auth

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// CallerContext is what a client says about a call beyond its request.
type CallerContext struct {
	// Workspace beats active_workspace in Config, and the one that the user prefers.
	Workspace string       `json:"workspace,omitempty"`
	Config    config.Texts `json:"config,omitzero"`
	Command   string       `json:"command,omitempty"`
	// Vars is the caller's environment. Only a single user's own server takes it.
	Vars environ.Vars `json:"vars,omitempty"`
}

// Origin is all that a server needs to make a Call, now or later.
type Origin struct {
	UserID  string `json:"user_id"`
	Address string `json:"address,omitempty"`
	// Lineage is the tokens that any token made by this call is derived from.
	Lineage store.Lineage `json:"lineage,omitzero"`
	CallerContext
}

// Resolve makes a call from what the user's role and the server's config are now.
func (a *Accounts) Resolve(ctx context.Context, origin Origin) (Call, error) {
	state, err := a.State.Open(ctx)
	if err != nil {
		return Call{}, err
	}
	user, err := state.User(ctx, origin.UserID)
	if err != nil {
		return Call{}, fmt.Errorf("looking up the user %s: %w", origin.UserID, err)
	}
	return a.ResolveFor(ctx, user, origin)
}

// ResolveFor is Resolve for a user who has just been looked up.
func (a *Accounts) ResolveFor(ctx context.Context, user store.User, origin Origin) (call Call, err error) {
	if a.Hosting == nil {
		return Call{}, errors.New("only a server can act for someone")
	}
	origin.UserID = user.ID
	call = Call{Caller: Caller{ID: user.ID, Name: user.Name}, Vars: a.Hosting.Vars, Command: origin.Command, Origin: origin}
	own := a.Hosting.Config()
	theirs := config.Combination{Texts: origin.Config, Workspace: origin.Workspace, Controller: task.ControllerRules()}
	switch {
	case user.Disabled || !a.IsTeam() && user.ID != a.Hosting.OwnerID:
		return call, errcode.Errorf(errcode.Unauthenticated, "%s has no access to this server", user.Name)
	case a.IsTeam() && origin.Vars != nil:
		return call, errcode.Errorf(errcode.Invalid, "a team's server takes no vars")
	case a.IsTeam():
		call.Member = MemberOf(user, own)
		if call.Member.Role == Admin {
			theirs.Trust = config.Admin
		}
		theirs.Preferred = preferredWorkspace(user.Workspace, own.ActiveWorkspace(), call.Member.Workspaces)
	case origin.Vars != nil:
		call.Caller, call.Vars, own = LocalCaller(origin.Vars), origin.Vars, config.Empty(a.Providers, origin.Vars)
		fallthrough
	default:
		theirs.Trust = config.Owner
	}
	if call.Config, err = own.Combine(theirs); errcode.Is(err, errcode.Forbidden) {
		_ = a.Audit(ctx, call, store.AuditEntry{Action: "config"}, err) // it is refused either way
	}
	return call, err
}

// MemberOf returns what a user may do under a server's config.
func MemberOf(user store.User, settings *config.Config) *Member {
	all := settings.Server.Workspaces
	workspaces := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool {
		return Role(user.Role) != Admin && !all[name].Admits(user.ID, user.Name)
	})
	return &Member{Role: Role(user.Role), Workspaces: workspaces}
}

func preferredWorkspace(users, servers string, allowed []string) string {
	for _, name := range append([]string{users, servers}, allowed...) {
		if slices.Contains(allowed, name) {
			return name
		}
	}
	return ""
}

// SaveCaller seals who made a call on a server, and with what config, for work that goes on after it.
func (a *Accounts) SaveCaller(ctx context.Context, call Call) ([]byte, error) {
	state, err := a.State.Open(ctx)
	if err != nil {
		return nil, err
	}
	origin := call.Origin
	if origin.UserID == "" {
		return nil, errors.New("only a call that came to a server can be kept")
	}
	origin.Workspace = cmp.Or(call.Config.Workspace, config.DefaultWorkspace)
	plain, _ := json.Marshal(origin) // plain structs always encode
	return state.Seal(store.CallerPurpose, plain)
}

// RestoreCaller undoes SaveCaller. The call has the role, workspaces and limits that its user has now.
func (a *Accounts) RestoreCaller(ctx context.Context, saved []byte) (Call, error) {
	state, err := a.State.Open(ctx)
	if err != nil {
		return Call{}, err
	}
	origin, err := unsealOrigin(state, saved)
	if err != nil {
		return Call{}, fmt.Errorf("reading whose work this is: %w", err)
	}
	return a.Resolve(ctx, origin)
}

func unsealOrigin(state *store.Store, saved []byte) (origin Origin, err error) {
	plain, err := state.Unseal(store.CallerPurpose, saved)
	if err == nil {
		err = json.Unmarshal(plain, &origin)
	}
	return origin, err
}

// SavedConfig is the config that a task of a saved caller runs with, or nil if it has none that works.
// Unlike RestoreCaller it needs no server, since a command may ask about the work of the private one.
func (a *Accounts) SavedConfig(state *store.Store, saved []byte, t *task.Task) *config.Config {
	origin, err := unsealOrigin(state, saved)
	if err != nil {
		return nil
	}
	own := config.Empty(a.Providers, origin.Vars)
	if a.Hosting != nil && origin.Vars == nil {
		own = a.Hosting.Config()
	}
	if t.Config.YAML != "" {
		origin.Config.Overrides = slices.Concat([]string{t.Config.YAML}, origin.Config.Overrides)
	}
	settings, _ := own.Combine(config.Combination{
		Texts: origin.Config, Workspace: origin.Workspace, Trust: config.Owner, Controller: task.ControllerRules(),
	})
	return settings
}
