package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// errPullFailed ends the first wait for pods as soon as a pull has failed, when the nodes may have the image all the same.
var errPullFailed = errors.New("the image could not be pulled")

// startPods fills the gaps in a list of pods, and returns them once all run.
// If their image cannot be pulled, it tries whether the nodes have one that was loaded by hand, as with `kind load`.
func (l *launch) startPods(ctx context.Context, kept []*corev1.Pod) ([]*corev1.Pod, error) {
	own, _ := manifest.PodConfig(l.Settings) // it has been checked
	l.mayBeLoaded = manifest.MainOf(&own).ImagePullPolicy == "" && l.Request.Controller == nil
	pods, err := l.startOnce(ctx, kept)
	if !errors.Is(err, errPullFailed) {
		return pods, err
	}

	l.events.Progressf("the image could not be pulled; looking for a copy that was loaded on the nodes")
	l.mayBeLoaded, l.Placement.ImageLoaded = false, true
	pods, err = l.startAgain(ctx, kept)
	if err != nil || !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return fleet.IsFromRegistry(manifest.ImageID(pod)) }) {
		return pods, err
	}

	// That copy was pulled, so only the registry can say whether it is current.
	l.Placement.ImageLoaded = false
	if pods, err = l.startAgain(ctx, kept); err != nil {
		return nil, fmt.Errorf("%w\nA node has a copy from an earlier pull, which may be out of date; "+
			"to run that, set imagePullPolicy: IfNotPresent under kubernetes.pod_config.spec.containers", err)
	}
	return pods, nil
}

func (l *launch) startOnce(ctx context.Context, kept []*corev1.Pod) ([]*corev1.Pod, error) {
	pods, err := l.createPods(ctx, slices.Clone(kept))
	if err != nil {
		return nil, err
	}
	defer l.installEarly(ctx, pods)()
	return l.await(ctx, pods)
}

func (l *launch) startAgain(ctx context.Context, kept []*corev1.Pod) ([]*corev1.Pod, error) {
	earlier, err := l.pods.Snapshot()
	if err == nil {
		err = l.remove(ctx, earlier)
	}
	if err != nil {
		return nil, fmt.Errorf("removing the pods whose image could not be pulled: %w", err)
	}
	return l.startOnce(ctx, kept)
}

// shouldTryLoaded reports whether to give up a pod's pull for the node's own copy.
// Not if the cluster has other pods already, nor if new pods would have to wait for their turn again.
func (l *launch) shouldTryLoaded(pod *corev1.Pod) bool {
	return l.mayBeLoaded && l.Sibling == nil && !l.mayWaitLong() && cannotPull(pod)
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
