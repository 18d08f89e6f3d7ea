package manifest

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// A pod holds its GPUs until its last plain container ends, so no sidecar of aloft's or of a mesh may be a plain one.

// addSidecar adds a container that starts before the main one and ends with it.
func addSidecar(pod *corev1.Pod, sidecar corev1.Container) {
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	sidecar.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	pod.Spec.InitContainers = append(pod.Spec.InitContainers, sidecar)
}

// daemonsToSidecars makes sidecars of the GPUDirect daemons. That waits for pod_config, which looks for them under containers.
func daemonsToSidecars(pod *corev1.Pod) {
	pod.Spec.Containers = slices.DeleteFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		isDaemon := c.Name == tcpxDaemon || c.Name == tcpxoDaemon
		if isDaemon {
			addSidecar(pod, c)
		}
		return isDaemon
	})
}

// optOutOfMesh opts out of Istio's and Linkerd's proxies. A pod that the user has opted in asks for native sidecars instead.
func optOutOfMesh(pod *corev1.Pod) {
	const istio, linkerd = "sidecar.istio.io/inject", "linkerd.io/inject"
	labels, annotations := map[string]string{}, map[string]string{}
	if pod.Labels[istio]+pod.Annotations[istio]+pod.Labels["istio.io/rev"] == "" {
		labels[istio] = "false"
	} else {
		annotations["sidecar.istio.io/nativeSidecar"] = "true"
	}
	if pod.Annotations[linkerd] == "" {
		annotations[linkerd] = "disabled"
	} else {
		annotations["config.alpha.linkerd.io/proxy-enable-native-sidecar"] = "true"
	}
	pod.Labels, pod.Annotations = with(labels, pod.Labels), with(annotations, pod.Annotations)
}
