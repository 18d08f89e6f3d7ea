package fleet

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
)

// DriverNVIDIA is NVIDIA's driver for Dynamic Resource Allocation (DRA).
const DriverNVIDIA = "gpu.nvidia.com"

// Its DeviceClasses. They stand in for the resource of GPUs that a pod must claim.
const (
	ClassGPU corev1.ResourceName = "gpu.nvidia.com"
	ClassMIG corev1.ResourceName = "mig.nvidia.com"
)

// IsClaimed reports whether a resource is really a DeviceClass.
func IsClaimed(resource corev1.ResourceName) bool {
	return resource == ClassGPU || resource == ClassMIG
}

// DeviceFilter is what a pod's claim asks of each device.
type DeviceFilter struct {
	// Products are alternatives, each with hyphens for spaces, as in a node's label.
	Products []string `json:"products,omitempty"`
	// Profile is that of a MIG slice.
	Profile string `json:"profile,omitempty"`
}

// draDevice is one device of a ResourceSlice.
type draDevice struct {
	pool string
	resourcev1.Device
}

func (d draDevice) id() string { return d.pool + "/" + d.Name }

func (d draDevice) text(name resourcev1.QualifiedName) string {
	return *cmp.Or(d.Attributes[name].StringValue, d.Attributes[DriverNVIDIA+"/"+name].StringValue, new(string))
}

func (d draDevice) isTainted() bool {
	return slices.ContainsFunc(d.Taints, func(t resourcev1.DeviceTaint) bool {
		return t.Effect == resourcev1.DeviceTaintEffectNoSchedule || t.Effect == resourcev1.DeviceTaintEffectNoExecute
	})
}

// counterKey names a part of a GPU that its possible MIG slices compete for.
type counterKey struct{ pool, set, name string }

// AddSlices takes in the ResourceSlices of NVIDIA's driver. Call it once, after the nodes are in.
// A node whose device plugin also serves its GPUs is left to that.
func (f *Fleet) AddSlices(all []*resourcev1.ResourceSlice) {
	generations := map[string]int64{}
	for _, slice := range all {
		generations[slice.Spec.Pool.Name] = max(generations[slice.Spec.Pool.Name], slice.Spec.Pool.Generation)
	}
	byNode := map[string][]draDevice{}
	f.counters = map[counterKey]resource.Quantity{}
	for _, slice := range all {
		pool := slice.Spec.Pool.Name
		if slice.Spec.Pool.Generation < generations[pool] {
			continue
		}
		for _, device := range slice.Spec.Devices {
			node := *cmp.Or(device.NodeName, slice.Spec.NodeName, new(string))
			byNode[node] = append(byNode[node], draDevice{pool, device})
		}
		for _, set := range slice.Spec.SharedCounters {
			for name, counter := range set.Counters {
				f.counters[counterKey{pool, set.Name, name}] = counter.Value
			}
		}
	}
	for _, node := range f.Nodes {
		served := slices.ContainsFunc(node.Devices, func(d Devices) bool { return d.Count > 0 })
		if groups := groupDevices(byNode[node.Name]); !served && len(groups) > 0 {
			node.Devices = groups
		}
	}
}

// groupDevices sorts one node's devices by type.
func groupDevices(all []draDevice) (groups []Devices) {
	for _, device := range all {
		product := strings.ReplaceAll(device.text("productName"), " ", "-")
		d := Devices{Name: accelerator.Name(product), Product: product, Resource: ClassGPU}
		d.filter.Products = []string{product}
		switch kind := device.text("type"); {
		case product == "", kind != "gpu" && kind != "mig":
			continue
		case kind == "mig":
			d.filter.Profile = device.text("profile")
			d.Name, d.Product, d.Resource = d.Name+"-MIG-"+d.filter.Profile, "", ClassMIG
		}
		i := slices.IndexFunc(groups, func(g Devices) bool { return g.Name == d.Name && g.filter.Products[0] == product })
		if i < 0 {
			i, groups = len(groups), append(groups, d)
		}
		groups[i].members = append(groups[i].members, device)
		groups[i].Count++
	}
	return groups
}

// UsesDRA reports whether some node's GPUs must be claimed.
func (f *Fleet) UsesDRA() bool {
	return f.anyDevices(func(d Devices) bool { return IsClaimed(d.Resource) })
}

// UsesOnlyDRA reports whether no device plugin serves NVIDIA's GPUs here, by what the nodes show or the user has said.
func (f *Fleet) UsesOnlyDRA() bool {
	return f.CustomResource == ClassGPU ||
		f.UsesDRA() && !f.anyDevices(func(d Devices) bool { return d.Count > 0 && IsNVIDIA(d.Resource) })
}

func (f *Fleet) anyDevices(test func(Devices) bool) bool {
	return slices.ContainsFunc(f.Nodes, func(n *Node) bool { return slices.ContainsFunc(n.Devices, test) })
}

// SetClaims takes in the ResourceClaims of all namespaces. Without them, what is free of claimed GPUs is unknown.
func (f *Fleet) SetClaims(claims []*resourcev1.ResourceClaim) {
	f.allocated = map[string]bool{}
	for _, claim := range claims {
		for _, result := range cmp.Or(claim.Status.Allocation, &resourcev1.AllocationResult{}).Devices.Results {
			if result.Driver == DriverNVIDIA && (result.AdminAccess == nil || !*result.AdminAccess) {
				f.allocated[result.Pool+"/"+result.Device] = true
			}
		}
	}
}

// unclaimed counts the devices of a type that could still be allocated. Where the driver makes MIG slices on demand, they overlap.
func (f *Fleet) unclaimed(node *Node, of Devices) (free int) {
	left := maps.Clone(f.counters)
	take := func(device draDevice) bool {
		after := map[counterKey]resource.Quantity{}
		for _, use := range device.ConsumesCounters {
			for name, counter := range use.Counters {
				key := counterKey{device.pool, use.CounterSet, name}
				rest := left[key].DeepCopy()
				rest.Sub(counter.Value)
				if rest.Sign() < 0 {
					return false
				}
				after[key] = rest
			}
		}
		maps.Copy(left, after)
		return true
	}
	for _, group := range node.Devices {
		for _, device := range group.members {
			if f.allocated[device.id()] {
				take(device)
			}
		}
	}
	for _, device := range of.members {
		if !f.allocated[device.id()] && !device.isTainted() && take(device) {
			free++
		}
	}
	return free
}

// claimOnUnseenNodes asks through DRA for NVIDIA's GPUs on nodes that cannot be seen.
func (f *Fleet) claimOnUnseenNodes(p *Placement, name, asked string) {
	gpu, profile, isSlice := strings.Cut(name, "-MIG-")
	p.Resource, p.Claim = ClassGPU, DeviceFilter{Products: append(likelyProducts(gpu), asked), Profile: profile}
	if isSlice {
		p.Resource = ClassMIG
	}
	if f.Settings.Autoscaler == "" { // the claim selects the node, which may have no label
		p.Terms = nil
	}
}
