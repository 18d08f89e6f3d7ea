package manifest

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// setNumericUser names the user of a default image by number in a pod that may not be root. A kubelet cannot tell that from a name.
func setNumericUser(pod *corev1.Pod) {
	if security := SecurityOf(pod); *security.RunAsNonRoot && security.RunAsUser == nil && runsAsUser1000(mainContainer(pod).Image) {
		pod.Spec.SecurityContext = cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
		pod.Spec.SecurityContext.RunAsUser = new(int64(1000))
	}
}

// AnnotationSafeToEvict is the cluster autoscaler's. GKE Autopilot takes "false" as a request for an extended run time.
const AnnotationSafeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"

// requestStorage asks for room on Autopilot, which would evict the pod once it had written 1 GiB.
func (c *Cluster) requestStorage(pod *corev1.Pod) {
	resources := &mainContainer(pod).Resources
	if !c.Autopilot || !resources.Requests.StorageEphemeral().IsZero() || !resources.Limits.StorageEphemeral().IsZero() {
		return
	}
	// Without accelerators a whole pod may have 10 GiB, of which each other container is given one.
	gb := max(1, 10-(len(pod.Spec.Containers)-1)-len(pod.Spec.InitContainers))
	if c.Offer.Accelerator.Count > 0 {
		gb = cmp.Or(c.Request.Resources.DiskGB, 100)
	}
	resources.Requests[corev1.ResourceEphemeralStorage] = *resource.NewQuantity(int64(gb)<<30, resource.BinarySI)
}

// Restrict gives a pod what the restricted level of Pod Security demands,
// wherever it does not say otherwise.
func Restrict(pod *corev1.Pod) {
	security := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	security.RunAsNonRoot = cmp.Or(security.RunAsNonRoot, new(true))
	security.SeccompProfile = cmp.Or(security.SeccompProfile, &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault})
	pod.Spec.SecurityContext = security
	setNumericUser(pod)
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

// DropAppArmor removes a pod's AppArmor annotations.
func DropAppArmor(pod *corev1.Pod) {
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix)
	})
}

// DropFSGroup leaves the group of a pod's volumes to the cluster, as OpenShift demands.
func DropFSGroup(pod *corev1.Pod) {
	if security := pod.Spec.SecurityContext; security != nil {
		security.FSGroup = nil
	}
}

// LimitToRequest limits each container that asks for a resource, and has no limit on it, to what it asks for.
func LimitToRequest(pod *corev1.Pod, name corev1.ResourceName) {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			resources := &containers[i].Resources
			amount, asked := resources.Requests[name]
			if _, limited := resources.Limits[name]; asked && !limited {
				limits := corev1.ResourceList{name: amount}
				maps.Copy(limits, resources.Limits)
				resources.Limits = limits
			}
		}
	}
}
