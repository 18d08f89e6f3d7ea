package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/store"
)

const reloadEvery = 2 * time.Second

// unhonouredConfig are the keys for a server that this one cannot act on.
func unhonouredConfig() []string {
	return strings.Fields(`daemons plugins api_server.daemon_log_max_bytes api_server.cluster_event_retention_hours
		api_server.cluster_debug_event_retention_hours api_server.cluster_terminal_event_retention_hours`)
}

func (s *Server) loadConfig() error {
	settings, err := s.LoadConfig()
	if err != nil {
		return err
	}
	if !s.SingleUser {
		if err := checkConfig(settings); err != nil {
			return err
		}
	}
	s.settings.Store(settings)
	return nil
}

func checkConfig(settings *config.Config) error {
	for _, key := range settings.Keys {
		if config.Under(key, unhonouredConfig()...) {
			return fmt.Errorf("this version of aloft cannot honour the config key %s; remove it", key)
		}
	}
	if rules := settings.Server; rules.OIDC.Issuer != "" && rules.PublicURL == "" {
		return errors.New("api_server.oidc needs api_server.public_url, to which the identity provider sends people back")
	}
	return api.CheckRoles(settings.Server.Roles)
}

// watchConfig applies changes to the config files. While they are broken, the last good config stands.
func (s *Server) watchConfig(ctx context.Context) {
	for told := ""; wake.After(ctx, reloadEvery) == nil; {
		if err := s.loadConfig(); err == nil {
			told = ""
		} else if err.Error() != told {
			told = err.Error()
			s.Log.Error("the changed config is ignored until it is mended", "error", err)
		}
	}
}

// tlsConfig serves a certificate that may be renewed in place. It is nil without one.
func tlsConfig(certFile, keyFile string) (*tls.Config, error) {
	if certFile == "" {
		return nil, nil
	}
	var mu sync.Mutex
	var current *tls.Certificate
	var written time.Time
	load := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		info, err := os.Stat(certFile)
		if err == nil && !info.ModTime().Equal(written) {
			var pair tls.Certificate
			if pair, err = tls.LoadX509KeyPair(certFile, keyFile); err == nil {
				current, written = &pair, info.ModTime()
			}
		}
		if current == nil {
			return nil, fmt.Errorf("reading the TLS certificate and its key: %w", err)
		}
		return current, nil // the old one, if only half of a new pair is there yet
	}
	_, err := load(nil)
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: load}, err
}

// AdmitOwner makes a secret the token with which the server's owner gets in, in place of any
// earlier one with that label. It reports false if that very token has been revoked.
func (s *Server) AdmitOwner(ctx context.Context, secret, label string) (bool, error) {
	const shortest = len(auth.TokenPrefix) + 32
	if len(secret) < shortest || !strings.HasPrefix(secret, auth.TokenPrefix) {
		return false, fmt.Errorf("%s must be %s and 32 or more random characters, as from `openssl rand -hex 32`",
			AdminTokenVar, auth.TokenPrefix)
	}
	_, err := s.Service.Accounts.Mint(ctx, auth.Grant{UserID: s.owner.ID, Label: label, Hash: auth.HashSecret(secret)})
	if err != nil && !errors.Is(err, store.ErrTaken) {
		return false, err
	}
	current, err := s.Service.Accounts.Authenticate(ctx, bearer, secret)
	if errcode.Is(err, errcode.Unauthenticated) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	all, err := s.state.Tokens(ctx, s.owner.ID)
	for _, token := range all {
		switch {
		case token.Label != label || token.ID == current.ID:
		case label == AdminTokenVar:
			_ = s.state.RevokeToken(ctx, token.ID) // another server may just have
		default: // a server makes itself a new token at each start, which must not end the tokens of the whole team
			err = errors.Join(err, s.state.ExpireToken(ctx, token.ID))
		}
	}
	return true, err
}
