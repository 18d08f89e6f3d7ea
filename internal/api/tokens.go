package api

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	linkLife         = time.Minute
	maxLabel         = 200
	maxTokensPerUser = 1000
)

// Token is all that is known of a token but its secret.
type Token struct {
	ID      string    `json:"id"`
	Kind    string    `json:"kind"`
	Label   string    `json:"label"`
	User    Account   `json:"user"`
	Created time.Time `json:"created"`
	// Expires is zero if no time ends it.
	Expires time.Time `json:"expires,omitzero"`
	// EndsWithJob means that it is revoked when the managed job that holds it is done.
	EndsWithJob bool      `json:"ends_with_job,omitempty"`
	Used        time.Time `json:"used,omitzero"`
	// Current marks, in a list, the token or session that asked for the list.
	Current bool `json:"current,omitempty"`
}

func tokenOf(t store.Token) Token {
	return Token{t.ID, string(t.Kind), t.Label, accountOf(t.User), t.Created, t.Expires, t.EndsWithJob, t.Used, false}
}

// MintedToken is a new token. Its secret is never shown again.
type MintedToken struct {
	Token
	Secret string `json:"secret"`
}

// TokensRequest picks the caller's tokens, or for an admin everyone's.
type TokensRequest struct {
	AllUsers bool `json:"all_users,omitempty"`
}

// Tokens lists live tokens and sessions.
func (s *Service) Tokens(ctx context.Context, call Call, req TokensRequest, _ event.Sink) ([]Token, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	userID := call.Caller.ID
	if req.AllUsers {
		if err := call.Needs(auth.Admin, "listing everyone's tokens"); err != nil {
			return nil, err
		}
		userID = ""
	}
	tokens, err := state.Tokens(ctx, userID)
	listed := convertAll(tokens, tokenOf)
	if line := call.Origin.Lineage.Ancestors; len(line) > 0 {
		for i := range listed {
			listed[i].Current = listed[i].ID == line[len(line)-1]
		}
	}
	return listed, err
}

// CreateTokenRequest describes a token.
type CreateTokenRequest struct {
	// User is the caller by default. Only an admin may name another.
	User  string `json:"user,omitempty"`
	Label string `json:"label,omitempty"`
	// ExpiresInSeconds is 30 days by default, and 0 for never. The token expires no later than the caller's own.
	ExpiresInSeconds *int64 `json:"expires_in_seconds,omitempty"`
}

func (r CreateTokenRequest) subject() string { return strings.TrimSpace(r.User + " " + r.Label) }

// CreateToken makes a token.
func (s *Service) CreateToken(ctx context.Context, call Call, req CreateTokenRequest, events event.Sink) (MintedToken, error) {
	name := cmp.Or(req.User, call.Caller.Name)
	if !strings.EqualFold(name, call.Caller.Name) {
		if err := call.Needs(auth.Admin, "making a token for someone else"); err != nil {
			return MintedToken{}, err
		}
	}
	state, err := s.Store(ctx)
	if err != nil {
		return MintedToken{}, err
	}
	user, err := s.Accounts.UserNamed(ctx, name)
	if err != nil {
		return MintedToken{}, err
	}
	const century = 100 * 365 * 24 * 3600
	life := auth.UsualTokenLife
	if seconds := req.ExpiresInSeconds; seconds != nil && (*seconds < 0 || *seconds > century) {
		return MintedToken{}, errcode.Errorf(errcode.Invalid, "a token lasts from a second to a hundred years, or with 0 for ever")
	} else if seconds != nil {
		life = time.Duration(*seconds) * time.Second
	}
	switch have, err := state.Tokens(ctx, user.ID); {
	case err != nil:
		return MintedToken{}, err
	case len(slices.DeleteFunc(have, func(t store.Token) bool { return t.EndsWithJob })) >= maxTokensPerUser:
		return MintedToken{}, errcode.Errorf(errcode.Invalid, "%s is at the limit of %d tokens; revoke some", user.Name, maxTokensPerUser)
	case len(req.Label) > maxLabel:
		return MintedToken{}, errcode.Errorf(errcode.Invalid, "the label is over the limit of %d bytes", maxLabel)
	}
	minted, err := s.Accounts.Mint(ctx, auth.Grant{UserID: user.ID, Label: req.Label, Life: life, Lineage: call.Origin.Lineage})
	if limit := minted.Lineage.Expires; err == nil && req.ExpiresInSeconds != nil && !limit.IsZero() && minted.Expires.Equal(limit) {
		events.Warnf("It expires sooner than you asked, as no token outlives the one that made it.")
	}
	return MintedToken{tokenOf(minted.Token), minted.Secret}, err
}

// RevokeTokenRequest names a token by its ID, or by its secret.
type RevokeTokenRequest struct {
	ID     string `json:"id,omitempty"`
	Secret string `json:"secret,omitempty"`
}

// subject leaves out a secret that was given in place of an ID.
func (r RevokeTokenRequest) subject() string {
	id, _, _ := strings.Cut(r.ID, auth.TokenPrefix)
	return id
}

// RevokeToken ends one of the caller's tokens, or for an admin anyone's, with all that were derived from it, and returns it.
func (s *Service) RevokeToken(ctx context.Context, call Call, req RevokeTokenRequest, _ event.Sink) (Token, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return Token{}, err
	}
	if token, err := state.Token(ctx, auth.HashSecret(req.Secret)); err == nil {
		req.ID = token.ID
	}
	all, err := state.Tokens(ctx, "")
	if err != nil {
		return Token{}, err
	}
	i := slices.IndexFunc(all, func(t store.Token) bool { return t.ID == req.ID && call.Owns(t.User.ID) })
	if i < 0 {
		return Token{}, errcode.Errorf(errcode.NotFound, "you have no such token; `aloft api tokens` lists yours")
	}
	return tokenOf(all[i]), state.RevokeToken(ctx, req.ID)
}

// BrowserLink returns a path on the server that signs a browser in as the caller, once, within a minute.
func (s *Service) BrowserLink(ctx context.Context, call Call, _ None, _ event.Sink) (string, error) {
	link, err := s.Accounts.Mint(ctx, auth.Grant{
		UserID: call.Caller.ID, Kind: store.LinkToken, Label: "link to the dashboard", Life: linkLife, Lineage: call.Origin.Lineage,
	})
	return "/auth/link?code=" + link.Secret, err
}
