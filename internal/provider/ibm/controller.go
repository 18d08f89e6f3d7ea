package ibm

import (
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
)

// ControllerIdentity implements vm.ControllerHost.
func (c *cloud) ControllerIdentity(provider.Place, string) (provider.Identity, error) {
	return rest.IdentityWithKey(keyring(), c.env.Vars)
}
