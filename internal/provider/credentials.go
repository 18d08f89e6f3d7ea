package provider

import "github.com/aloft-run/aloft/internal/base/environ"

// CredentialLocator is a provider that needs more than Traits.LocatorVars to be found without the user's shell.
type CredentialLocator interface {
	// CredentialVars returns variables for SSH entries. They say where the credentials are, and hold none.
	CredentialVars() environ.Vars
}
