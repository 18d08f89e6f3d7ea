package config

import (
	"slices"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// stack is the checked sources. The overrides, a task's config and --config,
// rank above all that the files say, even about one context.
type stack struct{ files, overrides Values }

// Values is the values that several sources give for one key, from the lowest priority up.
type Values []*yamlfile.Node

// At descends to a key in each source that has it.
func (ls Values) At(path ...string) Values {
	var found Values
	for _, n := range ls {
		for _, key := range path {
			n = n.Get(key)
		}
		if n != nil {
			found = append(found, n)
		}
	}
	return found
}

// Top returns the value that wins at a key, or nil.
func (ls Values) Top(path ...string) *yamlfile.Node {
	if found := ls.At(path...); len(found) > 0 {
		return found[len(found)-1]
	}
	return nil
}

// MergeMaps merges maps key by key.
func MergeMaps[V any](ls Values, read func(*yamlfile.Node) V) map[string]V {
	var merged map[string]V
	for _, n := range ls {
		if !n.Is(yamlfile.Map) {
			continue
		}
		for _, entry := range n.Children {
			if merged == nil {
				merged = map[string]V{}
			}
			merged[entry.Name()] = read(entry)
		}
	}
	return merged
}

func (s stack) all() Values { return slices.Concat(s.files, s.overrides) }

func (s stack) merge(providers Providers) *Config {
	all := s.all()
	c := &Config{
		AllowedClouds: all.Top("allowed_clouds").Texts(),
		Clouds:        s.clouds(providers),
		Docker:        Docker{RunOptions: NonEmpty(all.Top("docker", "run_options"))},
		Provision: Provision{
			SSHTimeout:   all.Top("provision", "ssh_timeout").Int(1, yamlfile.Unlimited),
			InstallConda: all.Top("provision", "install_conda").OptionalBool(),
		},
		SequentialUpload: all.Top("data", "mount_cached", "sequential_upload").Bool(),
		DisableECC:       all.Top("nvidia_gpus", "disable_ecc").Bool(),
		Logs:             s.logs(),
		Tools: Tools{
			Supply:        all.Top("tools", "supply").OptionalBool(),
			CondaChannel:  all.Top("tools", "conda_channel").Word(),
			PipIndexURL:   all.Top("tools", "pip_index_url").Word(),
			MicromambaURL: all.Top("tools", "micromamba_url").Word(),
		},
	}
	for i, cloud := range c.AllowedClouds {
		c.AllowedClouds[i] = providers.Canonical(cloud)
	}
	return c
}

// NonEmpty reads a list for which empty means the same as unset.
func NonEmpty(n *yamlfile.Node) []string { return append([]string(nil), n.Texts()...) }

// ProvisionTimeout reads provision_timeout, in seconds. It returns nil if that is not set.
func ProvisionTimeout(ls Values) *int {
	if n := ls.Top("provision_timeout"); n != nil {
		return new(n.Int(AnyInteger, yamlfile.Unlimited))
	}
	return nil
}
