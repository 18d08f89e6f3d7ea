package gcp

import (
	"math"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, IsCloud: true, OwnsAccelerator: task.IsCloudTPU, Section: schema(), Read: readSettings,
		TaskKeys:   "vpc_name subnet_names managed_instance_group enable_gvnic enable_gpu_direct placement_policy",
		MemberKeys: "labels enable_gvnic placement_policy",
		Workspace:  schema().Only("capabilities remote_identity").With(config.Section{"project_id": config.Text}),
		AccountKey: "project_id",
		AccountVars: func(project string) environ.Vars {
			return environ.Vars{"CLOUDSDK_CORE_PROJECT": project, "GOOGLE_CLOUD_PROJECT": project}
		},
	}}
}

func schema() config.Section {
	return config.CloudSection().With(config.Section{
		"remote_identity": config.OneOf("LOCAL_CREDENTIALS SERVICE_ACCOUNT NO_UPLOAD"),
		"vpc_name":        config.Text, "subnet_names": config.TextList, "placement_policy": config.Text,
		"force_enable_external_ips": config.Bool, "enable_gvnic": config.Bool, "enable_gpu_direct": config.Bool,
		"prioritize_reservations": config.Bool, "specific_reservations": config.TextList,
		"managed_instance_group": config.Requiring("run_duration", config.Section{
			"run_duration": config.Integer(1), "provision_timeout": config.Integer(0),
		}),
	})
}

// settings is what only GCP has in its section.
type settings struct {
	placementPolicy                    string
	forceExternalIPs, gvnic, gpuDirect bool
	reservations                       []string
	prioritizeReservations             bool
	flex                               flexStart
}

func readSettings(s config.SectionValues) config.Settings {
	return settings{
		placementPolicy: s.Top("placement_policy").Word(), forceExternalIPs: s.Top("force_enable_external_ips").Bool(),
		gvnic: s.Top("enable_gvnic").Bool(), gpuDirect: s.Top("enable_gpu_direct").Bool(),
		reservations: config.NonEmpty(s.Top("specific_reservations")), prioritizeReservations: s.Top("prioritize_reservations").Bool(),
		flex: readFlexStart(s),
	}
}

func readFlexStart(s config.SectionValues) flexStart {
	seconds := func(key string, fallback int) time.Duration {
		return time.Duration(s.Top("managed_instance_group", key).IntOr(fallback, 0, math.MaxInt32)) * time.Second
	}
	if seconds("run_duration", 0) == 0 {
		return flexStart{}
	}
	return flexStart{runFor: seconds("run_duration", 0), waitFor: seconds("provision_timeout", 900)}
}

func (c *cloud) settings() settings { return config.SettingsOf[settings](c.env.Config, name) }
