package config

import (
	"cmp"
	"path"
	"slices"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// Cloud is the part of a cloud's section that shared code acts on. Each cloud's Provider.Section says which keys it takes,
// and its Provider.Read reads the rest.
type Cloud struct {
	Labels         map[string]string `json:"labels,omitempty"`
	UseInternalIPs bool              `json:"use_internal_ips,omitempty"`
	// ProxyCommands maps a region, or "" for all, to its ssh_proxy_command.
	ProxyCommands  map[string]string `json:"proxy_commands,omitempty"`
	RemoteIdentity ByCluster         `json:"remote_identity,omitempty"`
	// Capabilities is nil when the cloud may be used for everything.
	Capabilities []string `json:"capabilities,omitzero"`

	VPCNames    []string `json:"vpc_names,omitempty"`
	SubnetNames []string `json:"subnet_names,omitempty"`
	// Runcmd holds a program and its arguments for each command to run at the first boot.
	Runcmd [][]string `json:"runcmd,omitempty"`
	// StorageAccount holds the buckets whose addresses name no account.
	StorageAccount string `json:"storage_account,omitempty"`
}

// CloudSection takes the keys that mean the same on every cloud. Each cloud picks those that it has.
func CloudSection() Section {
	return Section{
		"labels":            TextMap,
		"use_internal_ips":  Bool,
		"ssh_proxy_command": ScalarOr(Text, TextMap),
		"remote_identity":   NameOrPatterns(),
		"capabilities":      ListOf(OneOf("compute storage")),
	}
}

// The values of remote_identity that name no identity.
const (
	LocalCredentials = "LOCAL_CREDENTIALS"
	ServiceAccount   = "SERVICE_ACCOUNT"
	NoUpload         = "NO_UPLOAD"
)

// Cloud returns a cloud's section, which may be empty.
func (c *Config) Cloud(name string) Cloud { return c.Clouds[name] }

// May reports whether the cloud may be used for compute, or for storage.
func (c Cloud) May(capability string) bool {
	return c.Capabilities == nil || slices.Contains(c.Capabilities, capability)
}

// ByCluster is a value that depends on a cluster's name. The first match wins.
type ByCluster []Pattern

// Pattern gives a value to the clusters whose names match a glob.
type Pattern struct {
	Glob  string `json:"glob"`
	Value string `json:"value"`
}

// For returns the value for a cluster, or "".
func (b ByCluster) For(cluster string) string {
	for _, pattern := range b {
		if matches, _ := path.Match(pattern.Glob, cluster); matches {
			return pattern.Value
		}
	}
	return ""
}

func (s stack) clouds(providers Providers) map[string]Cloud {
	var clouds map[string]Cloud
	for _, p := range providers {
		if sections := s.all().At(p.Name); p.IsCloud && len(sections) > 0 {
			if clouds == nil {
				clouds = map[string]Cloud{}
			}
			clouds[p.Name] = cloudSettings(sections)
		}
	}
	return clouds
}

func cloudSettings(ls Values) Cloud {
	c := Cloud{
		Labels:         MergeMaps(ls.At("labels"), (*yamlfile.Node).Text),
		UseInternalIPs: ls.Top("use_internal_ips").Bool(),
		RemoteIdentity: ReadByCluster(ls.Top("remote_identity")),
		VPCNames:       NonEmpty(cmp.Or(ls.Top("vpc_names"), ls.Top("vpc_name"))),
		SubnetNames:    NonEmpty(ls.Top("subnet_names")),
		StorageAccount: ls.Top("storage_account").Word(),
	}
	if listed := ls.Top("capabilities"); listed != nil {
		c.Capabilities = []string{}
		for _, item := range listed.Items() {
			c.Capabilities = append(c.Capabilities, item.OneOf("compute", "storage"))
		}
	}
	if proxy := ls.Top("ssh_proxy_command"); proxy.Is(yamlfile.Scalar) {
		c.ProxyCommands = map[string]string{"": proxy.Word()}
	} else if proxy.Is(yamlfile.Map) {
		c.ProxyCommands = MergeMaps(ls.At("ssh_proxy_command"), (*yamlfile.Node).Word)
	}
	for _, item := range ls.Top("post_provision_runcmd").Items() {
		if item.Is(yamlfile.Scalar) {
			c.Runcmd = append(c.Runcmd, []string{"sh", "-c", item.Text()})
		} else {
			c.Runcmd = append(c.Runcmd, item.Texts())
		}
	}
	return c
}

// ReadByCluster reads a value that NameOrPatterns has checked.
func ReadByCluster(n *yamlfile.Node) ByCluster {
	if n.Is(yamlfile.Scalar) {
		return ByCluster{{"*", n.Word()}}
	}
	var patterns ByCluster
	for _, item := range n.Items() {
		for _, entry := range item.Entries() {
			patterns = append(patterns, Pattern{entry.Name(), entry.Word()})
		}
	}
	return patterns
}
