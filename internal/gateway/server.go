package gateway

import (
	"context"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/server/protocol"
)

type serverInfo struct {
	protocol.Health
	User api.Identity `json:"user"`
}

// serverInfo describes this program if the user is signed in to no server.
func (c *call) serverInfo(ctx context.Context, _ api.None) (info serverInfo, err error) {
	info.Health = protocol.Health{Status: protocol.Healthy, Version: c.gateway.Version, Commit: c.gateway.Commit, APIVersion: protocol.Version}
	if c.Remote != nil {
		if info.Health, err = c.Remote.Health(ctx); err != nil {
			return info, err
		}
	}
	info.User, err = c.API.WhoAmI(ctx, c.Call, api.None{}, nil)
	return info, err
}

// startServer returns the endpoint of the server that takes long-running requests, which it starts if that is the private one.
func (c *call) startServer(ctx context.Context, _ api.None) (string, error) {
	server, err := c.Background(ctx)
	if err != nil {
		return "", err
	}
	return server.Endpoint, nil
}

// serverURL is empty if the user is signed in to no server.
func (c *call) serverURL(context.Context, api.None) (string, error) {
	if c.Remote == nil {
		return "", nil
	}
	return c.Remote.Endpoint(), nil
}

// config returns the merged config as YAML.
func (c *call) config(context.Context, api.None) (string, error) { return c.Call.Config.Flat(), nil }

func (c *call) checkInfra(ctx context.Context, req api.CheckRequest) ([]api.InfraCheck, error) {
	return c.API.Check(ctx, c.Call, req, c.record)
}

func (c *call) configuredInfra(ctx context.Context, req api.None) ([]string, error) {
	return c.API.ConfiguredInfra(ctx, c.Call, req, c.record)
}

// checkStop fails if such machines can only be removed. That needs no account, so it asks no server.
func (c *call) checkStop(ctx context.Context, offer provider.Offer) (api.None, error) {
	m, err := c.Local.Admitter.Manager(ctx, c.Call)
	if err != nil {
		return api.None{}, err
	}
	return api.None{}, m.CheckStop(offer)
}
