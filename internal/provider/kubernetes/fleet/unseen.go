package fleet

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// placeOnUnseenNodes places a request on nodes that cannot be seen: those that an
// autoscaler has yet to make, or those that the user may not list.
func (f *Fleet) placeOnUnseenNodes(want task.Resources, numNodes int) (Fit, error) {
	autoscaler := f.Settings.Autoscaler
	fit := Fit{Unseen: true, Notes: []string{"No node fits yet; the autoscaler will be asked for one."}}
	if f.Unknown != nil {
		fit.Notes = []string{"Whether a node fits was not checked, as you may not list nodes."}
	}
	devices := task.Accelerator{Name: accelerator.Name(want.Accelerator.Name), Count: math.Ceil(want.Accelerator.Count)}
	tpu, isTPU := accelerator.ParseTPU(devices.Name)
	switch {
	case devices.Count == 0:
	case isTPU:
		slice, err := futureSlice(tpu, int(devices.Count), numNodes)
		if err != nil {
			return Fit{}, err
		}
		devices = task.Accelerator{Name: tpu.Family, Count: float64(slice.ChipsPerHost)}
		fit.Placement.Topology, fit.Placement.Terms = slice.Topology, addTerm(nil, futureTerm("gke", tpu.Family))
		if slice.Hosts > 1 {
			fit.Hosts = slice.Hosts
		}
	case autoscaler != "":
		fit.Placement.Terms = f.addFutureTerms(nil, autoscaler, devices.Name)
	case f.mayBeAutopilot(): // it refuses other labels, and every GPU node of GKE has this one
		fit.Placement.Terms = f.addFutureTerms(nil, "gke", devices.Name)
	default:
		for _, scheme := range []string{"generic", "gke", "karpenter", "coreweave", "nebius"} {
			fit.Placement.Terms = f.addFutureTerms(fit.Placement.Terms, scheme, devices.Name)
		}
		// The name may be a label's own value, as for a product that cannot be guessed.
		products := append(likelyProducts(devices.Name), want.Accelerator.Name)
		fit.Placement.Terms = addTerm(addTerm(fit.Placement.Terms, Term{in(labelGFD, products...)}), Term{in(labelAMD, products...)})
	}
	if devices.Count > 0 {
		fit.Placement.Resource = usualResource(devices.Name, f.CustomResource)
	}
	fit.Size = provider.ShapeOf(want, devices)
	if want.Spot() {
		if fit.Placement.Spot = f.futureSpot(); len(fit.Placement.Spot) == 0 {
			return Fit{}, fmt.Errorf(
				"cannot honour use_spot: no node is labelled as spot, and aloft cannot ask the %s autoscaler for one; remove it", autoscaler)
		}
	}
	if want.NetworkTier == "best" {
		if fit.Placement.Fabric = f.futureFabric(fit.Size); fit.Placement.Fabric.Kind == "" {
			return Fit{}, fmt.Errorf("cannot honour network_tier: best: %w", cmp.Or(f.Unknown, errNoFabric))
		}
	}
	return fit, nil
}

func futureSlice(tpu accelerator.TPU, count, numNodes int) (accelerator.Slice, error) {
	slice, err := tpu.UsualSlice(cmp.Or(tpu.Chips, count))
	if err == nil && slice.Hosts > 1 && numNodes != 1 && numNodes != slice.Hosts {
		err = fmt.Errorf("a %s slice has %d hosts, and a cluster takes one slice, whole; set num_nodes to that or to 1",
			slice.Topology, slice.Hosts)
	}
	return slice, err
}

func (f *Fleet) futureSpot() map[string]string {
	var p Placement
	switch {
	case f.Settings.Autoscaler == "gke":
		p.addSpot("cloud.google.com/gke-spot")
	case f.Settings.Autoscaler == "karpenter":
		p.addSpot("karpenter.sh/capacity-type")
	case f.Unknown != nil:
		return spotLabels()
	}
	for _, node := range f.Nodes {
		if key := node.spotLabel(); key != "" {
			p.addSpot(key)
		}
	}
	return p.Spot
}

// likelyProducts spells a name in the ways that drivers do. A wrong guess only selects no node.
func likelyProducts(name string) []string {
	model := strings.NewReplacer("-80GB", "", "-32GB", "", "RTXPRO", "RTX-PRO-", "RTX", "RTX-", "GTX", "GTX-").Replace(name)
	products := []string{"AMD_Instinct_" + model, "AMD_Instinct_" + model + "_OAM", "AMD_Instinct_" + strings.TrimSuffix(model, "X") + "_OAM"}
	for _, vendor := range []string{"NVIDIA-", "Tesla-", "NVIDIA-GeForce-", "NVIDIA-RTX-"} {
		products = append(products, vendor+model)
	}
	for _, form := range []string{
		"80GB-HBM3", "PCIe", "NVL", "SXM4-40GB", "SXM4-80GB", "PCIE-40GB", "80GB-PCIe", "480GB", "SXM6-AC", "Generation",
		"Blackwell-Server-Edition",
	} {
		products = append(products, "NVIDIA-"+model+"-"+form)
	}
	for _, form := range []string{"SXM2-16GB", "SXM2-32GB", "PCIE-16GB", "PCIE-32GB"} {
		products = append(products, "Tesla-"+model+"-"+form)
	}
	return slices.DeleteFunc(products, func(product string) bool { return !accelerator.Matches(name, product) || len(product) > 63 })
}
