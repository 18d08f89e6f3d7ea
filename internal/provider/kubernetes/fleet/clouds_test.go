package fleet_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/task"
)

func TestPlaceOnEKS(t *testing.T) {
	const auto = "eks.amazonaws.com/instance-"
	a100 := node("a100", auto+"family=p4de "+auto+"gpu-name=a100 "+auto+"gpu-memory=81920", "nvidia.com/gpu=8")
	fixed := fleetOf(fleet.Fleet{}, a100)
	growing := fleetOf(fleet.Fleet{Settings: kubesettings.Context{Autoscaler: "karpenter"}}, a100)
	best := func(r *task.Resources) { r.NetworkTier = "best" }
	for want, got := range map[string]string{
		"[" + auto + "gpu-name=a100 and " + auto + "gpu-memory=81920]": describe(fixed.Place(gpus("A100-80GB", 1), 1)),
		"[" + auto + "gpu-name=l4]":                                    describe(growing.Place(gpus("L4", 1), 1)),
		"no A100-80GB node advertises vpc.amazonaws.com/efa":           describe(fixed.Place(with(gpus("A100", 8), best), 2)),
		"{efa 32 }": describe(growing.Place(with(gpus("H100", 8), best), 2)),
		"{efa 1 }":  describe(growing.Place(with(gpus("L40S", 4), best), 2)),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestACPUPodNamesOnlyLabelsThatTheClusterHas(t *testing.T) {
	denied := errors.New("denied")
	for name, c := range map[string]struct {
		fleet     *fleet.Fleet
		labels    []string
		autopilot bool
	}{
		"Autopilot":    {fleetOf(fleet.Fleet{}, node("gk3-a", fleet.LabelGKE+"=nvidia-l4", "")), []string{fleet.LabelGKE}, true},
		"GKE Standard": {fleetOf(fleet.Fleet{GKE: true}, node("gke-a", "", "")), nil, false},
		"GKE, unseen":  {&fleet.Fleet{GKE: true, Unknown: denied}, nil, true},
		"unseen":       {&fleet.Fleet{Unknown: denied}, fleet.LabelKeys(), false},
	} {
		fit, err := c.fleet.Place(task.Resources{}, 1)
		if p := fit.Placement; err != nil || !slices.Equal(p.AvoidLabels, c.labels) || p.MayBeAutopilot != c.autopilot {
			t.Errorf("%s: got %+v (%v)", name, p, err)
		}
	}
}
