// Package standin lets tests read task files and config files without linking any provider's SDK.
package standin

import (
	"strings"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
)

// Providers describes a few providers as files see them. test/config checks the real descriptors.
func Providers() config.Providers {
	return config.Providers{
		{
			Name: "kubernetes", Alias: "k8s", RegionHasSlashes: true, ContainersOnly: true,
			OwnsAccelerator: func(name string) bool { return strings.HasSuffix(name, "-podslice") },
			VolumeTypes:     []string{"k8s-pvc", "k8s-hostpath"}, VolumeAdvice: "a volume of this type is on Kubernetes",
			Section: kubesettings.Schema(), TaskKeys: kubesettings.TaskKeys, Read: kubesettings.Read,
			MemberKeys: kubesettings.MemberKeys,
		},
		{Name: "ssh", InfraForm: "ssh/POOL", RegionPrefix: "ssh-"},
		{Name: "gcp", OwnsAccelerator: func(name string) bool { return strings.HasPrefix(name, "tpu-") }},
		{
			Name: "aws", Workspace: config.Section{"profile": config.Text}, AccountKey: "profile",
			AccountVars: func(profile string) environ.Vars { return environ.Vars{"AWS_PROFILE": profile} },
		},
		{Name: "azure"}, {Name: "lambda"}, {Name: "local"}, {Name: "slurm", AllowsZeroMemory: true},
	}
}
