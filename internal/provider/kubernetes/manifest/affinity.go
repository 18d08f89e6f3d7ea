package manifest

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
)

const labelBinpack = "skypilot-binpack"

// addAffinity comes after pod_config. Merged as a list, a term of the user's
// would be an alternative to aloft's, and let the pod land on the wrong GPU.
func (c *Cluster) addAffinity(pod *corev1.Pod, index int) {
	affinity := cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	nodes := cmp.Or(affinity.NodeAffinity, &corev1.NodeAffinity{})
	near := cmp.Or(affinity.PodAffinity, &corev1.PodAffinity{})
	apart := cmp.Or(affinity.PodAntiAffinity, &corev1.PodAntiAffinity{})

	required := cmp.Or(nodes.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{})
	if terms := fleet.Both(fleet.Both(required.NodeSelectorTerms, c.Placement.Terms), otherThan(c.Avoid)); len(terms) > 0 {
		nodes.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: terms}
	}
	for _, key := range slices.Sorted(maps.Keys(c.Placement.Spot)) {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations,
			corev1.Toleration{Key: key, Operator: corev1.TolerationOpEqual, Value: c.Placement.Spot[key], Effect: corev1.TaintEffectNoSchedule})
	}

	// The user's own preferences come before the machine that aloft's queue has picked.
	isPlanned := index < len(c.Machines) && len(pod.Spec.TopologySpreadConstraints) == 0 &&
		len(nodes.PreferredDuringSchedulingIgnoredDuringExecution) == 0 &&
		len(near.PreferredDuringSchedulingIgnoredDuringExecution)+len(apart.PreferredDuringSchedulingIgnoredDuringExecution) == 0

	// GPU pods pack together, and the others keep off GPU nodes, so that whole nodes stay free. aloft's queue has done that already.
	switch {
	case isPlanned: // only a preference, as the queue does not know all that rules a node out
		named := fleet.Term{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: c.Machines[index : index+1]}}
		nodes.PreferredDuringSchedulingIgnoredDuringExecution = append(nodes.PreferredDuringSchedulingIgnoredDuringExecution,
			corev1.PreferredSchedulingTerm{Weight: 100, Preference: corev1.NodeSelectorTerm{MatchFields: named}})
	case c.Offer.Accelerator.Count > 0:
		near.PreferredDuringSchedulingIgnoredDuringExecution = append(near.PreferredDuringSchedulingIgnoredDuringExecution,
			corev1.WeightedPodAffinityTerm{Weight: 1, PodAffinityTerm: podsWith(labelBinpack, "gpu", corev1.LabelHostname)})
	case len(c.Placement.AvoidLabels) > 0:
		var plain corev1.NodeSelectorTerm
		for _, key := range c.Placement.AvoidLabels {
			plain.MatchExpressions = append(plain.MatchExpressions,
				corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpDoesNotExist})
		}
		nodes.PreferredDuringSchedulingIgnoredDuringExecution = append(nodes.PreferredDuringSchedulingIgnoredDuringExecution,
			corev1.PreferredSchedulingTerm{Weight: 1, Preference: plain})
	}
	if c.Offer.Hosts > 1 { // a node pool is one slice
		near.RequiredDuringSchedulingIgnoredDuringExecution = append(near.RequiredDuringSchedulingIgnoredDuringExecution,
			podsWith(LabelCluster, c.Ref.CloudName, fleet.LabelNodePool))
	}

	switch siblings := podsWith(LabelCluster, c.Ref.CloudName, corev1.LabelHostname); {
	case c.Request.NumNodes == 1:
	case pod.Spec.HostNetwork: // two pods on one host would share its ports
		apart.RequiredDuringSchedulingIgnoredDuringExecution = append(apart.RequiredDuringSchedulingIgnoredDuringExecution, siblings)
	case !isPlanned:
		apart.PreferredDuringSchedulingIgnoredDuringExecution = append(apart.PreferredDuringSchedulingIgnoredDuringExecution,
			corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: siblings})
	}
	if pod.Spec.HostNetwork {
		pod.Spec.DNSPolicy = cmp.Or(pod.Spec.DNSPolicy, corev1.DNSClusterFirstWithHostNet)
	}
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: nodes, PodAffinity: near, PodAntiAffinity: apart}
}

// otherThan rules out some nodes. Kubernetes takes only one name in each requirement.
func otherThan(names []string) []corev1.NodeSelectorTerm {
	if len(names) == 0 {
		return nil
	}
	var term corev1.NodeSelectorTerm
	for _, name := range names {
		term.MatchFields = append(term.MatchFields,
			corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpNotIn, Values: []string{name}})
	}
	return []corev1.NodeSelectorTerm{term}
}

func podsWith(key, value, topology string) corev1.PodAffinityTerm {
	return corev1.PodAffinityTerm{LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}, TopologyKey: topology}
}
