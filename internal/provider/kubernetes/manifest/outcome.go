package manifest

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/aloft-run/aloft/internal/provider"
)

const (
	// LabelOutcome tells an OutcomeMap from an anchor.
	LabelOutcome = "aloft.run/outcome"
	// OutcomeKey is where in that map the head writes.
	OutcomeKey = "outcome"
)

// OutcomeName has a dot, which no anchor's has.
func OutcomeName(ref provider.Ref) string { return ref.CloudName + ".outcome" }

// OutcomeMap is the place for the outcome of a managed job.
func (c *Cluster) OutcomeMap() *corev1.ConfigMap {
	kept := &corev1.ConfigMap{ObjectMeta: c.meta(OutcomeName(c.Ref))}
	kept.Labels[LabelOutcome] = "true"
	return kept
}

// OutcomeRights lets an account write the OutcomeMap and delete the cluster's pods, and nothing else.
func (c *Cluster) OutcomeRights(account string, numNodes int) (*rbacv1.Role, *rbacv1.RoleBinding) {
	pods := make([]string, numNodes)
	for index := range pods {
		pods[index] = PodName(c.Ref, index)
	}
	role, binding := c.AutodownRights(account)
	role.Rules = []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{OutcomeName(c.Ref)}, Verbs: []string{"patch"}},
		{APIGroups: []string{""}, Resources: []string{"pods"}, ResourceNames: pods, Verbs: []string{"delete"}},
	}
	return role, binding
}
