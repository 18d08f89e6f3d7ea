package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

const anyInteger = -yamlfile.Unlimited

// fileSchema is every key of a config file. To add one, list it here; to act on
// it, read it into Config in merge.go.
func fileSchema(controller Controller) section {
	return section{
		"allowed_clouds":   listOf(setting(cloudOrStore)),
		"active_workspace": text,
		"admin_policy":     text,
		"db":               matching(`^postgres(ql)?(\+\w+)?://`, "a postgresql:// URL"),
		"plugins":          freeForm,
		"provision":        section{"ssh_timeout": integer(1), "install_conda": boolean},
		"docker":           section{"run_options": texts},
		"nvidia_gpus":      section{"disable_ecc": boolean},
		"data":             section{"mount_cached": section{"sequential_upload": boolean}},
		"dashboard":        section{"external_links": listOf(requiring{"label regex", section{"label": text, "regex": text}})},
		"daemons":          mapOf(section{"log_level": oneOf("DEBUG INFO WARNING"), "interval_seconds": integer(1)}),
		"tools": section{
			"supply": boolean, "conda_channel": text, "pip_index_url": text, "micromamba_url": text,
		},

		"kubernetes": contextSchema().with(section{"allowed_contexts": listOrAll(), "context_configs": perPlace(contextSchema())}),
		"ssh":        poolSchema().with(section{"allowed_node_pools": texts, "context_configs": perPlace(poolSchema())}),
		"slurm":      slurmSchema(),
		"aws":        awsSchema(),
		"gcp":        gcpSchema(),
		"azure":      vmSchema().with(section{"resource_group_vm": text, "storage_account": text, "vpc_name": text}),
		"oci":        section{"region_configs": mapOf(freeForm)},
		"vast":       section{"datacenter_only": boolean, "create_instance_kwargs": freeForm},
		"do":         vmSchema().only("labels use_internal_ips ssh_proxy_command"),
		"ibm":        vmSchema().only("labels use_internal_ips ssh_proxy_command remote_identity"),
		"cudo":       vmSchema().only("labels use_internal_ips ssh_proxy_command"),
		"lambda":     vmSchema().only("use_internal_ips ssh_proxy_command"),
		"fluidstack": vmSchema().only("ssh_proxy_command"),
		"hyperbolic": vmSchema().only("ssh_proxy_command").with(section{"api": oneOf("current marketplace")}),
		"nebius": vmSchema().only("use_internal_ips ssh_proxy_command").with(section{
			"tenant_id": text, "domain": text, "use_static_ip_address": boolean,
			"security_group_name": nameOrPatterns(), "region_configs": mapOf(freeForm),
		}),

		"jobs":       controllerSchema(controller),
		"serve":      controllerSchema(controller),
		"logs":       logsSchema(),
		"api_server": apiServerSchema(),
		"workspaces": setting(workspaces),
		"limits":     limitsSchema(),
		"rbac":       section{"default_role": oneOf("admin user viewer"), "roles": mapOf(section{"permissions": setting(checkPermissions)})},
	}
}

// taskSchema is the keys that a task's config section may set.
func taskSchema() section {
	all := fileSchema(Controller{})
	some := all.only("docker nvidia_gpus active_workspace vast")
	for name, keys := range map[string]string{
		"kubernetes": "pod_config custom_metadata provision_timeout dws kueue quota remote_identity enable_docker set_pod_resource_limits",
		"ssh":        "pod_config custom_metadata provision_timeout",
		"gcp":        "vpc_name subnet_names managed_instance_group enable_gvnic enable_gpu_direct placement_policy",
		"azure":      "remote_identity vpc_name",
		"slurm":      "sbatch_options cpu_partition",
	} {
		some[name] = all[name].(section).only(keys)
	}
	return some
}

func cloudOrStore(n *yamlfile.Node) {
	if name := CloudName(n.Text()); n.Is(yamlfile.Scalar) && !slices.Contains(cloudsAndStores(), name) {
		n.Errorf("unknown cloud %s%s", n.Show(), yamlfile.Suggest(name, cloudsAndStores()))
	}
}

