// Package config reads SkyPilot's and aloft's configuration files into typed values.
package config

import "github.com/aloft-run/aloft/internal/base/environ"

// Config is the outcome of merging every source of configuration.
type Config struct {
	// AllowedClouds is nil when every infrastructure is allowed.
	AllowedClouds []string  `json:"allowed_clouds,omitzero"`
	Docker        Docker    `json:"docker,omitzero"`
	Provision     Provision `json:"provision,omitzero"`
	// SequentialUpload is data.mount_cached.sequential_upload.
	SequentialUpload bool  `json:"sequential_upload,omitempty"`
	Logs             Logs  `json:"logs,omitzero"`
	Tools            Tools `json:"tools,omitzero"`
	// DisableECC is nvidia_gpus.disable_ecc.
	DisableECC bool `json:"disable_ecc,omitempty"`
	// Clouds has an entry for each cloud whose section some source sets.
	Clouds map[string]Cloud `json:"clouds,omitempty"`

	// Settings has an entry for each provider that reads its own section.
	Settings map[string]Settings `json:"-"`

	// Workspace is the active one, if some source names it, and Vars the variables that pick its accounts.
	Workspace string       `json:"workspace,omitempty"`
	Vars      environ.Vars `json:"vars,omitempty"`
	// Server holds secrets, and has no bearing on a cluster's nodes.
	Server Server `json:"-"`

	// These are what it was merged from, before a workspace was applied.
	sources   stack
	providers Providers
	ownKeys   []string
	vars      environ.Vars
	// only is a client's allowed_clouds, when AllowedClouds is a team server's.
	only []string

	// Keys lists every key that some source set, as sorted dotted paths such as
	// kubernetes.kueue.local_queue_name. Free-form maps (pod_config) count as one key.
	Keys []string `json:"keys,omitempty"`
}

// Providers returns the providers that the config was read with.
func (c *Config) Providers() Providers { return c.providers }

// Layer is one validated source of configuration.
type Layer struct {
	// YAML is the source's text, with anchors expanded.
	YAML string `json:"yaml,omitempty"`
	// Keys lists what it sets, as Config.Keys does.
	Keys []string `json:"keys,omitempty"`
}

// Docker is the docker section: containers on hosts.
type Docker struct {
	RunOptions []string `json:"run_options,omitempty"`
}

// Provision is the provision section.
type Provision struct {
	// SSHTimeout is in seconds.
	SSHTimeout   int   `json:"ssh_timeout,omitempty"`
	InstallConda *bool `json:"install_conda,omitempty"`
}

// Tools is aloft's own tools section: the programs it supplies to nodes that lack them.
type Tools struct {
	// Supply is false to switch supplying off.
	Supply *bool `json:"supply,omitempty"`
	// The rest point at mirrors, and are empty for the public sources.
	CondaChannel  string `json:"conda_channel,omitempty"`
	PipIndexURL   string `json:"pip_index_url,omitempty"`
	MicromambaURL string `json:"micromamba_url,omitempty"`
}
