package fleet

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
)

// The labels that name a node's accelerator.
const (
	LabelSkyPilot  = "skypilot.co/accelerator"
	LabelGKE       = "cloud.google.com/gke-accelerator"
	LabelGKETPU    = "cloud.google.com/gke-tpu-accelerator"
	labelKarpenter = "karpenter.k8s.aws/instance-gpu-name"
	labelAutoMode  = "eks.amazonaws.com/instance-gpu-name"
	labelGFD       = "nvidia.com/gpu.product"
	labelCoreWeave = "gpu.nvidia.com/class"
	labelNebius    = "nebius.com/gpu-name"
	labelAMD       = "amd.com/gpu.product-name"
)

// The labels that say more about it.
const (
	LabelTopology     = "cloud.google.com/gke-tpu-topology"
	LabelNodePool     = "cloud.google.com/gke-nodepool"
	LabelGKEPartition = "cloud.google.com/gke-gpu-partition-size"
	labelGKESharing   = "cloud.google.com/gke-gpu-sharing-strategy"
	a100LargeMiB      = "81920"
)

// The resources under which nodes advertise accelerators.
const (
	ResourceNVIDIA corev1.ResourceName = "nvidia.com/gpu"
	ResourceAMD    corev1.ResourceName = "amd.com/gpu"
	ResourceTPU    corev1.ResourceName = "google.com/tpu"

	migPrefix = "nvidia.com/mig-"
	// resourceShared is what NVIDIA's plugin advertises time slices as, if told to rename them.
	resourceShared corev1.ResourceName = "nvidia.com/gpu.shared"
)

// CustomResourceVar names the resource of GPUs where it is not the usual one.
const CustomResourceVar = "CUSTOM_GPU_RESOURCE_KEY"

// LabelKeys lists the labels that name an accelerator. On each node the first one present decides.
func LabelKeys() []string {
	return []string{LabelSkyPilot, LabelGKE, LabelGKETPU, labelKarpenter, labelAutoMode, labelGFD, labelCoreWeave, labelNebius, labelAMD}
}

// Devices is the accelerators of one type on one node.
type Devices struct {
	// Name is empty if no label says what they are.
	Name string
	// Product is the label's own value.
	Product  string
	Resource corev1.ResourceName
	Count    int
	// Shared means that Count is of time slices.
	Shared bool
	// Topology is the shape of the slice that a TPU host is part of.
	Topology string
	// Term selects the nodes that have the same devices.
	Term Term

	// filter selects the devices, and members lists them, where they are claimed.
	filter  DeviceFilter
	members []draDevice
}

// Hosts is the number of nodes that make up a TPU slice, and otherwise 1.
func (d Devices) Hosts() int { return max(1, accelerator.Chips(d.Topology)/max(1, d.Count)) }

func (d Devices) satisfy(request string) bool {
	return d.Name != "" && (accelerator.Matches(request, d.Name) || strings.EqualFold(request, d.Product))
}

// NameOf is the accelerator that a label's value stands for.
func NameOf(key, value string) string {
	if key == labelNebius && strings.EqualFold(value, "RTX6000") {
		return "RTXPRO6000" // Nebius never had the older card of that name
	}
	return accelerator.Name(value)
}

// identify names a node's accelerator by the first scheme that the node uses.
func identify(labels map[string]string) Devices {
	keys := LabelKeys()
	i := slices.IndexFunc(keys, func(key string) bool { return strings.TrimSpace(labels[key]) != "" })
	if i < 0 {
		return Devices{}
	}
	key, value := keys[i], labels[keys[i]]
	d := Devices{
		Name: NameOf(key, value), Product: value, Term: Term{in(key, value)},
		Shared: accelerator.IsShared(labels[labelGFD]) || labels[labelGKESharing] != "",
	}
	switch {
	case (key == labelKarpenter || key == labelAutoMode) && d.Name == "A100" && labels[memoryLabel(key)] == a100LargeMiB:
		d.Name, d.Term = "A100-80GB", append(d.Term, in(memoryLabel(key), a100LargeMiB))
	case key == LabelGKE && labels[LabelGKEPartition] != "":
		d.Name, d.Term = d.Name+"-MIG-"+labels[LabelGKEPartition], append(d.Term, in(LabelGKEPartition, labels[LabelGKEPartition]))
	case accelerator.IsTPU(d.Name):
		d.Topology = labels[LabelTopology]
	}
	return d
}

// excluding narrows a term so that it leaves out the nodes that have its label
// but are something else, by a stronger label or by being partitioned.
func (d Devices) excluding(others []*Node) Term {
	term := slices.Clone(d.Term)
	for _, node := range others {
		if node.Labels[term[0].Key] != term[0].Values[0] {
			continue
		}
		if other := identify(node.Labels); other.Name != d.Name && !accelerator.Matches(d.Name, other.Name) {
			for _, r := range other.Term {
				exclusion := corev1.NodeSelectorRequirement{Key: r.Key, Operator: corev1.NodeSelectorOpNotIn, Values: r.Values}
				if !slices.ContainsFunc(term, func(t corev1.NodeSelectorRequirement) bool {
					return t.Key == r.Key && slices.Equal(t.Values, r.Values)
				}) {
					term = append(term, exclusion)
				}
			}
		}
	}
	return term
}

