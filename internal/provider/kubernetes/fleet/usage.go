package fleet

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Usage is what the pods on each node have requested.
type Usage map[string]corev1.ResourceList

// Add counts a pod as the scheduler does.
func (u Usage) Add(pod *corev1.Pod) {
	// CoreWeave's health checks fill idle nodes, and give way to any other pod.
	if pod.Spec.NodeName == "" || pod.Namespace == "cw-hpc-verification" || pod.Status.Phase == corev1.PodSucceeded ||
		pod.Status.Phase == corev1.PodFailed {
		return
	}
	if u[pod.Spec.NodeName] == nil {
		u[pod.Spec.NodeName] = corev1.ResourceList{}
	}
	add(u[pod.Spec.NodeName], Requests(&pod.Spec))
}

// Free is what is left of a resource on a node.
func (u Usage) Free(node *Node, name corev1.ResourceName) resource.Quantity {
	free := node.Allocatable[name].DeepCopy()
	free.Sub(u[node.Name][name])
	if free.Sign() < 0 {
		return resource.Quantity{}
	}
	return free
}

// Requests is what the scheduler reserves for a pod: the most that it needs at
// any one time. Sidecars run beside all that starts after them.
func Requests(spec *corev1.PodSpec) corev1.ResourceList {
	running, peak := corev1.ResourceList{}, corev1.ResourceList{}
	for i := range spec.InitContainers {
		c := &spec.InitContainers[i]
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			add(running, c.Resources.Requests)
			continue
		}
		starting := running.DeepCopy()
		add(starting, c.Resources.Requests)
		raise(peak, starting)
	}
	for i := range spec.Containers {
		add(running, spec.Containers[i].Resources.Requests)
	}
	raise(running, peak)
	if spec.Resources != nil {
		for name, amount := range spec.Resources.Requests {
			running[name] = amount.DeepCopy()
		}
	}
	add(running, spec.Overhead)
	return running
}

func add(sum, more corev1.ResourceList) {
	for name, amount := range more {
		total := sum[name]
		total.Add(amount)
		sum[name] = total
	}
}

func raise(peak, other corev1.ResourceList) {
	for name, amount := range other {
		if amount.Cmp(peak[name]) > 0 {
			peak[name] = amount
		}
	}
}

// NodeWithMostFree returns, of the usable nodes with an accelerator (or of all, for ""), the one with most of a resource free.
func (f *Fleet) NodeWithMostFree(usage Usage, acceleratorName string, spot bool, name corev1.ResourceName) *Node {
	nodes := slices.DeleteFunc(slices.Clone(f.Nodes), func(n *Node) bool {
		return f.WhyUnusable(n, spot) != "" || !matchesAll(n.Labels, f.Selector) || spot && n.spotLabel() == "" ||
			acceleratorName != "" && !slices.ContainsFunc(n.Devices, func(d Devices) bool { return d.satisfy(acceleratorName) })
	})
	if len(nodes) == 0 {
		return nil
	}
	return slices.MaxFunc(nodes, func(a, b *Node) int {
		free := usage.Free(a, name)
		return cmp.Or(free.Cmp(usage.Free(b, name)), cmp.Compare(b.Name, a.Name))
	})
}
