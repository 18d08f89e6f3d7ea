package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// TokenPrefix starts every token, as it does SkyPilot's.
	TokenPrefix = "sky_"
	// UsualTokenLife is how long a token lasts unless its maker says.
	UsualTokenLife = 30 * 24 * time.Hour

	linkLife         = time.Minute
	maxLabel         = 200
	maxTokensPerUser = 1000
	maxAncestors     = 100
)

// Token is all that is known of a token but its secret.
type Token = store.Token

// MintedToken is a new token. Its secret is never shown again.
type MintedToken struct {
	Token
	Secret string `json:"secret"`
}

// NewSecret makes the secret of a token, with 256 random bits.
func NewSecret() string { return TokenPrefix + strings.ToLower(rand.Text()+rand.Text()) }

// HashSecret is what a server keeps of a secret. It need not be slow, as a secret cannot be guessed.
func HashSecret(secret string) string { return hash(secret) }

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// Grant describes a token to make.
type Grant struct {
	UserID string
	// Kind is a bearer token by default.
	Kind  store.TokenKind
	Label string
	// Life is 0 for a token that lasts until it is revoked.
	Life time.Duration
	// Hash is set if its holder has made the secret.
	Hash string
	// ForJob marks one that its maker revokes when a managed job is done.
	ForJob bool
	// Lineage is what it is derived from, and does not outlive.
	Lineage store.Lineage
}

// Mint makes a token. The store's RevokeToken ends it.
func (s *Service) Mint(ctx context.Context, grant Grant) (minted MintedToken, err error) {
	state, err := s.Store(ctx)
	if err != nil {
		return minted, err
	}
	minted.Token = Token{ID: strings.ToLower(rand.Text()[:12]), Kind: cmp.Or(grant.Kind, store.BearerToken), Label: grant.Label, Created: time.Now()}
	if minted.User, err = state.User(ctx, grant.UserID); err != nil {
		return minted, err
	}
	if grant.ForJob {
		minted.ID, minted.EndsWithJob = store.JobTokenPrefix+minted.ID, true
	}
	if grant.Life > 0 {
		minted.Expires = minted.Created.Add(grant.Life)
	}
	minted.Lineage = grant.Lineage
	if limit := grant.Lineage.Expires; !limit.IsZero() && (minted.Expires.IsZero() || minted.Expires.After(limit)) {
		minted.Expires = limit
	}
	if len(grant.Lineage.Ancestors) > maxAncestors {
		return minted, errorf(Invalid, "your token comes from a line of over %d others; ask an admin for a new one", maxAncestors)
	}
	if grant.Hash == "" {
		minted.Secret = NewSecret()
		grant.Hash = HashSecret(minted.Secret)
	}
	if err = state.AddToken(ctx, minted.Token, grant.Hash); errors.Is(err, store.ErrRevoked) {
		return MintedToken{}, errorf(Forbidden, "no token was made for %s: %v", minted.User.Name, err)
	}
	return minted, err
}

// SignIn is Mint for someone who has just proved who they are, with an entry on the audit trail.
func (s *Service) SignIn(ctx context.Context, user Account, address string, grant Grant) (minted MintedToken, err error) {
	if grant.UserID = user.ID; user.Disabled {
		err = errorf(Forbidden, "%s has no access to this server", user.Name)
	} else {
		minted, err = s.Mint(ctx, grant)
	}
	call := Call{Caller: Caller{ID: user.ID, Name: user.Name}, Origin: Origin{Address: address}}
	return minted, cmp.Or(err, s.audit(ctx, call, AuditEntry{Action: "sign-in", Targets: grant.Label}, err))
}

