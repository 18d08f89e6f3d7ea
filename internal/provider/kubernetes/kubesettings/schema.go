package kubesettings

import (
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
)

// Schema is the keys of the section in a config file.
func Schema() config.Section {
	return contextSchema().With(config.Section{"allowed_contexts": config.ListOrAll(), "context_configs": config.PerPlace(contextSchema())})
}

// WorkspaceSchema is the keys of the section in a workspace.
func WorkspaceSchema() config.Section {
	scoped := contextSchema().Only("namespace kueue quota remote_identity")
	return scoped.With(config.Section{"allowed_contexts": config.ListOrAll(), "context_configs": config.MapOf(scoped)})
}

// TaskKeys are the keys that a task's config may set.
const TaskKeys = "pod_config custom_metadata provision_timeout dws kueue quota remote_identity enable_docker set_pod_resource_limits"

func contextSchema() config.Section {
	dockerMode := config.OneOf("ALL BUILD")
	return config.PodSection().With(config.Section{
		"namespace": config.Text, "default_image": config.Text, "default_gpu_image": config.Text, "cluster_domain": config.Text,
		"ingress_class": config.Text,
		"fuse_image":    config.Text, "fuse_namespace": config.Text,

		"allowed_nodes":   config.Section{"label_selector": config.TextMap, "names": config.TextList, "ips": config.TextList},
		"ports":           config.OneOf(portModes),
		"networking":      config.OneOf(networkingModes),
		"remote_identity": config.ScalarOr(config.Text, config.Setting(identityByContext)),
		"autoscaler":      config.OneOf(autoscalers),
		"kueue":           config.Section{"local_queue_name": config.Text},
		"quota":           config.Section{"queue": config.Text},
		"dws": config.Section{
			"enabled": config.Bool, "max_run_duration": config.Setting(func(n *yamlfile.Node) { n.Minutes() }),
		},
		"set_pod_resource_limits": config.BoolOr(config.Number(1)),
		"enable_docker": config.BoolOr(config.ScalarOr(dockerMode,
			config.Requiring("mode", config.Section{"mode": dockerMode, "cache_volume": config.Text}))),
		"post_provision_runcmd": config.TextList,
		"apt_mirrors":           config.TextList,
		"cache_volume":          config.Text,
		"high_availability":     config.Section{"storage_class_name": config.Text},
		"pricing":               config.PricingSection(),
		"auto_mounts": config.ListOf(config.Requiring("volume_name mount_paths", config.Section{
			"volume_name": config.Text, "mount_paths": config.ListOf(config.Matching(`^[/~]`, "a path that starts with / or ~")),
		})),
	})
}

const (
	portModes       = "loadbalancer ingress podip"
	networkingModes = "portforward nodeport"
	autoscalers     = "gke karpenter coreweave nebius generic"
)

func identityByContext(n *yamlfile.Node) {
	if len(n.TextMap()) > config.MaxPlaces {
		n.Errorf("over the limit of %d entries", config.MaxPlaces)
	}
	for _, entry := range n.Entries() {
		if entry.Name() != "*" && strings.ContainsAny(entry.Name(), "*?[") {
			entry.Key.Errorf(`%s is a pattern; name each context in full, and use "*" for all the others`, entry.Key.Show())
		}
	}
}
