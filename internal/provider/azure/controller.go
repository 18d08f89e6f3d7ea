package azure

import (
	"errors"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
)

// ControllerIdentity implements vm.ControllerHost.
func (c *cloud) ControllerIdentity(_ provider.Place, identity string) (provider.Identity, error) {
	if identity == "" || identity == config.ServiceAccount {
		return provider.Identity{}, errors.New(
			"a controller needs a user-assigned identity that may launch machines; name one in azure.remote_identity")
	}
	return provider.Identity{
		Note: "The controller acts as the managed identity " + identity + ".", Vars: environ.Vars{"AZURE_SUBSCRIPTION_ID": c.subscription()},
	}, nil
}
