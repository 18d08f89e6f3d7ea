package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// Account is a person or a service account on a team server.
type Account = store.User

// Users lists the server's accounts.
func (s *Service) Users(ctx context.Context, _ Call, _ None, _ event.Sink) ([]Account, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	return state.Users(ctx)
}

// AddUserRequest is a new account. One who is to sign in through OIDC is named by their email address.
type AddUserRequest struct {
	Name string `json:"name"`
	// Role is user by default.
	Role    Role `json:"role,omitempty"`
	Service bool `json:"service,omitempty"`
}

func (r AddUserRequest) subject() string {
	return fmt.Sprintf("%s as %s", r.Name, cmp.Or(r.Role, User))
}

// AddUser adds an account.
func (s *Service) AddUser(ctx context.Context, _ Call, req AddUserRequest, _ event.Sink) (Account, error) {
	if s.hosting != nil && !s.isTeam() {
		return Account{}, errorf(Invalid, "this server is for one user; start it without --single-user")
	}
	return s.addUser(ctx, Account{Name: req.Name, Role: string(cmp.Or(req.Role, User)), Service: req.Service})
}

func (s *Service) addUser(ctx context.Context, user Account) (Account, error) {
	user.Name, user.Created = strings.ToLower(user.Name), time.Now()
	user.ID = hash(user.Name)[:12] // the same after a database is lost, so that their clusters can be discovered
	if !regexp.MustCompile(`^[a-z0-9][-a-z0-9._@+']{0,127}$`).MatchString(user.Name) {
		return user, errorf(Invalid, "%.140q cannot name a user; use up to 128 letters, digits and . _ - @ +", user.Name)
	}
	if err := checkRole(Role(user.Role)); err != nil {
		return user, err
	}
	state, err := s.Store(ctx)
	if err != nil {
		return user, err
	}
	if err = state.AddUser(ctx, user); errors.Is(err, store.ErrTaken) {
		return user, errorf(Invalid, "there is already a user %s; `aloft api users set` changes one", user.Name)
	}
	return user, err
}

func checkRole(role Role) error {
	if !slices.Contains(Roles(), role) {
		return errorf(Invalid, "there is no role %.40q; it must be admin, user or viewer", role)
	}
	return nil
}

// SetUserRequest changes what it states about an account.
type SetUserRequest struct {
	Name string `json:"name"`
	Role Role   `json:"role,omitempty"`
	// Disabled shuts the user out, and revokes their tokens and cluster keys. Their clusters run on.
	Disabled *bool `json:"disabled,omitempty"`
}

func (r SetUserRequest) subject() string {
	text := r.Name
	if r.Role != "" {
		text += " as " + string(r.Role)
	}
	if r.Disabled != nil {
		text += fmt.Sprintf(" disabled=%t", *r.Disabled)
	}
	return text
}

// SetUser changes an account's role, or shuts it out.
func (s *Service) SetUser(ctx context.Context, call Call, req SetUserRequest, _ event.Sink) (Account, error) {
	state, user, err := s.userNamed(ctx, req.Name)
	if err != nil {
		return user, err
	}
	if user.Role = cmp.Or(string(req.Role), user.Role); req.Disabled != nil {
		user.Disabled = *req.Disabled
	}
	if err := checkRole(Role(user.Role)); err != nil {
		return user, err
	}
	if user.ID == call.Caller.ID && (user.Disabled || Role(user.Role) != Admin) {
		return user, errorf(Invalid, "that could leave the server without an admin; have another admin do it")
	}
	if err := state.SetStanding(ctx, user.ID, user.Role, user.Disabled); err != nil {
		return user, err
	}
	defer s.accessChanged.Broadcast()
	if user.Disabled || Role(user.Role) == Viewer {
		defer s.Cancellations.Broadcast()
		return user, cancelLaunchesOf(ctx, state, user)
	}
	return user, nil
}

// cancelLaunchesOf ends the launches of a user who may no longer launch, as one may wait for machines for days.
func cancelLaunchesOf(ctx context.Context, state *store.Store, user Account) error {
	requests, err := state.Requests(ctx, user.ID, false)
	for _, r := range requests {
		if r.Operation == launchOperation || r.Operation == startOperation {
			err = errors.Join(err, state.CancelRequest(ctx, r.ID, user.Name+" may no longer launch"))
		}
	}
	return err
}

func (s *Service) userNamed(ctx context.Context, name string) (*store.Store, Account, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, Account{}, err
	}
	user, err := state.UserNamed(ctx, strings.ToLower(name))
	if errors.Is(err, store.ErrNotFound) {
		err = errorf(NotFound, "there is no user %.140q; `aloft api users` lists those there are", name)
	}
	return state, user, err
}

// EnsureAdmin makes whoever runs a server an admin of it, which also lets them back in.
func (s *Service) EnsureAdmin(ctx context.Context, who Caller) (Account, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return Account{}, err
	}
	name := strings.ToLower(who.Name)
	if err := state.AddUser(ctx, Account{ID: who.ID, Name: name, Role: string(Admin), Created: time.Now()}); err != nil && !errors.Is(err, store.ErrTaken) {
		return Account{}, err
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
	return user, state.SetStanding(ctx, user.ID, string(Admin), false)
}

// Recognise returns the account of someone whom the identity provider vouches for, and makes one if their domain is allowed.
func (s *Service) Recognise(ctx context.Context, subject, email string) (Account, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return Account{}, err
	}
	user, err := state.UserWithSubject(ctx, subject)
	if !errors.Is(err, store.ErrNotFound) {
		return user, err
	}
	email = strings.ToLower(email)
	if user, err = state.UserNamed(ctx, email); err == nil {
		// An address can pass to someone else, who must not inherit the account.
		if err = state.BindSubject(ctx, user.ID, subject); errors.Is(err, store.ErrTaken) {
			err = errorf(Forbidden, "the account %s belongs to another identity", email)
		}
		return user, err
	} else if !errors.Is(err, store.ErrNotFound) {
		return user, err
	}
	rules := s.hosting.Config().Server
	domain := email[strings.LastIndex(email, "@")+1:]
	if !slices.ContainsFunc(rules.OIDC.AllowedDomains, func(allowed string) bool { return allowed == "*" || strings.EqualFold(allowed, domain) }) {
		return user, errorf(Forbidden, "%s has no account here; ask an admin to run `aloft api users add %[1]s`", email)
	}
	return s.addUser(ctx, Account{Name: email, Role: rules.DefaultRole, Subject: subject})
}