// Authenticate returns the live token of a kind that has a secret.
func (s *Service) Authenticate(ctx context.Context, kind store.TokenKind, secret string) (Token, error) {
	if secret == "" {
		return Token{}, errorf(Unauthenticated, "no token was sent; sign in with `aloft api login`, or send the header `Authorization: Bearer TOKEN`")
	}
	state, err := s.Store(ctx)
	if err != nil {
		return Token{}, err
	}
	token, err := state.Token(ctx, HashSecret(secret))
	switch {
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return Token{}, errorf(Unavailable, "the server cannot reach its database")
	case err != nil, token.Kind != kind, token.User.Disabled, !s.isTeam() && token.User.ID != s.hosting.OwnerID:
		return Token{}, errorf(Unauthenticated, "the token is not known here, has expired or was revoked; sign in with `aloft api login`")
	case time.Since(token.Used) > time.Minute:
		_ = state.NoteTokenUse(ctx, token.ID) // it is only shown
	}
	return token, nil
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
	if !req.AllUsers {
		return state.Tokens(ctx, call.Caller.ID)
	}
	if err := call.Needs(Admin, "listing everyone's tokens"); err != nil {
		return nil, err
	}
	return state.Tokens(ctx, "")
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
		if err := call.Needs(Admin, "making a token for someone else"); err != nil {
			return MintedToken{}, err
		}
	}
	state, user, err := s.userNamed(ctx, name)
	if err != nil {
		return MintedToken{}, err
	}
	const century = 100 * 365 * 24 * 3600
	life := UsualTokenLife
	if seconds := req.ExpiresInSeconds; seconds != nil && (*seconds < 0 || *seconds > century) {
		return MintedToken{}, errorf(Invalid, "a token lasts from a second to a hundred years, or with 0 for ever")
	} else if seconds != nil {
		life = time.Duration(*seconds) * time.Second
	}
	switch have, err := state.Tokens(ctx, user.ID); {
	case err != nil:
		return MintedToken{}, err
	case len(slices.DeleteFunc(have, func(t Token) bool { return t.EndsWithJob })) >= maxTokensPerUser:
		return MintedToken{}, errorf(Invalid, "%s is at the limit of %d tokens; revoke some", user.Name, maxTokensPerUser)
	case len(req.Label) > maxLabel:
		return MintedToken{}, errorf(Invalid, "the label is over the limit of %d bytes", maxLabel)
	}
	minted, err := s.Mint(ctx, Grant{UserID: user.ID, Label: req.Label, Life: life, Lineage: call.Origin.Lineage})
	if limit := minted.Lineage.Expires; err == nil && req.ExpiresInSeconds != nil && !limit.IsZero() && minted.Expires.Equal(limit) {
		events.Warnf("It expires sooner than you asked, as no token outlives the one that made it.")
	}
	return minted, err
}

// RevokeTokenRequest names a token by its ID, or by its secret.
type RevokeTokenRequest struct {
	ID     string `json:"id,omitempty"`
	Secret string `json:"secret,omitempty"`
}

// subject leaves out a secret that was given in place of an ID.
func (r RevokeTokenRequest) subject() string {
	id, _, _ := strings.Cut(r.ID, TokenPrefix)
	return id
}

// RevokeToken ends one of the caller's tokens, or for an admin anyone's, with all that were derived from it, and returns it.
func (s *Service) RevokeToken(ctx context.Context, call Call, req RevokeTokenRequest, _ event.Sink) (Token, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return Token{}, err
	}
	if token, err := state.Token(ctx, HashSecret(req.Secret)); err == nil {
		req.ID = token.ID
	}
	all, err := state.Tokens(ctx, "")
	if err != nil {
		return Token{}, err
	}
	i := slices.IndexFunc(all, func(t Token) bool { return t.ID == req.ID && call.Owns(t.User.ID) })
	if i < 0 {
		return Token{}, errorf(NotFound, "you have no such token; `aloft api tokens` lists yours")
	}
	return all[i], state.RevokeToken(ctx, req.ID)
}

// BrowserLink returns a path on the server that signs a browser in as the caller, once, within a minute.
func (s *Service) BrowserLink(ctx context.Context, call Call, _ None, _ event.Sink) (string, error) {
	link, err := s.Mint(ctx, Grant{
		UserID: call.Caller.ID, Kind: store.LinkToken, Label: "link to the dashboard", Life: linkLife, Lineage: call.Origin.Lineage,
	})
	return "/auth/link?code=" + link.Secret, err
}
