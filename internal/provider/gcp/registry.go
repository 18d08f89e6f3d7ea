package gcp

import (
	"context"
	"regexp"

	"github.com/aloft-run/aloft/internal/wire"
)

// OpenRegistry implements vm.RegistryOpener. Artifact Registry also serves the hosts of gcr.io.
func (c *cloud) OpenRegistry(ctx context.Context, host string) (*wire.RegistryAuth, error) {
	if !regexp.MustCompile(`^([a-z0-9-]+-docker\.pkg\.dev|([a-z]+\.)?gcr\.io)$`).MatchString(host) {
		return nil, nil
	}
	token, err := c.login.credential(ctx)
	return &wire.RegistryAuth{Server: host, Username: "oauth2accesstoken", Password: token.Secret}, err
}
