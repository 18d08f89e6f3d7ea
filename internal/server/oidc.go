package server

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	callbackPath  = "/auth/oidc/callback"
	attemptCookie = "aloft_sign_in"
	attemptLife   = 10 * time.Minute
	oidcTimeout   = 15 * time.Second
)

// identityProvider remembers what an issuer says about itself.
type identityProvider struct {
	mu       sync.Mutex
	issuer   string
	provider *oidc.Provider
}

// attempt is a sign-in that is under way. The browser carries it, sealed, so any server can finish it.
type attempt struct {
	State, Nonce, Verifier, Next string
	Started                      time.Time
}

func (s *Server) hasOIDC() bool { return !s.SingleUser && s.settings.Load().Server.OIDC.Issuer != "" }

func bounded(ctx context.Context) context.Context {
	return oidc.ClientContext(ctx, &http.Client{Timeout: oidcTimeout})
}

func (s *Server) oauth(ctx context.Context) (*oauth2.Config, *oidc.Provider, error) {
	if !s.hasOIDC() {
		return nil, nil, &errcode.Error{Code: errcode.NotFound, Message: "this server has no single sign-on; use a token"}
	}
	rules, known := s.settings.Load().Server, &s.identity
	known.mu.Lock()
	defer known.mu.Unlock()
	if known.issuer != rules.OIDC.Issuer {
		provider, err := oidc.NewProvider(bounded(ctx), rules.OIDC.Issuer)
		if err != nil {
			s.Log.Error("the identity provider could not be asked", "error", err)
			return nil, nil, &errcode.Error{
				Code: errcode.Unavailable, Message: "the identity provider could not be asked; the server's log says why",
			}
		}
		known.issuer, known.provider = rules.OIDC.Issuer, provider
	}
	return &oauth2.Config{
		ClientID: rules.OIDC.ClientID, ClientSecret: s.Vars[OIDCSecretVar], Endpoint: known.provider.Endpoint(),
		RedirectURL: rules.PublicURL + callbackPath, Scopes: []string{oidc.ScopeOpenID, "email"},
	}, known.provider, nil
}

func (s *Server) startOIDC(w http.ResponseWriter, r *http.Request) {
	a := attempt{
		State: rand.Text(), Nonce: rand.Text(), Verifier: oauth2.GenerateVerifier(), Next: localPath(r.URL.Query().Get("next")),
		Started: time.Now(),
	}
	client, _, err := s.oauth(r.Context())
	var sealed string
	if err == nil {
		plain, _ := json.Marshal(a) // plain structs always encode
		sealed, err = s.state.SealText(attemptCookie, plain)
	}
	if err != nil {
		s.signInFailed(w, a.Next, err)
		return
	}
	s.setCookie(w, r, attemptCookie, sealed, attemptLife)
	http.Redirect(w, r, client.AuthCodeURL(a.State, oidc.Nonce(a.Nonce), oauth2.S256ChallengeOption(a.Verifier)), http.StatusSeeOther)
}

func (s *Server) finishOIDC(w http.ResponseWriter, r *http.Request) {
	var a attempt
	if cookie, err := cookieOf(r, attemptCookie); err == nil {
		plain, _ := s.state.UnsealText(attemptCookie, cookie.Value)
		_ = json.Unmarshal(plain, &a) // one that does not open is too old
	}
	s.setCookie(w, r, attemptCookie, "", -time.Second)
	var user store.User
	subject, email, err := s.verifyIdentity(r, a)
	if err != nil {
		err = &errcode.Error{Code: errcode.Unauthenticated, Message: err.Error()}
	} else {
		user, err = s.Service.Accounts.FindOrAddOIDCUser(r.Context(), subject, email)
	}
	if err != nil {
		s.Log.Warn("a sign-in failed", "address", address(r), "error", err)
	}
	s.openSession(w, r, user, store.Lineage{}, a.Next, err)
}

// verifyIdentity returns who the identity provider says has signed in.
func (s *Server) verifyIdentity(r *http.Request, a attempt) (subject, email string, err error) {
	ctx, query := bounded(r.Context()), r.URL.Query()
	switch {
	case time.Since(a.Started) > attemptLife || query.Get("state") != a.State:
		return "", "", errors.New("that sign-in did not start in this browser, or took too long; try again")
	case query.Has("error"):
		return "", "", fmt.Errorf("the identity provider refused: %.200s", query.Get("error"))
	}
	client, provider, err := s.oauth(ctx)
	if err != nil {
		return "", "", err
	}
	granted, err := client.Exchange(ctx, query.Get("code"), oauth2.VerifierOption(a.Verifier))
	if err != nil {
		return "", "", fmt.Errorf("the identity provider did not confirm the sign-in: %.300s", err.Error())
	}
	raw, _ := granted.Extra("id_token").(string)
	token, err := provider.Verifier(&oidc.Config{ClientID: client.ClientID}).Verify(ctx, raw)
	if err != nil {
		return "", "", fmt.Errorf("the identity provider's token is not valid: %w", err)
	}
	var claims struct {
		Email string `json:"email"`
		// Some providers leave it out, and some quote it.
		Verified json.RawMessage `json:"email_verified"`
	}
	switch err := token.Claims(&claims); {
	case token.Nonce != a.Nonce:
		return "", "", errors.New("the identity provider's token belongs to another sign-in")
	case err != nil || !strings.Contains(claims.Email, "@"):
		return "", "", errors.New("the identity provider's token has no email address; have it add the email claim")
	case claims.Verified != nil && strings.Trim(string(claims.Verified), `"`) != "true":
		return "", "", fmt.Errorf("the identity provider has not verified %s", claims.Email)
	}
	return token.Issuer + " " + token.Subject, claims.Email, nil
}
