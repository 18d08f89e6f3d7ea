package vm

import (
	"errors"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
)

// ControllerHost is a cloud whose machines can be given the means to launch others.
type ControllerHost interface {
	// ControllerIdentity says as whom a machine acts that is made with a remote_identity, which may be empty.
	ControllerIdentity(place provider.Place, remoteIdentity string) (provider.Identity, error)
}

// ControllerIdentity implements provider.ControllerHost.
func (p *Provider) ControllerIdentity(place provider.Place, cluster string, role provider.Controller) (provider.Identity, error) {
	host, ok := p.cloud.(ControllerHost)
	identity := p.settings().RemoteIdentity.For(cluster)
	switch {
	case role.Durable:
		return provider.Identity{}, errors.New("cannot honour high_availability, as nothing there replaces a lost machine")
	case !ok:
		return provider.Identity{}, errors.New("its machines cannot have an identity to launch others with")
	case identity == config.NoUpload && p.facts().SendsUserKey:
		return provider.Identity{}, errors.New("a controller needs your API key, which `remote_identity: NO_UPLOAD` withholds")
	case identity == config.NoUpload, identity == config.LocalCredentials:
		identity = ""
	}
	granted, err := host.ControllerIdentity(place, identity)
	prices, files := catalog.ForController(p.env.Vars, p.facts().Catalog.Cloud)
	granted.Vars, granted.Files = granted.Vars.With(prices), files
	return granted, err
}
