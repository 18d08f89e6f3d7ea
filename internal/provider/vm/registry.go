package vm

import (
	"context"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/wire"
)

const registryTimeout = 30 * time.Second

// RegistryOpener is a cloud with a container registry of its own.
type RegistryOpener interface {
	// OpenRegistry returns a login that lasts for hours at most, or nil if the host is not one of the cloud's registries.
	OpenRegistry(ctx context.Context, host string) (*wire.RegistryAuth, error)
}

// ownRegistryLogin returns the user's login to the registry of an image, if that is the cloud's own and the task has given none.
func (p *Provider) ownRegistryLogin(ctx context.Context, cluster string, order wire.NodeOrder, events event.Sink) *wire.RegistryAuth {
	opener, hasRegistry := p.cloud.(RegistryOpener)
	host, _, hasHost := strings.Cut(order.Image, "/")
	if !hasRegistry || !hasHost || order.Login != nil || p.env.Team || p.settings().RemoteIdentity.For(cluster) == config.NoUpload {
		return order.Login
	}
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	login, err := opener.OpenRegistry(ctx, host)
	if err != nil {
		events.Warnf("Pulling %s without a login, as none could be had: %v", order.Image, err)
		return nil
	}
	return login
}
