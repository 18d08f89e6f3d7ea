package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// DeniedError is a setting that its sender may not make.
type DeniedError struct{ Reason string }

func (e *DeniedError) Error() string { return e.Reason }

// ErrorCode implements errcode.Coder.
func (*DeniedError) ErrorCode() errcode.Code { return errcode.Forbidden }

func deniedf(format string, args ...any) error { return &DeniedError{fmt.Sprintf(format, args...)} }

// serverKeys are a server's own rules, which no client changes.
func serverKeys() []string {
	return strings.Fields(`admin_policy api_server daemons dashboard db limits plugins rbac workspaces jobs.controller serve.controller`)
}

// memberKeys is all that one who is no admin may set. A key is added only if it
// cannot reach the server, its credentials, the host under a node or anyone else's work.
// The mirrors under tools, for one, are where the server too gets programs that it runs.
func memberKeys() []string {
	return strings.Fields(`active_workspace allowed_clouds provision tools.supply tools.pip_index_url data nvidia_gpus ssh.provision_timeout
		kubernetes.custom_metadata kubernetes.default_gpu_image kubernetes.default_image kubernetes.dws kubernetes.pod_config
		kubernetes.post_provision_runcmd kubernetes.provision_timeout kubernetes.apt_mirrors kubernetes.auto_mounts kubernetes.networking
		kubernetes.cache_volume
		jobs.bucket jobs.force_disable_cloud_bucket serve.bucket serve.force_disable_cloud_bucket
		aws.labels azure.labels gcp.labels gcp.enable_gvnic gcp.placement_policy`)
}

func (t Trust) check(sent stack, keys keySet) error {
	if t == Owner {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		switch {
		case Under(key, serverKeys()...):
			return deniedf("your config sets %s, which only the server's own config can; remove it", key)
		case t == Member && !Under(key, memberKeys()...):
			return deniedf("your config sets %s, which on this server only an admin may; remove it, or ask for it to be set for your workspace", key)
		}
	}
	if t == Admin {
		return nil
	}
	sections := sent.all().at("kubernetes")
	for _, contexts := range sections.at("context_configs") {
		sections = append(sections, contexts.Entries()...)
	}
	for _, n := range sections.at("pod_config") {
		var pod safePod
		if err := cmp.Or(checkFragment("kubernetes.pod_config", n, &pod), pod.check()); err != nil {
			return err
		}
	}
	for _, n := range sections.at("custom_metadata") {
		if err := checkFragment("kubernetes.custom_metadata", n, new(safeMetadata)); err != nil {
			return err
		}
	}
	return nil
}

// checkFragment refuses every field that T lacks.
func checkFragment[T any](key string, n *yamlfile.Node, into *T) error {
	decoder := json.NewDecoder(bytes.NewReader(n.JSON()))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil {
		return nil
	}
	if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return deniedf("your %s sets %s, which on this server only an admin may; remove it", key, field)
	}
	return deniedf("your %s cannot be accepted: %s", key, strings.TrimPrefix(err.Error(), "json: "))
}

// safePod is the fields of a pod that grant it nothing. Resources are left out, as limits count what the task asks for.
type safePod struct {
	Metadata safeMetadata
	Spec     struct {
		Containers []safeContainer
		Volumes    []struct {
			Name     string
			EmptyDir json.RawMessage
		}
		SecurityContext safeIdentity

		NodeSelector, Tolerations, Affinity, TopologySpreadConstraints json.RawMessage
		HostAliases, DNSConfig, TerminationGracePeriodSeconds          json.RawMessage
	}
}

// check keeps a fragment off what the server's own config adds, with which it is merged
// by name: a sidecar that may be privileged, or a volume that may be mounted read-only.
func (p *safePod) check() error {
	own := map[string]bool{}
	for _, volume := range p.Spec.Volumes {
		own[volume.Name] = bytes.HasPrefix(volume.EmptyDir, []byte("{"))
	}
	for i, container := range p.Spec.Containers {
		if i > 0 || container.Name != "" && container.Name != taskContainer {
			return deniedf("your kubernetes.pod_config has another container than the task's own, %s, which on this server only an admin may", taskContainer)
		}
		for _, mount := range container.VolumeMounts {
			if !own[mount.Name] {
				return deniedf("your kubernetes.pod_config mounts %q; on this server you may mount only an emptyDir that is declared beside it", mount.Name)
			}
		}
	}
	return nil
}

const taskContainer = "ray-node"

type safeContainer struct {
	Name            string
	ImagePullPolicy json.RawMessage

	Env          []struct{ Name, Value json.RawMessage }
	Ports        []struct{ Name, ContainerPort, Protocol json.RawMessage }
	VolumeMounts []struct {
		Name                         string
		MountPath, SubPath, ReadOnly json.RawMessage
	}
	SecurityContext safeIdentity
}

type safeIdentity struct{ RunAsUser, RunAsGroup, RunAsNonRoot, FSGroup json.RawMessage }

type safeMetadata struct{ Labels, Annotations map[plainKey]json.RawMessage }

type plainKey string

func (k *plainKey) UnmarshalText(text []byte) error {
	*k = plainKey(text)
	return CheckPlainKey(string(text))
}

// CheckPlainKey refuses a label or an annotation that may speak to a controller. Those that
// hand out identities, secrets, networks and quota all have a prefix, and aloft's own select nodes.
func CheckPlainKey(key string) error {
	if lower := strings.ToLower(key); strings.Contains(key, "/") || strings.HasPrefix(lower, "skypilot") || strings.HasPrefix(lower, "aloft") || strings.HasPrefix(lower, "ray-") {
		return deniedf("on this server only an admin may set a label or annotation such as %q; use a name without a / that is not aloft's own", key)
	}
	return nil
}
