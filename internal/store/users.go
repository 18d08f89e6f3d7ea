package store

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// User is a person or a service account on a team server.
type User struct {
	ID      string
	Name    string
	Role    string
	Service bool
	// Subject is who the identity provider says this is, once they have signed in through it.
	Subject string
	// Workspace is the one they prefer.
	Workspace string
	Disabled  bool
	Created   time.Time
}

// ErrTaken means that another record has the name.
var ErrTaken = errors.New("the name is taken")

const userColumns = `users.id, users.name, users.role, users.service, users.subject, users.workspace, users.disabled, users.created_at`

func (u *User) fields() []any {
	return []any{&u.ID, &u.Name, &u.Role, &u.Service, &u.Subject, &u.Workspace, &u.Disabled, instant{&u.Created}}
}

func scanUser(rows *sql.Rows) (u User, err error) {
	err = rows.Scan(u.fields()...)
	return u, err
}

// AddUser writes a new user, or returns ErrTaken.
func (s *Store) AddUser(ctx context.Context, u User) error {
	return s.execOr(ctx, ErrTaken, "adding the user", `INSERT INTO users (id, name, role, service, subject, workspace, disabled, created_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING`,
		u.ID, u.Name, u.Role, u.Service, u.Subject, u.Workspace, u.Disabled, millis(u.Created))
}

// SetUserAccess changes a user's role, and whether the user is disabled. Disabling a user permanently revokes
// their tokens, the tokens that they made for others, and their copies of clusters' keys.
func (s *Store) SetUserAccess(ctx context.Context, id, role string, disabled bool) error {
	update := statement(`UPDATE users SET role = $2, disabled = $3 WHERE id = $1`, id, role, disabled)
	if !disabled {
		return s.execAll(ctx, "updating the user", update)
	}
	tokens := statement(`UPDATE tokens SET revoked = TRUE WHERE NOT revoked AND (user_id = $1 OR ancestors LIKE $2)`,
		id, derivedFrom(userAncestor+id))
	if err := s.execAll(ctx, "shutting the user out", update, tokens, statement(revokeKeys, id)); err != nil {
		return err
	}
	return s.execAll(ctx, "shutting the user out", tokens) // for the reason that AddToken gives
}

// SetWorkspace changes the workspace that a user prefers.
func (s *Store) SetWorkspace(ctx context.Context, id, workspace string) error {
	_, err := s.exec(ctx, "updating the user", `UPDATE users SET workspace = $2 WHERE id = $1`, id, workspace)
	return err
}

// BindSubject ties a person to an identity, or returns ErrTaken if they have one.
func (s *Store) BindSubject(ctx context.Context, id, subject string) error {
	return s.execOr(ctx, ErrTaken, "updating the user", `UPDATE users SET subject = $2 WHERE id = $1 AND subject = '' AND NOT service`,
		id, subject)
}

// User returns the user with an ID, or ErrNotFound.
func (s *Store) User(ctx context.Context, id string) (User, error) { return s.userBy(ctx, "id", id) }

// UserNamed returns the user with a name, or ErrNotFound.
func (s *Store) UserNamed(ctx context.Context, name string) (User, error) {
	return s.userBy(ctx, "name", name)
}

// UserWithSubject returns the user with an identity, or ErrNotFound.
func (s *Store) UserWithSubject(ctx context.Context, subject string) (User, error) {
	return s.userBy(ctx, "subject", subject)
}

func (s *Store) userBy(ctx context.Context, column, value string) (User, error) {
	return one(ctx, s, "reading the user", scanUser, `SELECT `+userColumns+` FROM users WHERE `+column+` = $1`, value)
}

// Users lists everyone by name.
func (s *Store) Users(ctx context.Context) ([]User, error) {
	return collect(ctx, s, "listing users", scanUser, `SELECT `+userColumns+` FROM users ORDER BY name`)
}