// devicesOf lists what a node advertises. With MIG's mixed strategy that is several types.
func devicesOf(node *corev1.Node, custom corev1.ResourceName) []Devices {
	if custom == ClassGPU { // it says only how to ask for GPUs that cannot be seen
		custom = ""
	}
	whole := identify(node.Labels)
	if accelerator.IsUnusable(whole.Product) {
		return nil
	}
	var all []Devices
	for _, resource := range slices.Sorted(maps.Keys(node.Status.Allocatable)) {
		d, amount := whole, node.Status.Allocatable[resource]
		d.Resource, d.Count = resource, int(amount.Value())
		profile, isSlice := strings.CutPrefix(string(resource), migPrefix)
		switch {
		case d.Count == 0, accelerator.IsTPU(d.Name) != (resource == ResourceTPU):
			continue
		case isSlice && d.Name != "":
			profile, d.Shared = strings.CutSuffix(profile, ".shared")
			d.Name, d.Product = d.Name+"-MIG-"+profile, ""
		case resource == ResourceTPU, resource == custom:
		case custom == "" && (resource == ResourceNVIDIA || resource == ResourceAMD || resource == resourceShared):
			d.Shared = d.Shared || resource == resourceShared
		default:
			continue
		}
		all = append(all, d)
	}
	if len(all) == 0 && whole.Name != "" { // its device plugin is not running
		whole.Resource = usualResource(whole.Name, custom)
		return []Devices{whole}
	}
	return all
}

// usualResource is the resource of an accelerator that no node advertises.
func usualResource(name string, custom corev1.ResourceName) corev1.ResourceName {
	if custom == ClassGPU {
		custom = ""
	}
	switch {
	case accelerator.IsTPU(name):
		return ResourceTPU
	case accelerator.IsAMD(name):
		return cmp.Or(custom, ResourceAMD)
	}
	return cmp.Or(custom, ResourceNVIDIA)
}

// memoryLabel is the label that goes with Karpenter's, or EKS Auto Mode's, for the name of a GPU.
func memoryLabel(nameLabel string) string { return strings.TrimSuffix(nameLabel, "name") + "memory" }

// addFutureTerms adds the alternatives that select the nodes which an autoscaler would make for an accelerator.
func (f *Fleet) addFutureTerms(terms []corev1.NodeSelectorTerm, autoscaler, name string) []corev1.NodeSelectorTerm {
	if autoscaler != "karpenter" {
		return addTerm(terms, futureTerm(autoscaler, name))
	}
	// EKS Auto Mode is Karpenter under other labels. Both are offered unless the nodes show which one runs.
	keys := []string{labelKarpenter, labelAutoMode}
	own, managed := f.hasLabel("karpenter.k8s.aws/instance-family"), f.hasLabel("eks.amazonaws.com/instance-family")
	if own && !managed {
		keys = keys[:1]
	} else if managed && !own {
		keys = keys[1:]
	}
	for _, key := range keys {
		term := Term{in(key, cmp.Or(map[string]string{"RTXPRO6000": "rtx-pro-server-6000"}[name], strings.ToLower(name)))}
		if name == "A100-80GB" {
			term = Term{in(key, "a100"), in(memoryLabel(key), a100LargeMiB)}
		}
		terms = addTerm(terms, term)
	}
	return terms
}

// futureTerm selects the nodes that any other autoscaler would make for an accelerator.
func futureTerm(autoscaler, name string) Term {
	lower := strings.ToLower(name)
	switch autoscaler {
	case "gke":
		if accelerator.IsTPU(name) {
			return Term{in(LabelGKETPU, lower)}
		}
		if gpu, profile, isSlice := strings.Cut(name, "-MIG-"); isSlice {
			return append(futureTerm(autoscaler, gpu), in(LabelGKEPartition, profile))
		}
		if slices.Contains([]string{"K80", "P4", "P100", "V100", "T4", "A100"}, name) {
			lower = "tesla-" + lower
		}
		irregular := map[string]string{"H100": "h100-80gb", "H200": "h200-141gb", "RTXPRO6000": "rtx-pro-6000"}
		return Term{in(LabelGKE, "nvidia-"+cmp.Or(irregular[name], lower))}
	case "coreweave":
		irregular := map[string][]string{"H100": {"H100_NVLINK_80GB", "H100_PCIE"}, "A100-80GB": {"A100_NVLINK_80GB", "A100_PCIE_80GB"}}
		return Term{in(labelCoreWeave, append(irregular[name], strings.ToUpper(name))...)}
	case "nebius":
		return Term{in(labelNebius, cmp.Or(map[string]string{"RTXPRO6000": "RTX6000"}[name], strings.ToUpper(name)))}
	}
	return Term{in(LabelSkyPilot, lower)}
}
