package fleet_test

import (
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/task"
)

func TestWhichNodesAdmitAPod(t *testing.T) {
	tainted, cordoned := node("tainted", gfd+"=NVIDIA-L4 rack=7", "nvidia.com/gpu=4"), node("cordoned", gfd+"=NVIDIA-L4", "nvidia.com/gpu=4")
	tainted.Spec.Taints = []corev1.Taint{{Key: "nvidia.com/gpu", Effect: corev1.TaintEffectNoSchedule}}
	cordoned.Spec.Unschedulable = true
	f := fleetOf(fleet.Fleet{}, node("plain", "rack=3", ""), node("h100", gfd+"=NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu=8"), tainted, cordoned)
	rack := func(operator corev1.NodeSelectorOperator, values ...string) []corev1.NodeSelectorTerm {
		return []corev1.NodeSelectorTerm{{MatchExpressions: fleet.Term{{Key: "rack", Operator: operator, Values: values}}}}
	}
	for _, test := range []struct {
		want  task.Resources
		terms []corev1.NodeSelectorTerm
		nodes string
	}{
		{nodes: "plain h100"},
		{want: gpus("L4", 1), nodes: "tainted"},
		{want: gpus("H100", 8), nodes: "h100"},
		{terms: rack(corev1.NodeSelectorOpNotIn, "3"), nodes: "h100"},
		{terms: rack(corev1.NodeSelectorOpExists), nodes: "plain"},
		{terms: rack(corev1.NodeSelectorOpLt, "4"), nodes: "plain"},
		{terms: rack(corev1.NodeSelectorOpGt, "3")},
	} {
		fit, err := f.Place(test.want, 1)
		var admitting []string
		for _, n := range f.Nodes {
			if f.Admits(n, fleet.Both(fit.Placement.Terms, test.terms), fit.Placement.Resource, false) {
				admitting = append(admitting, n.Name)
			}
		}
		if got := strings.Join(admitting, " "); got != test.nodes || err != nil {
			t.Errorf("%v with %v: %q admit it (%v), want %q", test.want.Accelerator, test.terms, got, err, test.nodes)
		}
	}
}

func TestMachinesSayWhoUsesThem(t *testing.T) {
	f := fleetOf(fleet.Fleet{}, node("l4", gfd+"=NVIDIA-L4", "nvidia.com/gpu=4"))
	machine := f.Machines(map[string]fleet.Usage{
		"train": {"l4": amounts("cpu=4 memory=16Gi nvidia.com/gpu=3"), "gone": amounts("cpu=1")}, "": {"l4": amounts("cpu=500m")},
	})[0]
	used := map[string]provider.Size{"train": {GPUs: 3, CPUs: 4, MemoryGB: 16}, "": {CPUs: 0.5}}
	if machine.Size != (provider.Size{GPUs: 4, CPUs: 31.5, MemoryGB: 250}) || !reflect.DeepEqual(machine.Used, used) {
		t.Errorf("got %+v", machine)
	}
}
