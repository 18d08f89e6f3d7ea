package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// Hosting makes a service that of a server.
type Hosting struct {
	// OwnerID is set on a server for one user alone, which acts with all their rights. Without it, it is a team's.
	OwnerID string
	// Host is the address that the server listens on, and so do the endpoints of services.
	Host string
	// ControllerOn is set on a controller's own cluster, and names its provider.
	ControllerOn string
	// Vars and Config are the server's own.
	Vars   environ.Vars
	Config func() *config.Config
}

// Host must come before any operation.
func (s *Service) Host(hosting Hosting) { s.hosting, s.database.Concurrent = &hosting, true }

// UseDatabase picks the state that a configuration names, unless some is already open.
func (s *Service) UseDatabase(settings *config.Config, vars environ.Vars) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.database.URL, s.database.SecretKey = settings.Server.Database, vars[store.SecretKeyVar]
}

func (s *Service) isTeam() bool { return s.hosting != nil && s.hosting.OwnerID == "" }

// Circumstances is what a client says about a call beyond its request.
type Circumstances struct {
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
	// Lineage is that of any token which the call makes.
	Lineage store.Lineage `json:"lineage,omitzero"`
	Circumstances
}

// Resolve makes a call from what the user's standing and the server's config are now.
func (s *Service) Resolve(ctx context.Context, origin Origin) (Call, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return Call{}, err
	}
	user, err := state.User(ctx, origin.UserID)
	if err != nil {
		return Call{}, fmt.Errorf("looking up the user %s: %w", origin.UserID, err)
	}
	return s.ResolveFor(ctx, user, origin)
}

// ResolveFor is Resolve for a user who has just been looked up.
func (s *Service) ResolveFor(ctx context.Context, user store.User, origin Origin) (call Call, err error) {
	if s.hosting == nil {
		return Call{}, errors.New("only a server can act for someone")
	}
	origin.UserID = user.ID
	call = Call{Caller: Caller{ID: user.ID, Name: user.Name}, Vars: s.hosting.Vars, Command: origin.Command, Origin: origin}
	own := s.hosting.Config()
	theirs := config.Combination{Texts: origin.Config, Workspace: origin.Workspace, Controller: task.ControllerRules()}
	switch {
	case user.Disabled || !s.isTeam() && user.ID != s.hosting.OwnerID:
		return call, errorf(Unauthenticated, "%s has no access to this server", user.Name)
	case s.isTeam() && origin.Vars != nil:
		return call, errorf(Invalid, "a team's server takes no vars")
	case s.isTeam():
		call.Member = &Member{Role: Role(user.Role), Workspaces: workspacesOf(user, own)}
		if call.Member.Role == Admin {
			theirs.Trust = config.Admin
		}
		theirs.Preferred = preferredWorkspace(user.Workspace, own.ActiveWorkspace(), call.Member.Workspaces)
	case origin.Vars != nil:
		call.Caller, call.Vars, own = LocalCaller(origin.Vars), origin.Vars, config.Empty(origin.Vars)
		fallthrough
	default:
		theirs.Trust = config.Owner
	}
	if call.Config, err = own.Combine(theirs); HasCode(err, Forbidden) {
		_ = s.audit(ctx, call, store.AuditEntry{Action: "config"}, err) // it is refused either way
	}
	return call, err
}

func workspacesOf(user store.User, settings *config.Config) []string {
	all := settings.Server.Workspaces
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool {
		return Role(user.Role) != Admin && !all[name].Admits(user.ID, user.Name)
	})
}

func preferredWorkspace(users, servers string, allowed []string) string {
	for _, name := range append([]string{users, servers}, allowed...) {
		if slices.Contains(allowed, name) {
			return name
		}
	}
	return ""
}

// Freeze seals who made a call on a server, and with what config, for work that goes on after it.
func (s *Service) Freeze(ctx context.Context, call Call) ([]byte, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	origin := call.Origin
	if origin.UserID == "" {
		return nil, errors.New("only a call that came to a server can be kept")
	}
	origin.Workspace = cmp.Or(call.Config.Workspace, config.DefaultWorkspace)
	plain, _ := json.Marshal(origin) // plain structs always encode
	return state.Seal("origin", plain)
}

// Thaw undoes Freeze. The call has the role, workspaces and limits that its user has now.
func (s *Service) Thaw(ctx context.Context, frozen []byte) (Call, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return Call{}, err
	}
	origin, err := unsealOrigin(state, frozen)
	if err != nil {
		return Call{}, fmt.Errorf("reading whose work this is: %w", err)
	}
	return s.Resolve(ctx, origin)
}

func unsealOrigin(state *store.Store, frozen []byte) (origin Origin, err error) {
	plain, err := state.Unseal("origin", frozen)
	if err == nil {
		err = json.Unmarshal(plain, &origin)
	}
	return origin, err
}

// caretaker returns a manager that can watch and remove an owner's clusters, given what came of Thaw. On a
// team's server the accounts are the server's, and one who has been shut out must not leave machines running.
func (s *Service) caretaker(ctx context.Context, owner Caller, workspace string, thawed Call, failure error) (*cluster.Manager, error) {
	if s.isTeam() && (failure != nil || !thawed.Sees(workspace) || thawed.checkWorkspace(thawed.Config.ActiveWorkspace()) != nil) {
		return s.manager(ctx, Call{Caller: owner, Config: s.hosting.Config(), Vars: s.hosting.Vars}.in(workspace))
	} else if failure != nil {
		return nil, failure
	}
	return s.manager(ctx, thawed)
}
