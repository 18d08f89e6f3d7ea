package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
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
	ID      string
	Kind    TokenKind
	Label   string
	User    User
	Created time.Time
	// Expires is zero if no time ends it.
	Expires time.Time
	// EndsWithJob means that it is revoked when the managed job that holds it is done.
	EndsWithJob bool
	Used        time.Time
	// Lineage is what it was derived from.
	Lineage Lineage
}

// Lineage is the tokens that a token was derived from. Revoking any of them revokes it. The zero value is none.
type Lineage struct {
	// Ancestors has the IDs of those tokens, and an entry for each of their users.
	Ancestors []string `json:"ancestors,omitempty"`
	// Expires is when the first of the bearer tokens among them expires, or is zero.
	Expires time.Time `json:"expires,omitzero"`
}

const userAncestor = "user:"

// ChildLineage is the lineage of a token that is derived from this one. A session's own 12 hours do not limit its
// children, as a person who signs in through a browser could otherwise have no token that lasts longer.
func (t Token) ChildLineage() Lineage {
	child := Lineage{Ancestors: slices.Clone(t.Lineage.Ancestors), Expires: t.Lineage.Expires}
	if user := userAncestor + t.User.ID; !slices.Contains(child.Ancestors, user) {
		child.Ancestors = append(child.Ancestors, user)
	}
	if t.Kind != LinkToken { // a link is revoked as it is used
		child.Ancestors = append(child.Ancestors, t.ID)
	}
	if t.Kind == BearerToken {
		child.Expires = t.Expires
	}
	return child
}

// derivedFrom is the pattern that matches the ancestors of each descendant.
func derivedFrom(ancestor string) string { return "%/" + ancestor + "/%" }

// ErrRevoked means that a new token's user is shut out, or that one of its ancestors has been revoked.
var ErrRevoked = errors.New("the token that it would be derived from has been revoked, or its user is disabled")

// JobTokenPrefix starts the ID of a token that EndsWithJob. Unlike a label, no user can choose an ID.
const JobTokenPrefix = "job-"

// notYetLive is the expiry of a job's token until AddSubmission has recorded the job. So a server that dies in between leaves no token.
const notYetLive = -1

// liveTokens takes the time as $1.
const liveTokens = `SELECT tokens.id, kind, label, tokens.created_at, expires_at, used_at,
	ancestors, ancestors_expire_at, ` + userColumns + `
	FROM tokens JOIN users ON users.id = user_id WHERE NOT revoked AND (expires_at = 0 OR expires_at > $1)`

func scanToken(rows *sql.Rows) (t Token, err error) {
	var ancestors string
	own := []any{&t.ID, &t.Kind, &t.Label, instant{&t.Created}, instant{&t.Expires}, instant{&t.Used}}
	own = append(own, &ancestors, instant{&t.Lineage.Expires})
	err = rows.Scan(append(own, t.User.fields()...)...)
	t.Lineage.Ancestors = strings.FieldsFunc(ancestors, func(r rune) bool { return r == '/' })
	t.EndsWithJob = strings.HasPrefix(t.ID, JobTokenPrefix)
	return t, err
}

// AddToken writes a new token. It returns ErrTaken if one with that hash is known, even as revoked, and may return ErrRevoked.
//
// It checks the ancestors after it has written the token, and a revocation looks for descendants once more after it
// has been committed. So of the two at once, one always sees the other.
func (s *Store) AddToken(ctx context.Context, t Token, hash string) error {
	var ancestors string
	if len(t.Lineage.Ancestors) > 0 {
		ancestors = "/" + strings.Join(t.Lineage.Ancestors, "/") + "/"
	}
	expires := millis(t.Expires)
	if t.EndsWithJob {
		expires = notYetLive
	}
	err := s.execOr(ctx, ErrTaken, "saving the token", `INSERT INTO tokens
		(id, hash, user_id, kind, label, created_at, expires_at, used_at, revoked, ancestors, ancestors_expire_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7, 0, FALSE, $8, $9) ON CONFLICT (hash) DO NOTHING`,
		t.ID, hash, t.User.ID, string(t.Kind), t.Label, millis(t.Created), expires, ancestors, millis(t.Lineage.Expires))
	if err != nil {
		return err
	}
	marks, args := "''", []any{t.User.ID}
	for _, id := range t.Lineage.Ancestors {
		args = append(args, id)
		marks += fmt.Sprintf(", $%d", len(args))
	}
	ended, err := collect(ctx, s, "checking the token's ancestors", column[string],
		`SELECT id FROM users WHERE id = $1 AND disabled UNION ALL SELECT id FROM tokens WHERE revoked AND id IN (`+marks+`)`, args...)
	if len(ended) > 0 {
		err = ErrRevoked
	}
	if err != nil {
		_ = s.RevokeToken(context.WithoutCancel(ctx), t.ID) // the revocation may just have reached it
	}
	return err
}

// Token returns the live token with a hash, or ErrNotFound.
func (s *Store) Token(ctx context.Context, hash string) (Token, error) {
	return one(ctx, s, "looking up the token", scanToken, liveTokens+` AND hash = $2`, time.Now().UnixMilli(), hash)
}

// IsOfDisabledUser reports whether a token, live or not, belongs to a user who is disabled.
func (s *Store) IsOfDisabledUser(ctx context.Context, hash string) bool {
	disabled, err := one(ctx, s, "looking up the token", column[bool],
		`SELECT disabled FROM tokens JOIN users ON users.id = user_id WHERE hash = $1`, hash)
	return err == nil && disabled
}

// Tokens lists the live tokens of a user, or for "" of all, newest first.
func (s *Store) Tokens(ctx context.Context, userID string) ([]Token, error) {
	return collect(ctx, s, "listing tokens", scanToken, liveTokens+` AND $2 IN ('', user_id) ORDER BY tokens.created_at DESC`,
		time.Now().UnixMilli(), userID)
}

// RecordTokenUse records that a token was just used.
func (s *Store) RecordTokenUse(ctx context.Context, id string) error {
	_, err := s.exec(ctx, "recording the token's use", `UPDATE tokens SET used_at = $2 WHERE id = $1`, id, time.Now().UnixMilli())
	return err
}

// RevokeToken ends a token and all that were derived from it. It returns ErrNotFound if all had been revoked.
func (s *Store) RevokeToken(ctx context.Context, id string) error {
	const revoke = `UPDATE tokens SET revoked = TRUE WHERE NOT revoked AND (id = $1 OR ancestors LIKE $2)`
	err := s.execOr(ctx, ErrNotFound, "revoking the token", revoke, id, derivedFrom(id))
	if err == nil { // for the reason that AddToken gives
		_, err = s.exec(ctx, "revoking the token", revoke, id, derivedFrom(id))
	}
	return err
}

// ExpireToken ends a token that is no longer needed, and leaves those that were derived from it.
func (s *Store) ExpireToken(ctx context.Context, id string) error {
	_, err := s.exec(ctx, "ending the token", `UPDATE tokens SET expires_at = 1 WHERE id = $1`, id)
	return err
}

// PruneTokens forgets the tokens that have expired, and those of jobs that were never recorded.
func (s *Store) PruneTokens(ctx context.Context) error {
	now := time.Now()
	_, err := s.exec(ctx, "pruning tokens", `DELETE FROM tokens WHERE expires_at BETWEEN 1 AND $1 OR expires_at = $2 AND created_at < $3`,
		now.UnixMilli(), notYetLive, now.Add(-24*time.Hour).UnixMilli())
	return err
}