func listOrAll() setting      { return scalarOr(matching(`(?i)^all$`, "a list of names, or all"), texts) }
func nameOrPatterns() setting { return scalarOr(text, listOf(textMap)) }

func pricingSchema() section {
	return section{"cpu": number(0), "memory": number(0), "accelerators": mapOf(number(0))}
}

func poolSchema() section {
	return section{"pod_config": freeForm, "custom_metadata": setting(customMetadata), "provision_timeout": integer(anyInteger)}
}

func contextSchema() section {
	dockerMode := oneOf("ALL BUILD")
	return poolSchema().with(section{
		"namespace": text, "default_image": text, "default_gpu_image": text, "cluster_domain": text, "ingress_class": text,
		"fuse_image": text, "fuse_namespace": text,

		"allowed_nodes":           section{"label_selector": textMap, "names": texts, "ips": texts},
		"ports":                   oneOf(portModes),
		"networking":              oneOf(networkingModes),
		"remote_identity":         scalarOr(text, setting(identityByContext)),
		"autoscaler":              oneOf(autoscalers),
		"kueue":                   section{"local_queue_name": text},
		"quota":                   section{"queue": text},
		"dws":                     section{"enabled": boolean, "max_run_duration": setting(func(n *yamlfile.Node) { n.Minutes() })},
		"set_pod_resource_limits": boolOr(number(1)),
		"enable_docker":           boolOr(scalarOr(dockerMode, requiring{"mode", section{"mode": dockerMode, "cache_volume": text}})),
		"post_provision_runcmd":   texts,
		"apt_mirrors":             texts,
		"cache_volume":            text,
		"high_availability":       section{"storage_class_name": text},
		"pricing":                 pricingSchema(),
		"auto_mounts": listOf(requiring{"volume_name mount_paths", section{
			"volume_name": text, "mount_paths": listOf(matching(`^[/~]`, "a path that starts with / or ~")),
		}}),
	})
}

const (
	portModes       = "loadbalancer ingress podip"
	networkingModes = "portforward nodeport"
	autoscalers     = "gke karpenter coreweave nebius generic"
)

func customMetadata(n *yamlfile.Node) {
	for _, entry := range n.Entries() {
		if entry.Name() == "name" || entry.Name() == "namespace" {
			entry.Errorf("aloft names and places its own objects; remove this key")
		}
	}
}

func identityByContext(n *yamlfile.Node) {
	if len(n.TextMap()) > maxPlaces {
		n.Errorf("over the limit of %d entries", maxPlaces)
	}
	for _, entry := range n.Entries() {
		if entry.Name() != "*" && strings.ContainsAny(entry.Name(), "*?[") {
			entry.Key.Errorf(`%s is a pattern; name each context in full, and use "*" for all the others`, entry.Key.Show())
		}
	}
}

func slurmSchema() section {
	partition := section{"pricing": pricingSchema(), "sbatch_options": mapOf(matching(`^[^\n]*$`, "a value on one line"))}
	cluster := partition.with(section{"gpu_partition_map": mapOf(texts), "cpu_partition": text})
	return cluster.with(section{
		"allowed_clusters":  listOrAll(),
		"provision_timeout": integer(anyInteger),
		"cluster_configs":   mapOf(cluster.with(section{"workdir": text, "tmpdir": text, "partition_configs": mapOf(partition)})),
	})
}

func vmSchema() section {
	return section{
		"labels":            textMap,
		"use_internal_ips":  boolean,
		"ssh_proxy_command": scalarOr(text, textMap),
		"remote_identity":   nameOrPatterns(),
		"capabilities":      listOf(oneOf("compute storage")),
	}
}

func awsSchema() section {
	return vmSchema().with(section{
		"vpc_names": texts, "vpc_name": texts, "subnet_names": texts, "security_group_name": nameOrPatterns(),
		"use_ssm": boolean, "disk_encrypted": boolean, "ssh_user": text, "post_provision_runcmd": listOf(texts),
		"prioritize_reservations": boolean, "specific_reservations": texts,
	})
}

