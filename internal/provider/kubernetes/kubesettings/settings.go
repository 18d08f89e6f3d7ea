// Package kubesettings is the kubernetes section of the config: its schema, its typed values, and what a team's member may set.
package kubesettings

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/aloft-run/aloft/internal/config"
)

// Section is the kubernetes section.
type Section struct {
	// AllowedContexts is nil when unset. AllContexts is `allowed_contexts: all`.
	AllowedContexts []string `json:"allowed_contexts,omitzero"`
	AllContexts     bool     `json:"all_contexts,omitempty"`

	// General holds the keys that apply to every context.
	General Context `json:"general,omitzero"`
	// Contexts holds the complete settings of each context under context_configs:
	// the general keys, then the context's, then the task's and the flags'.
	Contexts map[string]Context `json:"contexts,omitempty"`
}

// For returns the settings in force in a context.
func (k Section) For(context string) Context {
	if settings, ok := k.Contexts[context]; ok {
		return settings
	}
	return k.General
}

// Volumes implements config.VolumeSettings.
func (k Section) Volumes() (names []string) {
	for _, settings := range slices.AppendSeq([]Context{k.General}, maps.Values(k.Contexts)) {
		for _, mount := range settings.AutoMounts {
			names = append(names, mount.Volume)
		}
		if settings.EnableDocker.CacheVolume != "" {
			names = append(names, settings.EnableDocker.CacheVolume)
		}
	}
	return names
}

// DockerCacheVolume implements config.VolumeSettings.
func (k Section) DockerCacheVolume() string { return k.General.EnableDocker.CacheVolume }

// Withholds implements config.IdentitySettings. A pod whose service account is named gets its rights on clouds from that.
func (k Section) Withholds(cloud, context string) bool {
	account := k.For(context).RemoteIdentity
	isNamed := !slices.Contains([]string{"", config.ServiceAccount, config.LocalCredentials}, account)
	return account == config.NoUpload || isNamed && cloud != ""
}

// Context is the keys that can differ from one context to the next.
type Context struct {
	Namespace string `json:"namespace,omitempty"`
	// These six are aloft's own keys.
	DefaultImage    string `json:"default_image,omitempty"`
	DefaultGPUImage string `json:"default_gpu_image,omitempty"`
	ClusterDomain   string `json:"cluster_domain,omitempty"`
	IngressClass    string `json:"ingress_class,omitempty"`
	FUSEImage       string `json:"fuse_image,omitempty"`
	FUSENamespace   string `json:"fuse_namespace,omitempty"`

	AllowedNodes AllowedNodes `json:"allowed_nodes,omitzero"`
	// Ports is loadbalancer, ingress or podip.
	Ports      string `json:"ports,omitempty"`
	Networking string `json:"networking,omitempty"`
	// RemoteIdentity is the value for this context, also when the file gave a map.
	RemoteIdentity string `json:"remote_identity,omitempty"`
	// ProvisionTimeout is in seconds; negative waits forever.
	ProvisionTimeout *int   `json:"provision_timeout,omitempty"`
	Autoscaler       string `json:"autoscaler,omitempty"`

	// PodConfig and CustomMetadata hold one JSON fragment for each source that
	// sets them, lowest priority first. The provider merges and checks them.
	PodConfig      []json.RawMessage `json:"pod_config,omitempty"`
	CustomMetadata []json.RawMessage `json:"custom_metadata,omitempty"`

	// DurableStorageClass is high_availability.storage_class_name.
	DurableStorageClass string `json:"durable_storage_class,omitempty"`

	// Queue is quota.queue, or else kueue.local_queue_name.
	Queue string `json:"queue,omitempty"`
	DWS   DWS    `json:"dws,omitzero"`
	// LimitFactor is set_pod_resource_limits: 0 for false, 1 for true.
	LimitFactor         float64            `json:"limit_factor,omitempty"`
	EnableDocker        EnableDocker       `json:"enable_docker,omitzero"`
	PostProvisionRuncmd []string           `json:"post_provision_runcmd,omitempty"`
	Pricing             config.Pricing     `json:"pricing,omitzero"`
	AutoMounts          []config.AutoMount `json:"auto_mounts,omitempty"`
	// AptMirrors is nil when unset.
	AptMirrors []string `json:"apt_mirrors,omitzero"`
}

// AllowedNodes admits a node that matches any single item.
type AllowedNodes struct {
	LabelSelector map[string]string `json:"label_selector,omitempty"`
	Names         []string          `json:"names,omitempty"`
	IPs           []string          `json:"ips,omitempty"`
}

// DWS is GKE's flex start.
type DWS struct {
	Enabled       bool `json:"enabled,omitempty"`
	MaxRunMinutes int  `json:"max_run_minutes,omitempty"`
}

// EnableDocker asks for a container engine beside the task. Mode is "", ALL or BUILD.
type EnableDocker struct {
	Mode        string `json:"mode,omitempty"`
	CacheVolume string `json:"cache_volume,omitempty"`
}
