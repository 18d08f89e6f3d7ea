package fleet_test

import (
	"fmt"
	"slices"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
)

func parse[T any](t *testing.T, text string) (objects []*T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &objects); err != nil {
		t.Fatal(err)
	}
	return objects
}

func TestGPUsThroughDRA(t *testing.T) {
	const a100 = "productName: {string: NVIDIA A100-SXM4-40GB}"
	uses := func(parts string) string { return "consumesCounters: [{counterSet: g0, counters: {" + parts + "}}]" }
	const left, right = `left: {value: "1"}`, `right: {value: "1"}`
	const half = "attributes: {type: {string: mig}, profile: {string: 3g.20gb}, " + a100 + "}"
	published := parse[resourcev1.ResourceSlice](t, `
- spec: {nodeName: dra, pool: {name: dra, generation: 1},
    devices: [{name: old, attributes: {type: {string: gpu}, productName: {string: NVIDIA L4}}}]}
- spec: {nodeName: dra, pool: {name: dra, generation: 2}, sharedCounters: [{name: g0, counters: {`+left+`, `+right+`}}]}
- spec:
    nodeName: dra
    pool: {name: dra, generation: 2}
    devices:
      - {name: g0, attributes: {type: {string: gpu}, `+a100+`}, `+uses(left+", "+right)+`}
      - {name: g0-left, `+half+`, `+uses(left)+`}
      - {name: g0-right, `+half+`, `+uses(right)+`}
      - {name: g1, attributes: {type: {string: gpu}, `+a100+`}}
      - {name: g2, attributes: {type: {string: gpu}, `+a100+`}, taints: [{key: xid, effect: NoSchedule}]}
      - {name: passthrough, attributes: {type: {string: vfio}, `+a100+`}}`)
	f := fleetOf(fleet.Fleet{Settings: kubesettings.Context{Autoscaler: "gke"}}, node("dra", gfd+"=NVIDIA-A100-SXM4-40GB", ""))
	f.AddSlices(published)
	f.SetClaims(parse[resourcev1.ResourceClaim](t, `
- status: {allocation: {devices: {results: [{driver: gpu.nvidia.com, pool: dra, device: g0-left}]}}}
- status: {allocation: {devices: {results: [{driver: gpu.nvidia.com, pool: dra, device: g1, adminAccess: true}]}}}
- status: {}`))
	var stock []string
	for _, s := range f.GPUs(nil) {
		stock = append(stock, fmt.Sprintf("%s %d/%d", s.Accelerator, s.Free, s.Total))
	}
	if want := []string{"A100 1/3", "A100-MIG-3g.20gb 1/2"}; !slices.Equal(stock, want) {
		t.Errorf("got %v, want %v", stock, want)
	}

	for name, product := range map[string]string{"A100": "NVIDIA-A100-SXM4-40GB", "H100": "NVIDIA-H100-80GB-HBM3"} {
		fit, err := f.Place(gpus(name, 1), 1)
		p := fit.Placement
		// Only a node that is yet to come is asked for by its label.
		if err != nil || p.Resource != fleet.ClassGPU || !slices.Contains(p.Claim.Products, product) || (p.Terms != nil) != fit.Unseen {
			t.Errorf("%s: got %+v (%v)", name, p, err)
		}
	}

	both := fleetOf(fleet.Fleet{}, node("dra", gfd+"=NVIDIA-A100-SXM4-40GB", "nvidia.com/gpu=3"))
	both.AddSlices(published)
	if fit, err := both.Place(gpus("A100", 1), 1); err != nil || fit.Placement.Resource != fleet.ResourceNVIDIA {
		t.Errorf("with the device plugin too: got %+v (%v)", fit.Placement, err)
	}
}
