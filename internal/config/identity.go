package config

import (
	"slices"
	"strings"
)

// IdentitySettings is Settings with a remote_identity of their own kind.
type IdentitySettings interface {
	// Withholds reports whether the user's credentials for a cloud must be kept from the provider's nodes in a region.
	Withholds(cloud, region string) bool
}

// Withholds reports whether remote_identity keeps the user's credentials for a
// cloud from a cluster. Cloud is "" for a store that no machine's identity can open.
func (c *Config) Withholds(cloud, provider, region, cluster string) bool {
	identity := c.Cloud(cloud).RemoteIdentity.For(cluster)
	if identity == NoUpload || provider == cloud && identity != "" && identity != LocalCredentials {
		return true
	}
	settings, ok := c.Settings[provider].(IdentitySettings)
	return ok && settings.Withholds(cloud, region)
}

// SetsIdentity reports whether remote_identity is set anywhere.
func (c *Config) SetsIdentity() bool {
	return slices.ContainsFunc(c.Keys, func(key string) bool { return strings.Contains(key, ".remote_identity") })
}
