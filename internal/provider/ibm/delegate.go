package ibm

import "github.com/aloft-run/aloft/internal/provider"

// ControllerIdentity implements vm.ControllerHost.
func (c cloud) ControllerIdentity(provider.Place, string) (provider.Identity, error) {
	return keyring().Lend(c.env.Vars)
}
