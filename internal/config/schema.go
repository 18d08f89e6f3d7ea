package config

import (
	"regexp"
	"slices"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// fileSchema is every key of a config file. To add one that belongs to no provider, list it here; to act on
// it, read it into Config in merge.go.
func fileSchema(providers Providers, controller Controller) Section {
	schema := Section{
		"allowed_clouds":   ListOf(Setting(providers.checkCloudOrStore)),
		"active_workspace": Text,
		"admin_policy":     Matching(adminPolicyPattern, "an http(s):// URL, or a Python class as package.Class"),
		"db":               Matching(`^postgres(ql)?(\+\w+)?://`, "a postgresql:// URL"),
		"plugins":          FreeForm,
		"provision":        Section{"ssh_timeout": Integer(1), "install_conda": Bool},
		"docker":           Section{"run_options": TextList},
		"nvidia_gpus":      Section{"disable_ecc": Bool},
		"data":             Section{"mount_cached": Section{"sequential_upload": Bool}},
		"dashboard":        Section{"external_links": ListOf(Requiring("label regex", Section{"label": Text, "regex": Text}))},
		"daemons":          MapOf(Section{"log_level": OneOf("DEBUG INFO WARNING"), "interval_seconds": Integer(1)}),
		"tools": Section{
			"supply": Bool, "conda_channel": Text, "pip_index_url": Text, "micromamba_url": Text,
		},

		"jobs":       controllerSchema(providers, controller),
		"serve":      controllerSchema(providers, controller),
		"logs":       logsSchema(),
		"api_server": apiServerSchema(),
		"workspaces": Setting(providers.checkWorkspaces),
		"limits":     limitsSchema(),
		"queue":      queueSchema(),
		"rbac":       Section{"default_role": OneOf("admin user viewer"), "roles": MapOf(Section{"permissions": Setting(checkPermissions)})},
	}
	for _, p := range providers.withUnsupported() {
		if p.Section != nil {
			schema[p.Name] = p.Section
		}
	}
	return schema
}

// taskSchema is the keys that a task's config section may set.
func taskSchema(providers Providers) Section {
	schema := fileSchema(providers, Controller{}).Only("docker nvidia_gpus active_workspace")
	for _, p := range providers.withUnsupported() {
		if p.TaskKeys != "" {
			schema[p.Name] = p.Section.Only(p.TaskKeys)
		}
	}
	return schema
}

// Keys lists the dotted keys that a config file may hold, and those that a task's config section may.
func (ps Providers) Keys() (inFile, inTask []string) {
	return keysOf("", fileSchema(ps, Controller{})), keysOf("", taskSchema(ps))
}

func (ps Providers) checkCloudOrStore(n *yamlfile.Node) {
	if name := ps.Canonical(n.Text()); n.Is(yamlfile.Scalar) && !slices.Contains(ps.cloudsAndStores(), name) {
		n.Errorf("unknown cloud %s%s", n.Show(), yamlfile.Suggest(name, ps.cloudsAndStores()))
	}
}

// Controller checks the parts of jobs.controller and serve.controller that are
// written as in a task file. Package task, which imports this one, supplies it.
type Controller struct {
	Resources func(*yamlfile.Node, Providers)
	Autostop  func(*yamlfile.Node)
}

func controllerSchema(providers Providers, controller Controller) Section {
	var resources, autostop Rule = FreeForm, Setting(func(*yamlfile.Node) {})
	if controller.Resources != nil {
		resources, autostop = Setting(func(n *yamlfile.Node) { controller.Resources(n, providers) }), Setting(controller.Autostop)
	}
	return Section{
		"bucket":                     Matching(`^(s3|gs|r2|cos|https)://.`, "a URL that starts with s3://, gs://, r2://, cos:// or https://"),
		"force_disable_cloud_bucket": Bool,
		"controller": Section{
			"resources": resources, "autostop": autostop, "consolidation_mode": Bool, "high_availability": Bool,
			ControllerLogsKey: Integer(AnyInteger), TaskLogsKey: Integer(AnyInteger),
		},
	}
}

func logsSchema() Rule {
	endpoint := Matching(`^https?://[^/@]+(/|$)`, "a URL that starts with http:// or https://, and has no login in it")
	return Section{
		"store": OneOf("gcp aws otlp"),
		"gcp":   Section{"project_id": Text, "credentials_file": Text, "additional_labels": TextMap, "endpoint": endpoint},
		"otlp":  Section{"endpoint": endpoint, "headers": TextMap, "additional_labels": TextMap},
		"aws": Section{
			"region": Text, "credentials_file": Text, "log_group_name": Text, "log_stream_prefix": Text,
			"auto_create_group": Bool, "additional_tags": TextMap, "endpoint": endpoint,
		},
	}
}

func apiServerSchema() Section {
	hours := Number(AnyInteger)
	return Section{
		"endpoint":                  Matching(`^https?://.`, "a URL that starts with http:// or https://"),
		"service_account_token":     Matching(`^sky_`, "a token that starts with sky_"),
		"public_url":                Matching(`^https?://[^/]+/?$`, "a URL that starts with http:// or https:// and has no path"),
		"allowed_private_addresses": Setting(func(n *yamlfile.Node) { egressPolicy(n) }),
		"allowed_webhook_addresses": Setting(func(n *yamlfile.Node) { egressPolicy(n) }),
		"max_artifacts_mb":          Integer(1),
		"max_upload_mb":             Integer(1),
		"oidc": Requiring("issuer client_id", Section{
			"issuer": Matching(`^https?://.`, "a URL that starts with https://"), "client_id": Text, "allowed_domains": TextList,
		}),
		"requests_retention_hours":               hours,
		"cluster_event_retention_hours":          hours,
		"cluster_debug_event_retention_hours":    hours,
		"cluster_terminal_event_retention_hours": hours,
		"daemon_log_max_bytes":                   Number(0),
	}
}

func (ps Providers) checkWorkspaces(n *yamlfile.Node) {
	schema := Section{"private": Bool, "allowed_users": TextList, "weight": Number(leastWeight), "guaranteed_gpus": MapOf(Number(0))}
	schema["autostop"] = Setting(func(n *yamlfile.Node) { readGPURule(n) })
	for _, cloud := range ps.cloudsAndStores() {
		schema[cloud] = Section{"disabled": Bool}.With(ps.Get(cloud).Workspace)
	}
	validName := regexp.MustCompile(`^[a-z]([-_a-z0-9]{0,61}[a-z0-9])?$`)
	for _, entry := range n.Entries() {
		if !validName.MatchString(entry.Name()) {
			entry.Key.Errorf("%s cannot name a workspace; use up to 63 lower-case letters, digits, - and _, starting with a letter",
				entry.Key.Show())
		}
		schema.check(entry, "", keySet{})
	}
}

// PodSection takes the keys that SkyPilot has for any provider on which it runs pods.
func PodSection() Section {
	return Section{"pod_config": FreeForm, "custom_metadata": Setting(customMetadata), "provision_timeout": Integer(AnyInteger)}
}

func customMetadata(n *yamlfile.Node) {
	for _, entry := range n.Entries() {
		if entry.Name() == "name" || entry.Name() == "namespace" {
			entry.Errorf("aloft names and places its own objects; remove this key")
		}
	}
}
