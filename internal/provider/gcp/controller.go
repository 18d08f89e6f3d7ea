package gcp

import (
	"errors"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
)

// ControllerIdentity implements vm.ControllerHost.
func (*cloud) ControllerIdentity(place provider.Place, identity string) (provider.Identity, error) {
	if identity != config.ServiceAccount {
		return provider.Identity{}, errors.New(
			"a controller needs a service account that may launch machines; set gcp.remote_identity to SERVICE_ACCOUNT")
	}
	return provider.Identity{
		Note: "The controller acts as the project's default service account.", Vars: environ.Vars{"GOOGLE_CLOUD_PROJECT": projectOf(place)},
	}, nil
}
