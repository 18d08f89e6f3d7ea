package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// TokenPrefix starts every token, as it does SkyPilot's.
	TokenPrefix = "sky_"
	// UsualTokenLife is how long a token lasts unless its maker says.
	UsualTokenLife = 30 * 24 * time.Hour

	maxAncestors = 100
)

// MintedToken is a new token. Its secret is never shown again.
type MintedToken struct {
	store.Token
	Secret string
}

// HashSecret is what a server keeps of a secret. It need not be slow, as a secret cannot be guessed.
func HashSecret(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

// NewSecret makes the secret of a token, with 256 random bits.
func NewSecret() string { return TokenPrefix + strings.ToLower(rand.Text()+rand.Text()) }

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
	// ForJob marks one that works only once its managed job is recorded, and that its maker revokes when the job is done. It takes no Life.
	ForJob bool
	// Lineage is what it is derived from, and does not outlive.
	Lineage store.Lineage
}

// Mint makes a token. The store's RevokeToken ends it.
func (a *Accounts) Mint(ctx context.Context, grant Grant) (minted MintedToken, err error) {
	state, err := a.State.Open(ctx)
	if err != nil {
		return minted, err
	}
	minted.Token = store.Token{
		ID: strings.ToLower(rand.Text()[:12]), Kind: cmp.Or(grant.Kind, store.BearerToken), Label: grant.Label, Created: time.Now(),
	}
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
		return minted, errcode.Errorf(errcode.Invalid, "your token comes from a line of over %d others; ask an admin for a new one", maxAncestors)
	}
	if grant.Hash == "" {
		minted.Secret = NewSecret()
		grant.Hash = HashSecret(minted.Secret)
	}
	if err = state.AddToken(ctx, minted.Token, grant.Hash); errors.Is(err, store.ErrRevoked) {
		return MintedToken{}, errcode.Errorf(errcode.Forbidden, "no token was made for %s: %v", minted.User.Name, err)
	}
	return minted, err
}

// SignIn is Mint for someone who has just proved who they are, with an entry on the audit trail.
func (a *Accounts) SignIn(ctx context.Context, user store.User, address string, grant Grant) (minted MintedToken, err error) {
	grant.UserID = user.ID
	if user.Disabled {
		err = errcode.Errorf(errcode.Forbidden, "%s has no access to this server", user.Name)
	} else {
		minted, err = a.Mint(ctx, grant)
	}
	call := Call{Caller: Caller{ID: user.ID, Name: user.Name}, Origin: Origin{Address: address}}
	return minted, cmp.Or(err, a.Audit(ctx, call, store.AuditEntry{Action: "sign-in", Targets: grant.Label}, err))
}

// The refusals that speak to a person, wherever they sign in.
var (
	ErrDisabled = &errcode.Error{
		Code: errcode.Unauthenticated, Message: "your account has been disabled; an admin must enable it before you can sign in",
	}
	errSessionEnded = &errcode.Error{Code: errcode.Unauthenticated, Message: "your session has ended"}
)

// Authenticate returns the live token of a kind that has a secret.
func (a *Accounts) Authenticate(ctx context.Context, kind store.TokenKind, secret string) (store.Token, error) {
	if secret == "" && kind == store.SessionToken {
		return store.Token{}, errSessionEnded
	} else if secret == "" {
		return store.Token{}, errcode.Errorf(errcode.Unauthenticated,
			"no token was sent; sign in with `aloft api login`, or send the header `Authorization: Bearer TOKEN`")
	}
	state, err := a.State.Open(ctx)
	if err != nil {
		return store.Token{}, err
	}
	token, err := state.Token(ctx, HashSecret(secret))
	switch {
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return store.Token{}, errcode.Errorf(errcode.Unavailable, "the server cannot reach its database")
	case err != nil, token.Kind != kind, token.User.Disabled, !a.IsTeam() && token.User.ID != a.Hosting.OwnerID:
		if state.IsOfDisabledUser(ctx, HashSecret(secret)) {
			return store.Token{}, ErrDisabled
		} else if kind == store.SessionToken {
			return store.Token{}, errSessionEnded
		}
		return store.Token{}, errcode.Errorf(errcode.Unauthenticated,
			"the token is not known here, has expired or was revoked; sign in with `aloft api login`")
	case time.Since(token.Used) > time.Minute:
		_ = state.RecordTokenUse(ctx, token.ID) // it is only shown
	}
	return token, nil
}
