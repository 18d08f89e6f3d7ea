package kubesettings

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
)

// Read merges the sources into a Section.
func Read(sections config.SectionValues) config.Settings {
	k := Section{General: contextSettings(sections.Values, "*")}
	if allowed := sections.Top("allowed_contexts"); allowed.Is(yamlfile.List) {
		k.AllowedContexts = allowed.Texts()
	} else {
		k.AllContexts = allowed != nil || sections.Vars.IsOn("SKYPILOT_ALLOW_ALL_KUBERNETES_CONTEXTS")
	}
	named := slices.Concat(sections.At("context_configs"), sections.At("remote_identity"))
	k.Contexts = config.MergeMaps(named, func(context *yamlfile.Node) Context {
		return contextSettings(sections.In(context.Name()), context.Name())
	})
	delete(k.Contexts, "*")
	if len(k.Contexts) == 0 {
		k.Contexts = nil
	}
	return k
}

func contextSettings(ls config.Values, context string) Context {
	return Context{
		Namespace:       ls.Top("namespace").Word(),
		DefaultImage:    strings.TrimPrefix(ls.Top("default_image").Word(), "docker:"),
		DefaultGPUImage: strings.TrimPrefix(ls.Top("default_gpu_image").Word(), "docker:"),
		ClusterDomain:   ls.Top("cluster_domain").Word(),
		IngressClass:    ls.Top("ingress_class").Word(),
		FUSEImage:       strings.TrimPrefix(ls.Top("fuse_image").Word(), "docker:"),
		FUSENamespace:   ls.Top("fuse_namespace").Word(),
		AllowedNodes: AllowedNodes{
			LabelSelector: config.MergeMaps(ls.At("allowed_nodes", "label_selector"), (*yamlfile.Node).Text),
			Names:         config.NonEmpty(ls.Top("allowed_nodes", "names")),
			IPs:           config.NonEmpty(ls.Top("allowed_nodes", "ips")),
		},
		Ports:               strings.ToLower(ls.Top("ports").Word()),
		Networking:          strings.ToLower(ls.Top("networking").Word()),
		Autoscaler:          strings.ToLower(ls.Top("autoscaler").Word()),
		RemoteIdentity:      remoteIdentity(ls.At("remote_identity"), context),
		ProvisionTimeout:    config.ProvisionTimeout(ls),
		PodConfig:           fragments(ls.At("pod_config")),
		CustomMetadata:      fragments(ls.At("custom_metadata")),
		DurableStorageClass: ls.Top("high_availability", "storage_class_name").Word(),
		Queue:               cmp.Or(ls.Top("quota", "queue"), ls.Top("kueue", "local_queue_name")).Word(),
		DWS:                 DWS{Enabled: ls.Top("dws", "enabled").Bool(), MaxRunMinutes: ls.Top("dws", "max_run_duration").Minutes()},
		LimitFactor:         limitFactor(ls.Top("set_pod_resource_limits")),
		EnableDocker:        enableDocker(ls.At("enable_docker")),
		PostProvisionRuncmd: config.NonEmpty(ls.Top("post_provision_runcmd")),
		AutoMounts:          autoMounts(ls.Top("auto_mounts"), ls.Top("cache_volume").Word()),
		AptMirrors:          ls.Top("apt_mirrors").Texts(),
		Pricing:             config.ReadPricing(ls),
	}
}

func autoMounts(n *yamlfile.Node, cacheVolume string) (all []config.AutoMount) {
	if cacheVolume != "" {
		all = append(all, config.AutoMount{Volume: cacheVolume, Paths: []string{config.CachePath}})
	}
	for _, item := range n.OneOrMore() {
		mount := config.AutoMount{Volume: item.Get("volume_name").Word()}
		for _, written := range item.Get("mount_paths").Texts() {
			mount.Paths = append(mount.Paths, path.Clean(written))
		}
		all = append(all, mount)
	}
	return all
}

func fragments(ls config.Values) []json.RawMessage {
	var all []json.RawMessage
	for _, n := range ls {
		all = append(all, n.JSON())
	}
	return all
}

func remoteIdentity(ls config.Values, context string) string {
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

func enableDocker(ls config.Values) EnableDocker {
	n := ls.Top()
	switch on, isBool := n.AsBool(); {
	case on:
		return EnableDocker{Mode: "ALL"}
	case isBool:
		return EnableDocker{}
	case n.Is(yamlfile.Map):
		return EnableDocker{Mode: strings.ToUpper(n.Get("mode").Word()), CacheVolume: ls.Top("cache_volume").Word()}
	}
	return EnableDocker{Mode: strings.ToUpper(n.Word())}
}
