package config

import (
	"slices"

	"github.com/aloft-run/aloft/internal/base/environ"
)

// Settings is a provider's section in the provider's own type. It may implement IdentitySettings and VolumeSettings.
type Settings any

// SettingsOf returns what a provider's Read made of its section, or the zero value.
func SettingsOf[T Settings](c *Config, provider string) T {
	settings, _ := c.Settings[provider].(T)
	return settings
}

// SectionValues is what the sources say in one provider's section, with the active workspace applied.
type SectionValues struct {
	Values
	// Vars is the environment in which the config was loaded.
	Vars environ.Vars

	files, overrides Values
}

// In returns what applies to one entry of context_configs. A task's config and --config rank above all that the files say about it.
func (s SectionValues) In(place string) Values { return s.Within("context_configs", place) }

// Within is In for places inside places. The path alternates between a key and the name of an entry under it, and the innermost entry wins.
func (s SectionValues) Within(path ...string) (all Values) {
	for _, sources := range []Values{s.files, s.overrides} {
		for depth := 0; depth <= len(path); depth += 2 {
			all = append(all, sources.At(path[:depth]...)...)
		}
	}
	return all
}

func (s stack) settings(providers Providers, vars environ.Vars) map[string]Settings {
	all := map[string]Settings{}
	for _, p := range providers {
		if p.Read != nil {
			all[p.Name] = p.Read(SectionValues{s.all().At(p.Name), vars, s.files.At(p.Name), s.overrides.At(p.Name)})
		}
	}
	return all
}

// VolumeSettings is Settings that give volumes to clusters.
type VolumeSettings interface {
	// Volumes names each volume that a cluster may be given, in any region.
	Volumes() []string
	// DockerCacheVolume names the volume that holds the images of a container engine beside the task, or is empty.
	DockerCacheVolume() string
}

// Volumes names each volume that the config may give to a cluster, and those among them that hold a container engine's images.
func (c *Config) Volumes() (all, dockerCaches []string) {
	for _, p := range c.providers {
		if settings, ok := c.Settings[p.Name].(VolumeSettings); ok {
			all = append(all, settings.Volumes()...)
			if name := settings.DockerCacheVolume(); name != "" {
				dockerCaches = append(dockerCaches, name)
			}
		}
	}
	return all, dockerCaches
}

// CachePath is where the volume of cache_volume is mounted. A node that has a volume there keeps its downloads on it.
const CachePath = "/var/cache/aloft"

// AutoMount is a named volume that every new cluster gets.
type AutoMount struct {
	Volume string `json:"volume"`
	// Paths are clean, and are absolute or start with ~/.
	Paths []string `json:"paths"`
}

// Key is the config key that asked for the mount.
func (m AutoMount) Key() string {
	if slices.Equal(m.Paths, []string{CachePath}) {
		return "cache_volume"
	}
	return "auto_mounts"
}