func gcpSchema() section {
	return vmSchema().with(section{
		"remote_identity": oneOf("LOCAL_CREDENTIALS SERVICE_ACCOUNT NO_UPLOAD"),
		"vpc_name":        text, "subnet_names": texts, "placement_policy": text,
		"force_enable_external_ips": boolean, "enable_gvnic": boolean, "enable_gpu_direct": boolean,
		"prioritize_reservations": boolean, "specific_reservations": texts,
		"managed_instance_group": requiring{"run_duration", section{"run_duration": integer(1), "provision_timeout": integer(0)}},
	})
}

// Controller checks the parts of jobs.controller and serve.controller that are
// written as in a task file. Package task, which imports this one, supplies it.
type Controller struct {
	Resources, Autostop func(*yamlfile.Node)
}

func controllerSchema(controller Controller) section {
	resources, autostop := freeForm, setting(func(*yamlfile.Node) {})
	if controller.Resources != nil {
		resources, autostop = controller.Resources, controller.Autostop
	}
	return section{
		"bucket":                     matching(`^(s3|gs|r2|cos|https)://.`, "a URL that starts with s3://, gs://, r2://, cos:// or https://"),
		"force_disable_cloud_bucket": boolean,
		"controller": section{
			"resources": resources, "autostop": autostop, "consolidation_mode": boolean, "high_availability": boolean,
			ControllerLogsKey: integer(anyInteger), TaskLogsKey: integer(anyInteger),
		},
	}
}

func logsSchema() rule {
	endpoint := matching(`^https?://[^/@]+(/|$)`, "a URL that starts with http:// or https://, and has no login in it")
	return section{
		"store": oneOf("gcp aws otlp"),
		"gcp":   section{"project_id": text, "credentials_file": text, "additional_labels": textMap, "endpoint": endpoint},
		"otlp":  section{"endpoint": endpoint, "headers": textMap, "additional_labels": textMap},
		"aws": section{
			"region": text, "credentials_file": text, "log_group_name": text, "log_stream_prefix": text,
			"auto_create_group": boolean, "additional_tags": textMap, "endpoint": endpoint,
		},
	}
}

func apiServerSchema() section {
	hours := number(anyInteger)
	return section{
		"endpoint":                  matching(`^https?://.`, "a URL that starts with http:// or https://"),
		"service_account_token":     matching(`^sky_`, "a token that starts with sky_"),
		"public_url":                matching(`^https?://[^/]+/?$`, "a URL that starts with http:// or https:// and has no path"),
		"allowed_private_addresses": setting(func(n *yamlfile.Node) { egressPolicy(n) }),
		"max_upload_mb":             integer(1),
		"oidc": requiring{"issuer client_id", section{
			"issuer": matching(`^https?://.`, "a URL that starts with https://"), "client_id": text, "allowed_domains": texts,
		}},
		"requests_retention_hours":               hours,
		"cluster_event_retention_hours":          hours,
		"cluster_debug_event_retention_hours":    hours,
		"cluster_terminal_event_retention_hours": hours,
		"daemon_log_max_bytes":                   number(0),
	}
}

func workspaces(n *yamlfile.Node) {
	scoped := contextSchema().only("namespace kueue quota remote_identity")
	own := map[string]section{
		"aws":        awsSchema().only("capabilities remote_identity").with(section{"profile": text}),
		"gcp":        gcpSchema().only("capabilities remote_identity").with(section{"project_id": text}),
		"kubernetes": scoped.with(section{"allowed_contexts": listOrAll(), "context_configs": mapOf(scoped)}),
		"ssh":        {"allowed_node_pools": texts},
		"nebius":     {"tenant_id": text, "credentials_file_path": text, "domain": text},
	}
	schema := section{"private": boolean, "allowed_users": texts}
	for _, cloud := range cloudsAndStores() {
		schema[cloud] = section{"disabled": boolean}.with(own[cloud])
	}
	validName := regexp.MustCompile(`^[a-z]([-_a-z0-9]{0,61}[a-z0-9])?$`)
	for _, entry := range n.Entries() {
		if !validName.MatchString(entry.Name()) {
			entry.Key.Errorf("%s cannot name a workspace; use up to 63 lower-case letters, digits, - and _, starting with a letter", entry.Key.Show())
		}
		schema.check(entry, "", keySet{})
	}
}
