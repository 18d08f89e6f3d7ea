package kubernetes

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestWhenAFailedPullGivesWayToALoadedImage(t *testing.T) {
	waiting := func(image, reason string) []corev1.ContainerStatus {
		return []corev1.ContainerStatus{{Image: image, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}
	}
	for name, c := range map[string]struct {
		change func(*launch, *corev1.Pod)
		want   bool
	}{
		"a failed pull": {func(*launch, *corev1.Pod) {}, true},
		"an init container with the same image": {func(_ *launch, pod *corev1.Pod) {
			pod.Status = corev1.PodStatus{InitContainerStatuses: waiting("trainer:latest", "ImagePullBackOff")}
		}, true},
		"a sidecar's image": {func(_ *launch, pod *corev1.Pod) { pod.Status.ContainerStatuses = waiting("proxy", "ErrImagePull") }, false},
		"a pull under way": {func(_ *launch, pod *corev1.Pod) {
			pod.Status.ContainerStatuses = waiting("trainer:latest", "ContainerCreating")
		}, false},
		"a node that was tried": {func(_ *launch, pod *corev1.Pod) { pod.Spec.Containers[0].ImagePullPolicy = corev1.PullIfNotPresent }, false},
		"a second attempt":      {func(l *launch, _ *corev1.Pod) { l.mayBeLoaded = false }, false},
		"a repair":              {func(l *launch, _ *corev1.Pod) { l.Sibling = newPod() }, false},
		"a place in a queue":    {func(l *launch, _ *corev1.Pod) { l.timeout = queueTimeout }, false},
	} {
		l, pod := &launch{mayBeLoaded: true}, newPod()
		pod.Status.ContainerStatuses = waiting("trainer:latest", "ErrImagePull")
		c.change(l, pod)
		if got := l.shouldTryLoaded(pod); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
