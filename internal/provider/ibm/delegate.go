package ibm

import "github.com/aloft-run/aloft/internal/provider"

// Delegate implements vm.Delegator.
func (c cloud) Delegate(provider.Place, string) (provider.Identity, error) {
	return keyring().Lend(c.env.Vars)
}
