package config

import (
	"slices"
	"strings"
)

// Withholds reports whether remote_identity keeps the user's credentials for a
// cloud from a cluster. Cloud is "" for a store that no machine's identity can open.
func (c *Config) Withholds(cloud, provider, region, cluster string) bool {
	identity := c.Cloud(cloud).RemoteIdentity.For(cluster)
	if identity == NoUpload || provider == cloud && identity != "" && identity != LocalCredentials {
		return true
	}
	account := c.Kubernetes.For(region).RemoteIdentity
	isNamed := !slices.Contains([]string{"", ServiceAccount, LocalCredentials}, account)
	return provider == "kubernetes" && (account == NoUpload || isNamed && cloud != "")
}

// SetsIdentity reports whether remote_identity is set anywhere.
func (c *Config) SetsIdentity() bool {
	return slices.ContainsFunc(c.Keys, func(key string) bool { return strings.Contains(key, ".remote_identity") })
}
