package manifest

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// settleUser names the user of a default image by number in a pod that may not be root. A kubelet cannot tell that from a name.
func settleUser(pod *corev1.Pod) {
	security, main := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{}), mainContainer(pod)
	nonRoot := cmp.Or(cmp.Or(main.SecurityContext, &corev1.SecurityContext{}).RunAsNonRoot, security.RunAsNonRoot)
	if nonRoot != nil && *nonRoot && security.RunAsUser == nil && runsAsUser1000(main.Image) {
		security.RunAsUser, pod.Spec.SecurityContext = new(int64(1000)), security
	}
}

// Restrict gives a pod what the restricted level of Pod Security demands,
// wherever it does not say otherwise.
func Restrict(pod *corev1.Pod) {
	security := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	security.RunAsNonRoot = cmp.Or(security.RunAsNonRoot, new(true))
	security.SeccompProfile = cmp.Or(security.SeccompProfile, &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault})
	pod.Spec.SecurityContext = security
	settleUser(pod)
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			own := cmp.Or(containers[i].SecurityContext, &corev1.SecurityContext{})
			if own.Privileged == nil || !*own.Privileged { // Kubernetes rejects the two together
				own.AllowPrivilegeEscalation = cmp.Or(own.AllowPrivilegeEscalation, new(false))
			}
			own.Capabilities = cmp.Or(own.Capabilities, &corev1.Capabilities{})
			if !slices.Contains(own.Capabilities.Drop, "ALL") {
				own.Capabilities.Drop = append(own.Capabilities.Drop, "ALL")
			}
			containers[i].SecurityContext = own
		}
	}
}

// DropAppArmor removes a pod's AppArmor annotations, and reports whether it had any.
func DropAppArmor(pod *corev1.Pod) bool {
	before := len(pod.Annotations)
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix)
	})
	return len(pod.Annotations) < before
}
