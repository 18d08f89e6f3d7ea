package kubernetes

import (
	"encoding/json"
	"reflect"

	"github.com/aloft-run/aloft/internal/provider"
)

// NodeSettings implements provider.NodeSettingsReporter.
func (p *Provider) NodeSettings(place provider.Place) map[string]string {
	settings := p.settings.For(place.Region)
	set := map[string]string{}
	for key, value := range map[string]any{
		"namespace": settings.Namespace, "default_image": settings.DefaultImage, "default_gpu_image": settings.DefaultGPUImage,
		"pod_config": settings.PodConfig, "custom_metadata": settings.CustomMetadata, "allowed_nodes": settings.AllowedNodes,
		"remote_identity": settings.RemoteIdentity, "kueue": settings.Queue, "dws": settings.DWS, "enable_docker": settings.EnableDocker,
		"set_pod_resource_limits": settings.LimitFactor, "post_provision_runcmd": settings.PostProvisionRuncmd,
		"auto_mounts": settings.AutoMounts,
	} {
		if text, err := json.Marshal(value); err == nil && !reflect.ValueOf(value).IsZero() {
			set[name+"."+key] = string(text)
		}
	}
	return set
}
