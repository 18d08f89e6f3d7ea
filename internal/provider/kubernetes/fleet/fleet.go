// Package fleet knows a Kubernetes cluster's nodes: what they have, what is
// free on them, and which of them a pod should go to. It uses no network.
package fleet

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
)

// Fleet is the nodes of one context that the user may use.
type Fleet struct {
	Nodes []*Node
	// Unknown says why the nodes could not be listed, if they could not.
	Unknown error
	// Pools is a sample node of each pool that an autoscaler may grow, if PoolsKnown.
	Pools      []*Node
	PoolsKnown bool

	Settings kubesettings.Context
	// CustomResource replaces the usual resource of GPUs.
	CustomResource corev1.ResourceName
	// Tolerations and Selector are what the user's pod_config adds.
	Tolerations []corev1.Toleration
	Selector    map[string]string
	// GKE means that the context has the name that gcloud gives it.
	GKE bool

	// pulled has the names of the nodes' images, and whether any node got each from a registry.
	pulled map[string]bool
	// counters is what partitionable GPUs have to share, and allocated the devices that claims hold, if that is known.
	counters  map[counterKey]resource.Quantity
	allocated map[string]bool
}

// Node is what matters about one node.
type Node struct {
	Name, IP        string
	Labels          map[string]string
	Ready, Cordoned bool
	Taints          []corev1.Taint
	Capacity        corev1.ResourceList
	Allocatable     corev1.ResourceList
	Devices         []Devices
}

// Add takes a node in, unless allowed_nodes leaves it out.
func (f *Fleet) Add(node *corev1.Node) {
	if allows(f.Settings.AllowedNodes, node) {
		f.Nodes = append(f.Nodes, f.summarise(node))
		f.addImages(node.Status.Images)
	}
}

// AddPool takes in a sample of the nodes that an autoscaler may add.
func (f *Fleet) AddPool(sample *corev1.Node) {
	pool := f.summarise(sample)
	pool.Ready = true
	f.Pools = append(f.Pools, pool)
}

func (f *Fleet) summarise(node *corev1.Node) *Node {
	n := &Node{
		Name: node.Name, Labels: node.Labels, Cordoned: node.Spec.Unschedulable, Taints: node.Spec.Taints,
		Capacity: node.Status.Capacity, Allocatable: node.Status.Allocatable, Devices: devicesOf(node, f.CustomResource),
		Ready: slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}),
	}
	if i := slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); i >= 0 {
		n.IP = node.Status.Addresses[i].Address
	}
	return n
}

func allows(allowed kubesettings.AllowedNodes, node *corev1.Node) bool {
	for key, want := range allowed.LabelSelector {
		if value, ok := node.Labels[key]; ok && value == want {
			return true
		}
	}
	return !restricts(allowed) || slices.Contains(allowed.Names, node.Name) ||
		slices.ContainsFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return slices.Contains(allowed.IPs, a.Address) })
}

func restricts(allowed kubesettings.AllowedNodes) bool {
	return len(allowed.LabelSelector)+len(allowed.Names)+len(allowed.IPs) > 0
}

// allowedTerms is allowed_nodes as alternatives, or nil if every node is allowed.
func (f *Fleet) allowedTerms() []corev1.NodeSelectorTerm {
	allowed := f.Settings.AllowedNodes
	var terms []corev1.NodeSelectorTerm
	for _, key := range slices.Sorted(maps.Keys(allowed.LabelSelector)) {
		terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: Term{in(key, allowed.LabelSelector[key])}})
	}
	names := slices.Clone(allowed.Names)
	for _, node := range f.Nodes {
		if len(allowed.IPs) > 0 && !matchesAny(node.Labels, allowed.LabelSelector) {
			names = append(names, node.Name)
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) { // a field takes one value only
		terms = append(terms, corev1.NodeSelectorTerm{MatchFields: Term{in("metadata.name", name)}})
	}
	return terms
}

func matchesAny(labels, wanted map[string]string) bool {
	for key, value := range wanted {
		if has, ok := labels[key]; ok && has == value {
			return true
		}
	}
	return false
}

