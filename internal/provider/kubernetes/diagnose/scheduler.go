package diagnose

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

var (
	insufficient = regexp.MustCompile(`Insufficient ([\w./-]*\w)`)
	// aside is what the scheduler adds about its other ways to find room.
	aside = regexp.MustCompile(`\s*((no new claims to deallocate|still not schedulable),\s*)?preemption: .*$`)
)

// Refusal is why the scheduler has found no node for a pod.
type Refusal struct {
	// Text is the scheduler's own words.
	Text string
	// Short lists every resource of which some node has too little.
	Short []corev1.ResourceName
	// Labels, Taints and Claims mean that some node was ruled out by those.
	Labels, Taints, Claims bool
	// Devices means that some node has too few free devices for a ResourceClaim.
	Devices bool
}

// ParseRefusal reads the message of a pod's PodScheduled condition.
func ParseRefusal(message string) Refusal {
	r := Refusal{Text: strings.TrimSuffix(aside.ReplaceAllString(strings.TrimSpace(message), ""), ".")}
	for _, match := range insufficient.FindAllStringSubmatch(r.Text, -1) {
		if name := corev1.ResourceName(match[1]); !slices.Contains(r.Short, name) {
			r.Short = append(r.Short, name)
		}
	}
	r.Labels = strings.Contains(r.Text, "node affinity/selector") || strings.Contains(r.Text, "NodeAffinity")
	r.Taints = strings.Contains(r.Text, "untolerated taint")
	r.Claims = strings.Contains(strings.ToLower(r.Text), "persistentvolumeclaim")
	r.Devices = strings.Contains(r.Text, "cannot allocate all claims")
	return r
}

// Brief is the refusal in a few words, for a line of progress.
func (r Refusal) Brief() string {
	if len(r.Short) > 0 {
		names := make([]string, len(r.Short))
		for i, name := range r.Short {
			names[i] = string(name)
		}
		return "no node has enough " + strings.Join(names, ", ") + " free"
	}
	if r.Devices {
		return "no node has enough of the claimed GPUs free"
	}
	if _, reasons, found := strings.Cut(r.Text, "nodes are available: "); found {
		return reasons
	}
	return r.Text
}

// Scaling says what an autoscaler is doing for a pod, and whether a node is on its way.
func Scaling(events Events) (news string, growing bool) {
	switch e := events.Last("TriggeredScaleUp", "Nominated", "NotTriggerScaleUp", "FailedScaleUp"); {
	case e == nil, e.Reason == "Nominated" && !strings.Contains(e.Message, "nodeclaim"): // Karpenter also nominates nodes that exist
		return "", false
	case e.Reason == "NotTriggerScaleUp":
		return "the autoscaler will not add a node" + detail(e.Message), false
	case e.Reason == "FailedScaleUp":
		return "the autoscaler failed to add a node" + detail(e.Message), false
	default:
		return "the cluster is scaling up" + detail(e.Message), true
	}
}

// DescribeSelection writes out the labels that a pod requires of its node.
func DescribeSelection(spec *corev1.PodSpec) string {
	var all, alternatives []string
	for key, value := range spec.NodeSelector {
		all = append(all, key+"="+value)
	}
	slices.Sort(all)
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			var parts []string
			for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
				if r.Operator == corev1.NodeSelectorOpIn {
					parts = append(parts, r.Key+"="+strings.Join(r.Values, "|"))
				} else {
					parts = append(parts, strings.TrimSpace(r.Key+" "+string(r.Operator)+" "+strings.Join(r.Values, "|")))
				}
			}
			alternatives = append(alternatives, strings.Join(parts, " and "))
		}
		all = append(all, strings.Join(alternatives, ", or "))
	}
	return strings.Join(all, " and ")
}
