package rest

import (
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
)

// IdentityWithKey is the identity of a controller that is given the user's own key.
func IdentityWithKey(k credentials.APIKeySources, vars environ.Vars) (provider.Identity, error) {
	key, err := k.Read(vars)
	if err != nil {
		return provider.Identity{}, err
	}
	identity := environ.Vars{k.SecretVar: key.Secret}
	if k.ScopeVar != "" {
		identity[k.ScopeVar] = key.Scope
	}
	return provider.Identity{Note: "To launch machines, the controller is given your API key.", Vars: identity}, nil
}

// ControllerIdentity implements vm.ControllerHost.
func (a *API) ControllerIdentity(provider.Place, string) (provider.Identity, error) {
	identity, err := IdentityWithKey(a.keyring, a.env.Vars)
	if url := a.env.Vars[a.urlVar]; url != "" && err == nil { // the key must go nowhere else
		identity.Vars[a.urlVar] = url
	}
	return identity, err
}
