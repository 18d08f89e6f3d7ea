package store

import (
	"context"
	"database/sql"
	"strings"
	"time"
)

// TokenKind is how a token is presented.
type TokenKind string

// The kinds of token.
const (
	BearerToken  TokenKind = "bearer"
	SessionToken TokenKind = "session" // in a browser's cookie
	LinkToken    TokenKind = "link"    // traded once for a session
)

// Token is all that is known of a token but its secret, of which only the hash is kept.
type Token struct {
	ID      string    `json:"id"`
	Kind    TokenKind `json:"kind"`
	Label   string    `json:"label"`
	User    User      `json:"user"`
	Created time.Time `json:"created"`
	// Expires is zero if no time ends it.
	Expires time.Time `json:"expires,omitzero"`
	// EndsWithJob means that it is revoked when the managed job that holds it is done.
	EndsWithJob bool      `json:"ends_with_job,omitempty"`
	Used        time.Time `json:"used,omitzero"`
}

// JobTokenPrefix starts the ID of a token that EndsWithJob. Unlike a label, no user can choose an ID.
const JobTokenPrefix = "job-"

// liveTokens takes the time as $1.
const liveTokens = `SELECT tokens.id, kind, label, tokens.created_at, expires_at, used_at, ` + userColumns + `
	FROM tokens JOIN users ON users.id = user_id WHERE NOT revoked AND (expires_at = 0 OR expires_at > $1)`

func scanToken(rows *sql.Rows) (t Token, err error) {
	err = rows.Scan(append([]any{&t.ID, &t.Kind, &t.Label, instant{&t.Created}, instant{&t.Expires}, instant{&t.Used}}, t.User.fields()...)...)
	t.EndsWithJob = strings.HasPrefix(t.ID, JobTokenPrefix)
	return t, err
}

// AddToken writes a new token, or returns ErrTaken if one with that hash is known, even as revoked.
func (s *Store) AddToken(ctx context.Context, t Token, hash string) error {
	return s.execOr(ctx, ErrTaken, "saving the token", `INSERT INTO tokens (id, hash, user_id, kind, label, created_at, expires_at, used_at, revoked)
		VALUES ($1, $2, $3, $4, $5, $6, $7, 0, FALSE) ON CONFLICT (hash) DO NOTHING`,
		t.ID, hash, t.User.ID, string(t.Kind), t.Label, millis(t.Created), millis(t.Expires))
}

// Token returns the live token with a hash, or ErrNotFound.
func (s *Store) Token(ctx context.Context, hash string) (Token, error) {
	return one(ctx, s, "looking up the token", scanToken, liveTokens+` AND hash = $2`, time.Now().UnixMilli(), hash)
}

// Tokens lists the live tokens of a user, or for "" of all, newest first.
func (s *Store) Tokens(ctx context.Context, userID string) ([]Token, error) {
	return collect(ctx, s, "listing tokens", scanToken, liveTokens+` AND $2 IN ('', user_id) ORDER BY tokens.created_at DESC`, time.Now().UnixMilli(), userID)
}

// NoteTokenUse records that a token was just used.
func (s *Store) NoteTokenUse(ctx context.Context, id string) error {
	_, err := s.exec(ctx, "recording the token's use", `UPDATE tokens SET used_at = $2 WHERE id = $1`, id, time.Now().UnixMilli())
	return err
}

// RevokeToken ends a token, or returns ErrNotFound if it had been.
func (s *Store) RevokeToken(ctx context.Context, id string) error {
	return s.execOr(ctx, ErrNotFound, "revoking the token", `UPDATE tokens SET revoked = TRUE WHERE id = $1 AND NOT revoked`, id)
}

// PruneTokens forgets the tokens that have expired.
func (s *Store) PruneTokens(ctx context.Context) error {
	_, err := s.exec(ctx, "pruning tokens", `DELETE FROM tokens WHERE expires_at BETWEEN 1 AND $1`, time.Now().UnixMilli())
	return err
}
