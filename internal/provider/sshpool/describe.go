package sshpool

import (
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
)

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, InfraForm: "ssh/POOL", RegionPrefix: regionPrefix,
		Section: config.PodSection().With(config.Section{
			"allowed_node_pools": config.TextList, "context_configs": config.PerPlace(config.PodSection()),
		}),
		TaskKeys: "pod_config custom_metadata provision_timeout", MemberKeys: "provision_timeout", Read: readSettings,
		Workspace: config.Section{"allowed_node_pools": config.TextList},
	}}
}

// Settings is the ssh section of the config.
type Settings struct {
	AllowedNodePools []string
	// ProvisionTimeout is in seconds; negative waits forever.
	ProvisionTimeout *int
	// PoolTimeouts holds the ProvisionTimeout of each pool under context_configs.
	PoolTimeouts map[string]*int
}

// TimeoutFor returns the ProvisionTimeout in force in a pool, which is named without ssh-.
func (s Settings) TimeoutFor(pool string) *int {
	if timeout, ok := s.PoolTimeouts[pool]; ok {
		return timeout
	}
	return s.ProvisionTimeout
}

func readSettings(section config.SectionValues) config.Settings {
	return Settings{
		AllowedNodePools: section.Top("allowed_node_pools").Texts(),
		ProvisionTimeout: config.ProvisionTimeout(section.Values),
		PoolTimeouts: config.MergeMaps(section.At("context_configs"), func(pool *yamlfile.Node) *int {
			return config.ProvisionTimeout(section.In(pool.Name()))
		}),
	}
}

func (p *Provider) settings() Settings { return config.SettingsOf[Settings](p.env.Config, name) }
