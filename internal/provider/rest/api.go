package rest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/wire"
)

// Vendor describes an API that takes a fixed key.
type Vendor struct {
	// Name is the cloud's. The variable ALOFT_NAME_URL replaces URL.
	Name, URL string
	Keyring   credentials.APIKeySources
	// Header is the one that takes the bare key. If it is empty, the key is a bearer token.
	Header string
	// ScopeOf is as in Client.
	ScopeOf func(*Error) provider.FailureScope
	// Rates are the limits that the vendor documents. Once a request has been throttled, all take turns within them.
	Rates []Rate
}

// API is a vendor's API as one user reaches it. A cloud embeds it.
type API struct {
	Client
	env     provider.Env
	keyring credentials.APIKeySources
	urlVar  string
}

// NewAPI touches neither disk nor network.
func NewAPI(env provider.Env, v Vendor) *API {
	a := &API{env: env, keyring: v.Keyring, urlVar: "ALOFT_" + strings.ToUpper(v.Name) + "_URL"}
	a.Client = Client{
		HTTP: sync.OnceValue(env.HTTPClient), Base: cmp.Or(env.Vars[a.urlVar], v.URL), ScopeOf: v.ScopeOf, Advice: v.Keyring.Advice,
		Patience: vm.Patience, queue: queue{filepath.Join(env.StateDir, "throttled", v.Name), v.Rates},
		Credential: func(context.Context) (Credential, error) {
			key, err := a.Key()
			if v.Header != "" {
				return Credential{Header: v.Header, Secret: key.Secret}, err
			}
			return Bearer(key.Secret), err
		},
	}
	return a
}

// Configured implements vm.Cloud.
func (a *API) Configured() bool { return a.keyring.Exists(a.env.Vars) }

// Key returns the user's key.
func (a *API) Key() (credentials.APIKey, error) {
	key, err := a.keyring.Read(a.env.Vars)
	return key, provider.WithDefaultScope(provider.ThisProvider, err)
}

// AccountOfKey tests the key with a read. It is for an API that does not say whose the key is, and so names the key instead.
func (a *API) AccountOfKey(ctx context.Context, path string) (vm.Account, error) {
	if _, err := Get[any](ctx, &a.Client, path, nil); err != nil {
		return vm.Account{}, err
	}
	key, err := a.Key()
	return vm.Account{ID: fmt.Sprintf("key %.4x", sha256.Sum256([]byte(key.Secret)))}, err
}

// RecipeWithKey turns a request into a recipe, which holds the user's key. Its proof reads a path with that key.
func (c *Client) RecipeWithKey(ctx context.Context, req Request, readable string) (wire.Recipe, error) {
	call, err := c.WithKey(ctx, req)
	if err != nil {
		return wire.Recipe{}, err
	}
	read, err := c.WithKey(ctx, Request{Method: http.MethodGet, Path: readable})
	return wire.Recipe{Calls: []wire.HTTPCall{call}, Proof: &wire.Proof{Call: read, Advice: KeyAdvice}}, err
}

// KeyAdvice is the fix for a key that works on the user's machine and is refused on a node.
const KeyAdvice = "check that your API key may be used from the node's address"

// WithKey writes a request, with the user's key, for a node to make.
func (c *Client) WithKey(ctx context.Context, req Request) (wire.HTTPCall, error) {
	credential, err := c.Credential(ctx)
	call := c.Describe(req)
	call.Headers[credential.Header] = credential.Value()
	return call, err
}

// Describe writes a request, without its credential, for a node to make.
func (c *Client) Describe(req Request) wire.HTTPCall {
	contentType, body := req.Payload()
	return wire.HTTPCall{
		Method: req.Method, URL: c.URL(req), Body: string(body),
		Headers: map[string]string{"Content-Type": cmp.Or(contentType, "application/json")},
	}
}

// Post is a request that may be repeated.
func Post(path string, body any) Request {
	return Request{Method: http.MethodPost, Path: path, Body: body}
}

// Delete is a request to delete what a path names.
func Delete(path string) Request { return Request{Method: http.MethodDelete, Path: path} }