func matchesAll(labels, wanted map[string]string) bool {
	for key, value := range wanted {
		if has, ok := labels[key]; !ok || has != value {
			return false
		}
	}
	return true
}

// mayBeAutopilot goes by the names that GKE Autopilot gives its nodes, or where none is seen, by the cluster being GKE's.
func (f *Fleet) mayBeAutopilot() bool {
	if len(f.Nodes) == 0 {
		return f.GKE || f.Settings.Autoscaler == "gke"
	}
	return slices.ContainsFunc(f.Nodes, func(n *Node) bool { return strings.HasPrefix(n.Name, "gk3-") })
}

// acceleratorLabels lists the labels that mark this cluster's accelerator nodes. Autopilot refuses a pod that names any other.
func (f *Fleet) acceleratorLabels() []string {
	if f.Unknown != nil && !f.mayBeAutopilot() {
		return LabelKeys()
	}
	return slices.DeleteFunc(LabelKeys(), func(key string) bool { return !f.hasLabel(key) })
}

func (f *Fleet) hasLabel(key string) bool {
	return slices.ContainsFunc(f.Nodes, func(n *Node) bool { return n.Labels[key] != "" })
}

// WhyUnusable says why no new pod of the user's can go to a node, or is empty.
func (f *Fleet) WhyUnusable(n *Node, spot bool) string {
	switch {
	case !n.Ready:
		return "is not ready"
	case n.Cordoned:
		return "is cordoned"
	}
	for _, taint := range n.Taints {
		// aloft's pods tolerate the taints of the accelerators and the spot nodes that they ask for.
		ours := taint.Effect == corev1.TaintEffectNoSchedule && (spot && spotLabels()[taint.Key] != "" ||
			slices.ContainsFunc(n.Devices, func(d Devices) bool { return slices.Contains(TaintKeys(d.Resource), taint.Key) }))
		if !ours && taint.Effect != corev1.TaintEffectPreferNoSchedule &&
			!slices.ContainsFunc(f.Tolerations, func(t corev1.Toleration) bool { return tolerates(t, taint) }) {
			return "has the taint " + taint.ToString()
		}
	}
	return ""
}

// TaintKeys lists the taints that keep pods without an accelerator off its nodes.
func TaintKeys(resource corev1.ResourceName) []string {
	if resource != ResourceNVIDIA && resource != ResourceAMD && resource != ResourceTPU { // a slice, or a custom name
		return []string{string(resource), string(ResourceNVIDIA)}
	}
	return []string{string(resource)}
}

// IsNVIDIA reports whether a resource is served by NVIDIA's device plugin.
func IsNVIDIA(resource corev1.ResourceName) bool {
	return strings.HasPrefix(string(resource), "nvidia.com/")
}

func tolerates(t corev1.Toleration, taint corev1.Taint) bool {
	return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
		(t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
}

// Term is conditions that a node must all meet.
type Term = []corev1.NodeSelectorRequirement

func in(key string, values ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}

// Both returns the alternatives that select what both a and b do. No alternatives select every node.
func Both(a, b []corev1.NodeSelectorTerm) []corev1.NodeSelectorTerm {
	if len(a) == 0 || len(b) == 0 {
		return slices.Concat(a, b)
	}
	var both []corev1.NodeSelectorTerm
	for _, x := range a {
		for _, y := range b {
			both = append(both, corev1.NodeSelectorTerm{
				MatchExpressions: slices.Concat(x.MatchExpressions, y.MatchExpressions), MatchFields: slices.Concat(x.MatchFields, y.MatchFields),
			})
		}
	}
	return both
}

// spotLabels maps each label that marks a spot node to the value that does.
func spotLabels() map[string]string {
	return map[string]string{
		"cloud.google.com/gke-spot": "true", "karpenter.sh/capacity-type": "spot",
		"kubernetes.azure.com/scalesetpriority": "spot", "eks.amazonaws.com/capacityType": "SPOT",
	}
}

// spotLabel is the label that marks a node as spot, or is empty.
func (n *Node) spotLabel() string {
	labels := spotLabels()
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if n.Labels[key] == labels[key] {
			return key
		}
	}
	return ""
}
