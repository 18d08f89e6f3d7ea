package auth

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/store"
)

// Accounts is the users of a server, with their tokens and the audit trail.
type Accounts struct {
	State *store.Lazy
	// Providers is what a caller's config is read with.
	Providers config.Providers
	// Hosting is nil unless this process is a server.
	Hosting *Hosting
	// Changed is broadcast when this process changes a user's role, or disables them.
	Changed wake.Signal
}

// Hosting describes the server that this process is.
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

// IsTeam reports whether this process is a team's server.
func (a *Accounts) IsTeam() bool { return a.Hosting != nil && a.Hosting.OwnerID == "" }

// AddUser adds an account.
func (a *Accounts) AddUser(ctx context.Context, user store.User) (store.User, error) {
	user.Name, user.Created = strings.ToLower(user.Name), time.Now()
	user.ID = HashSecret(user.Name)[:12] // the same after a database is lost, so that their clusters can be discovered
	if !regexp.MustCompile(`^[a-z0-9][-a-z0-9._@+']{0,127}$`).MatchString(user.Name) {
		return user, errcode.Errorf(errcode.Invalid, "%.140q cannot name a user; use up to 128 letters, digits and . _ - @ +", user.Name)
	}
	if err := CheckRole(Role(user.Role)); err != nil {
		return user, err
	}
	state, err := a.State.Open(ctx)
	if err != nil {
		return user, err
	}
	if err = state.AddUser(ctx, user); errors.Is(err, store.ErrTaken) {
		return user, errcode.Errorf(errcode.Invalid, "there is already a user %s; `aloft api users set` changes one", user.Name)
	}
	return user, err
}

// UserNamed finds an account.
func (a *Accounts) UserNamed(ctx context.Context, name string) (store.User, error) {
	state, err := a.State.Open(ctx)
	if err != nil {
		return store.User{}, err
	}
	user, err := state.UserNamed(ctx, strings.ToLower(name))
	if errors.Is(err, store.ErrNotFound) {
		err = errcode.Errorf(errcode.NotFound, "there is no user %.140q; `aloft api users` lists those there are", name)
	}
	return user, err
}

// SetRole gives an account a role, and enables or disables it.
func (a *Accounts) SetRole(ctx context.Context, userID string, role Role, disabled bool) error {
	if err := CheckRole(role); err != nil {
		return err
	}
	state, err := a.State.Open(ctx)
	if err != nil {
		return err
	}
	defer a.Changed.Broadcast()
	return state.SetUserAccess(ctx, userID, string(role), disabled)
}

// EnsureAdmin makes whoever runs a server an admin of it, which also lets them back in.
func (a *Accounts) EnsureAdmin(ctx context.Context, who Caller) (store.User, error) {
	state, err := a.State.Open(ctx)
	if err != nil {
		return store.User{}, err
	}
	name := strings.ToLower(who.Name)
	if err := state.AddUser(ctx, store.User{ID: who.ID, Name: name, Role: string(Admin), Created: time.Now()}); err != nil &&
		!errors.Is(err, store.ErrTaken) {
		return store.User{}, err
	}
	user, err := state.User(ctx, who.ID)
	if errors.Is(err, store.ErrNotFound) {
		if user, err = state.UserNamed(ctx, name); err == nil && Role(user.Role) != Admin {
			err = fmt.Errorf("the name %s belongs to a %s of this server; set SKYPILOT_USER to another", name, user.Role)
		}
	}
	if err != nil {
		return user, err
	}
	return user, state.SetUserAccess(ctx, user.ID, string(Admin), false)
}

// FindOrAddOIDCUser returns the account of someone whom the identity provider vouches for, and makes one if their domain is allowed.
func (a *Accounts) FindOrAddOIDCUser(ctx context.Context, subject, email string) (store.User, error) {
	state, err := a.State.Open(ctx)
	if err != nil {
		return store.User{}, err
	}
	user, err := state.UserWithSubject(ctx, subject)
	if !errors.Is(err, store.ErrNotFound) {
		return user, err
	}
	email = strings.ToLower(email)
	if user, err = state.UserNamed(ctx, email); err == nil {
		// An address can pass to someone else, who must not inherit the account.
		if err = state.BindSubject(ctx, user.ID, subject); errors.Is(err, store.ErrTaken) {
			err = errcode.Errorf(errcode.Forbidden, "the account %s belongs to another identity", email)
		}
		return user, err
	} else if !errors.Is(err, store.ErrNotFound) {
		return user, err
	}
	rules := a.Hosting.Config().Server
	domain := email[strings.LastIndex(email, "@")+1:]
	if !slices.ContainsFunc(rules.OIDC.AllowedDomains, func(allowed string) bool {
		return allowed == "*" || strings.EqualFold(allowed, domain)
	}) {
		return user, errcode.Errorf(errcode.Forbidden, "%s has no account here; ask an admin to run `aloft api users add %[1]s`", email)
	}
	return a.AddUser(ctx, store.User{Name: email, Role: rules.DefaultRole, Subject: subject})
}
