package config

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// stack is the checked sources. The overrides, a task's config and --config,
// rank above all that the files say, even about one context.
type stack struct{ files, overrides layers }

// layers is the values that several sources give for one key, from the lowest priority up.
type layers []*yamlfile.Node

// at descends to a key in each source that has it.
func (ls layers) at(path ...string) layers {
	var found layers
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

// top returns the value that wins at a key, or nil.
func (ls layers) top(path ...string) *yamlfile.Node {
	if found := ls.at(path...); len(found) > 0 {
		return found[len(found)-1]
	}
	return nil
}

// mergeMaps merges maps key by key.
func mergeMaps[V any](ls layers, read func(*yamlfile.Node) V) map[string]V {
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

func (s stack) all() layers { return slices.Concat(s.files, s.overrides) }

// place returns what applies to one context or pool of a section.
func (s stack) place(section, name string) layers {
	return slices.Concat(
		s.files.at(section), s.files.at(section, "context_configs", name),
		s.overrides.at(section), s.overrides.at(section, "context_configs", name))
}

func (s stack) merge() *Config {
	all := s.all()
	c := &Config{
		AllowedClouds: all.top("allowed_clouds").Texts(),
		Kubernetes:    s.kubernetes(),
		Clouds:        s.clouds(),
		SSH: SSH{
			AllowedNodePools: all.top("ssh", "allowed_node_pools").Texts(),
			ProvisionTimeout: provisionTimeout(all.at("ssh")),
			PoolTimeouts: mergeMaps(all.at("ssh", "context_configs"), func(pool *yamlfile.Node) *int {
				return provisionTimeout(s.place("ssh", pool.Name()))
			}),
		},
		Docker: Docker{RunOptions: nonEmpty(all.top("docker", "run_options"))},
		Provision: Provision{
			SSHTimeout:   all.top("provision", "ssh_timeout").Int(1, yamlfile.Unlimited),
			InstallConda: all.top("provision", "install_conda").OptionalBool(),
		},
		SequentialUpload: all.top("data", "mount_cached", "sequential_upload").Bool(),
		DisableECC:       all.top("nvidia_gpus", "disable_ecc").Bool(),
		Logs:             s.logs(),
		Tools: Tools{
			Supply:        all.top("tools", "supply").OptionalBool(),
			CondaChannel:  all.top("tools", "conda_channel").Word(),
			PipIndexURL:   all.top("tools", "pip_index_url").Word(),
			MicromambaURL: all.top("tools", "micromamba_url").Word(),
		},
	}
	for i, cloud := range c.AllowedClouds {
		c.AllowedClouds[i] = CloudName(cloud)
	}
	return c
}

func (s stack) kubernetes() Kubernetes {
	sections := s.all().at("kubernetes")
	k := Kubernetes{General: contextSettings(sections, "*")}
	if allowed := sections.top("allowed_contexts"); allowed.Is(yamlfile.Scalar) {
		k.AllContexts = true
	} else {
		k.AllowedContexts = allowed.Texts()
	}
	named := slices.Concat(sections.at("context_configs"), sections.at("remote_identity"))
	k.Contexts = mergeMaps(named, func(context *yamlfile.Node) KubernetesContext {
		return contextSettings(s.place("kubernetes", context.Name()), context.Name())
	})
	delete(k.Contexts, "*")
	if len(k.Contexts) == 0 {
		k.Contexts = nil
	}
	return k
}

func contextSettings(ls layers, context string) KubernetesContext {
	price := func(n *yamlfile.Node) float64 { return n.Number(0) }
	return KubernetesContext{
		Namespace:       ls.top("namespace").Word(),
		DefaultImage:    strings.TrimPrefix(ls.top("default_image").Word(), "docker:"),
		DefaultGPUImage: strings.TrimPrefix(ls.top("default_gpu_image").Word(), "docker:"),
		ClusterDomain:   ls.top("cluster_domain").Word(),
		IngressClass:    ls.top("ingress_class").Word(),
		FUSEImage:       strings.TrimPrefix(ls.top("fuse_image").Word(), "docker:"),
		FUSENamespace:   ls.top("fuse_namespace").Word(),
		AllowedNodes: AllowedNodes{
			LabelSelector: mergeMaps(ls.at("allowed_nodes", "label_selector"), (*yamlfile.Node).Text),
			Names:         nonEmpty(ls.top("allowed_nodes", "names")),
			IPs:           nonEmpty(ls.top("allowed_nodes", "ips")),
		},
		Ports:               strings.ToLower(ls.top("ports").Word()),
		Networking:          strings.ToLower(ls.top("networking").Word()),
		Autoscaler:          strings.ToLower(ls.top("autoscaler").Word()),
		RemoteIdentity:      remoteIdentity(ls.at("remote_identity"), context),
		ProvisionTimeout:    provisionTimeout(ls),
		PodConfig:           fragments(ls.at("pod_config")),
		CustomMetadata:      fragments(ls.at("custom_metadata")),
		DurableStorageClass: ls.top("high_availability", "storage_class_name").Word(),
		Queue:               cmp.Or(ls.top("quota", "queue"), ls.top("kueue", "local_queue_name")).Word(),
		DWS:                 DWS{Enabled: ls.top("dws", "enabled").Bool(), MaxRunMinutes: ls.top("dws", "max_run_duration").Minutes()},
		LimitFactor:         limitFactor(ls.top("set_pod_resource_limits")),
		EnableDocker:        enableDocker(ls.at("enable_docker")),
		PostProvisionRuncmd: nonEmpty(ls.top("post_provision_runcmd")),
		AutoMounts:          autoMounts(ls.top("auto_mounts"), ls.top("cache_volume").Word()),
		AptMirrors:          ls.top("apt_mirrors").Texts(),
		Pricing: Pricing{
			CPU:          price(ls.top("pricing", "cpu")),
			Memory:       price(ls.top("pricing", "memory")),
			Accelerators: mergeMaps(ls.at("pricing", "accelerators"), price),
		},
	}
}

func autoMounts(n *yamlfile.Node, cacheVolume string) (all []AutoMount) {
	if cacheVolume != "" {
		all = append(all, AutoMount{Volume: cacheVolume, Paths: []string{CachePath}})
	}
	for _, item := range n.OneOrMore() {
		mount := AutoMount{Volume: item.Get("volume_name").Word()}
		for _, written := range item.Get("mount_paths").Texts() {
			mount.Paths = append(mount.Paths, path.Clean(written))
		}
		all = append(all, mount)
	}
	return all
}

// nonEmpty reads a list for which empty means the same as unset.
func nonEmpty(n *yamlfile.Node) []string { return append([]string(nil), n.Texts()...) }

func provisionTimeout(ls layers) *int {
	if n := ls.top("provision_timeout"); n != nil {
		return new(n.Int(anyInteger, yamlfile.Unlimited))
	}
	return nil
}

func fragments(ls layers) []json.RawMessage {
	var all []json.RawMessage
	for _, n := range ls {
		all = append(all, n.JSON())
	}
	return all
}

func remoteIdentity(ls layers, context string) string {
	for _, n := range slices.Backward(ls) {
		if n.Is(yamlfile.Map) {
			n = cmp.Or(n.Get(context), n.Get("*"))
		}
		if n != nil {
			return n.Word()
		}
	}
	return ""
}

func limitFactor(n *yamlfile.Node) float64 {
	switch on, isBool := n.AsBool(); {
	case on:
		return 1
	case isBool:
		return 0
	}
	return n.Number(1)
}

func enableDocker(ls layers) EnableDocker {
	n := ls.top()
	switch on, isBool := n.AsBool(); {
	case on:
		return EnableDocker{Mode: "ALL"}
	case isBool:
		return EnableDocker{}
	case n.Is(yamlfile.Map):
		return EnableDocker{Mode: strings.ToUpper(n.Get("mode").Word()), CacheVolume: ls.top("cache_volume").Word()}
	}
	return EnableDocker{Mode: strings.ToUpper(n.Word())}
}
