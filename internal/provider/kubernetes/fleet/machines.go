package fleet

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider"
)

// Machines describes the nodes to aloft's queue, with what each cluster's pods use of them.
func (f *Fleet) Machines(byCluster map[string]Usage) []provider.Machine {
	machines, positions := make([]provider.Machine, len(f.Nodes)), map[string]int{}
	for i, node := range f.Nodes {
		machines[i] = provider.Machine{Name: node.Name, Size: node.sizeIn(node.Allocatable), Used: map[string]provider.Size{}, Details: node}
		positions[node.Name] = i
	}
	for cluster, usage := range byCluster {
		for name, requests := range usage {
			if i, listed := positions[name]; listed {
				machines[i].Used[cluster] = f.Nodes[i].sizeIn(requests)
			}
		}
	}
	return machines
}

// sizeIn counts the node's accelerators together, whatever their kind.
func (n *Node) sizeIn(list corev1.ResourceList) provider.Size {
	plain := SizeIn(list)
	size := provider.Size{CPUs: plain.CPUs, MemoryGB: plain.MemoryGB}
	for name, amount := range list {
		if n.has(name) {
			size.GPUs += float64(amount.Value())
		}
	}
	return size
}

func (n *Node) has(resource corev1.ResourceName) bool {
	return slices.ContainsFunc(n.Devices, func(d Devices) bool { return d.Resource == resource })
}

// Admits reports whether a pod could go to a node that had room. The resource is that of its accelerators, if it has any.
func (f *Fleet) Admits(n *Node, terms []corev1.NodeSelectorTerm, resource corev1.ResourceName, spot bool) bool {
	if resource == "" { // only a pod with accelerators tolerates their taints
		n = &Node{Name: n.Name, Labels: n.Labels, Ready: n.Ready, Cordoned: n.Cordoned, Taints: n.Taints}
	} else if !n.has(resource) {
		return false
	}
	return f.WhyUnusable(n, spot) == "" && matchesAll(n.Labels, f.Selector) && (len(terms) == 0 || slices.ContainsFunc(terms, n.meets))
}

func (n *Node) meets(term corev1.NodeSelectorTerm) bool {
	return meetsAll(n.Labels, term.MatchExpressions) &&
		(len(term.MatchFields) == 0 || meetsAll(map[string]string{"metadata.name": n.Name}, term.MatchFields))
}

func meetsAll(labels map[string]string, term Term) bool {
	return !slices.ContainsFunc(term, func(r corev1.NodeSelectorRequirement) bool {
		value, has := labels[r.Key]
		switch r.Operator {
		case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn:
			return (has && slices.Contains(r.Values, value)) != (r.Operator == corev1.NodeSelectorOpIn)
		case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
			return has != (r.Operator == corev1.NodeSelectorOpExists)
		default: // Gt and Lt
			number, err := strconv.Atoi(value)
			return err != nil || !slices.ContainsFunc(r.Values, func(text string) bool {
				bound, _ := strconv.Atoi(text) // the API server refuses a pod with any other text
				return number != bound && number > bound == (r.Operator == corev1.NodeSelectorOpGt)
			})
		}
	})
}
