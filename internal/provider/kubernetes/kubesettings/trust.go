package kubesettings

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
)

// MemberKeys are the keys that a team's member who is no admin may set.
const MemberKeys = `custom_metadata default_gpu_image default_image dws pod_config post_provision_runcmd provision_timeout
	apt_mirrors auto_mounts networking cache_volume`

// CheckMember refuses the parts of pod_config and custom_metadata that could give a member's pod more rights.
func CheckMember(sections config.Values) error {
	for _, contexts := range sections.At("context_configs") {
		sections = append(sections, contexts.Entries()...)
	}
	for _, n := range sections.At("pod_config") {
		var pod safePod
		if err := cmp.Or(checkFragment("kubernetes.pod_config", n, &pod), pod.check()); err != nil {
			return err
		}
	}
	for _, n := range sections.At("custom_metadata") {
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
		return config.Deniedf("your %s sets %s, which on this server only an admin may; remove it", key, field)
	}
	return config.Deniedf("your %s cannot be accepted: %s", key, strings.TrimPrefix(err.Error(), "json: "))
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
			return config.Deniedf("your kubernetes.pod_config has another container than the task's own, %s, which on this server only an admin may",
				taskContainer)
		}
		for _, mount := range container.VolumeMounts {
			if !own[mount.Name] {
				return config.Deniedf("your kubernetes.pod_config mounts %q; on this server you may mount only an emptyDir that is declared beside it",
					mount.Name)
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
	return config.CheckPlainKey(string(text))
}
