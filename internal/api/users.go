package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// Account is a person or a service account on a team server.
type Account struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Role    string `json:"role"`
	Service bool   `json:"service,omitempty"`
	// Workspace is the one that they prefer.
	Workspace string    `json:"workspace,omitempty"`
	Disabled  bool      `json:"disabled,omitempty"`
	Created   time.Time `json:"created"`
}

func accountOf(u store.User) Account {
	return Account{ID: u.ID, Name: u.Name, Role: u.Role, Service: u.Service, Workspace: u.Workspace, Disabled: u.Disabled, Created: u.Created}
}

// Users lists the server's accounts.
func (s *Service) Users(ctx context.Context, _ Call, _ None, _ event.Sink) ([]Account, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	users, err := state.Users(ctx)
	return convertAll(users, accountOf), err
}

// AddUserRequest is a new account. One who is to sign in through OIDC is named by their email address.
type AddUserRequest struct {
	Name string `json:"name"`
	// Role is user by default.
	Role    auth.Role `json:"role,omitempty"`
	Service bool      `json:"service,omitempty"`
}

func (r AddUserRequest) subject() string {
	return fmt.Sprintf("%s as %s", r.Name, cmp.Or(r.Role, auth.User))
}

// AddUser adds an account.
func (s *Service) AddUser(ctx context.Context, _ Call, req AddUserRequest, _ event.Sink) (Account, error) {
	if s.Accounts.Hosting != nil && !s.Accounts.IsTeam() {
		return Account{}, errcode.Errorf(errcode.Invalid, "this server is for one user; start it without --single-user")
	}
	user, err := s.Accounts.AddUser(ctx, store.User{Name: req.Name, Role: string(cmp.Or(req.Role, auth.User)), Service: req.Service})
	return accountOf(user), err
}

// SetUserRequest changes what it states about an account.
type SetUserRequest struct {
	Name string    `json:"name"`
	Role auth.Role `json:"role,omitempty"`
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

// SetUser changes an account's role, or disables it.
func (s *Service) SetUser(ctx context.Context, call Call, req SetUserRequest, _ event.Sink) (Account, error) {
	user, err := s.Accounts.UserNamed(ctx, req.Name)
	if err != nil {
		return Account{}, err
	}
	role := cmp.Or(req.Role, auth.Role(user.Role))
	user.Role = string(role)
	if req.Disabled != nil {
		user.Disabled = *req.Disabled
	}
	if user.ID == call.Caller.ID && (user.Disabled || role != auth.Admin) && auth.CheckRole(role) == nil {
		return Account{}, errcode.Errorf(errcode.Invalid, "that could leave the server without an admin; have another admin do it")
	}
	if err := s.Accounts.SetRole(ctx, user.ID, role, user.Disabled); err != nil {
		return Account{}, err
	}
	if user.Disabled || role == auth.Viewer {
		err = s.cancelLaunchesOf(ctx, user)
	}
	return accountOf(user), err
}

// cancelLaunchesOf ends the launches of a user who may no longer launch, as one may wait for machines for days.
func (s *Service) cancelLaunchesOf(ctx context.Context, user store.User) error {
	state, err := s.Store(ctx)
	if err != nil {
		return err
	}
	defer s.Cancellations.Broadcast()
	requests, err := state.Requests(ctx, user.ID, false)
	for _, r := range requests {
		if r.Operation == launchOperation || r.Operation == startOperation {
			err = errors.Join(err, state.CancelRequest(ctx, r.ID, user.Name+" may no longer launch"))
		}
	}
	return err
}
