package kubernetes

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// startPods fills the gaps in a list of pods, and returns them once all run.
// If their image cannot be pulled, it tries whether the nodes have one that was loaded by hand, as with `kind load`.
func (l *launch) startPods(ctx context.Context, kept []*corev1.Pod) ([]*corev1.Pod, error) {
	start := func() ([]*corev1.Pod, error) {
		pods, err := l.createPods(ctx, slices.Clone(kept))
		if err != nil {
			return nil, err
		}
		defer l.installEarly(ctx, pods)()
		return l.await(ctx, pods)
	}
	pods, pullErr := start()
	if pullErr == nil || ctx.Err() != nil || l.Sibling != nil {
		return pods, pullErr
	}
	if l.mayWaitLong() { // new pods would have to wait for their turn again
		return nil, pullErr
	}
	own, _ := manifest.PodConfig(l.Settings) // it has been checked
	failed, err := l.pods.Snapshot()
	if err != nil || manifest.MainOf(&own).ImagePullPolicy != "" || !slices.ContainsFunc(failed, cannotPull) || l.Request.Controller != nil {
		return nil, pullErr
	}

	l.events.Progressf("the image could not be pulled; looking for a copy that was loaded on the nodes")
	if err := l.remove(ctx, failed); err != nil {
		return nil, fmt.Errorf("%w; and then removing the pods: %w", pullErr, err)
	}
	l.Placement.ImageLoaded = true
	if pods, err = start(); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return fleet.IsFromRegistry(manifest.ImageID(pod)) }) {
		return nil, fmt.Errorf("%w\nA node has a copy from an earlier pull, which may be out of date; "+
			"to run that, set imagePullPolicy: IfNotPresent under kubernetes.pod_config.spec.containers", pullErr)
	}
	return pods, nil
}

// cannotPull reports whether a pod has failed to pull its main image, which it was told to pull even if its node has it.
func cannotPull(pod *corev1.Pod) bool {
	main := manifest.MainOf(pod)
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	return main.ImagePullPolicy == corev1.PullAlways && slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool {
		waiting := s.State.Waiting
		return s.Image == main.Image && waiting != nil && (waiting.Reason == "ErrImagePull" || waiting.Reason == "ImagePullBackOff")
	})
}
