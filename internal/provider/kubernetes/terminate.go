package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

const (
	// kubeletPatience is how long after its grace a pod's end may go unconfirmed before it is forced.
	kubeletPatience = 10 * time.Second
	maxGraceWait    = time.Minute
	removalTimeout  = 3 * time.Minute
)

// Terminate implements provider.Provider. Deleting the anchor is enough for
// Kubernetes to remove the rest in time, even a pod whose creation is still under
// way. Deleting the rest by name is quicker, and confirms that it is gone. So
// a launch that failed for want of some right can still be cleaned up.
func (p *Provider) Terminate(ctx context.Context, ref provider.Ref, events event.Sink) error {
	ctx, cancel := context.WithTimeoutCause(ctx, removalTimeout, fmt.Errorf("that took over %s", removalTimeout))
	defer cancel()
	client, err := p.client(ref.Place)
	if err != nil {
		return err
	}
	if err := p.checkPlace(ctx, client, ref); err != nil {
		return err
	}
	if ref.Launch != "" { // a launch makes nothing before the anchor, so one that lost it has nothing to remove
		anchor, err := client.ConfigMaps().Get(ctx, ref.CloudName)
		if err != nil || anchor != nil && ref.IsOtherLaunch(anchor.Annotations[manifest.AnnotationLaunch]) {
			return err
		}
	}
	r := removal{client: client, ref: ref, events: events, changed: &wake.Signal{}}
	ours := kubeapi.Filter{Labels: manifest.Selector(ref)}
	if r.pods, err = client.Pods().WatchCache(ctx, ours, r.changed); err != nil {
		return err
	}
	if controllerName.MatchString(ref.Name) { // first, or it would replace the pod
		if err := ignoreDenied(deleteOwn(ctx, client.Deployments(), ref, ref.CloudName)); err != nil {
			return err
		}
	}
	err = callAll(
		func() error { return deleteOwn(ctx, client.ConfigMaps(), ref, ref.CloudName) },
		// A second of grace, rather than none, has the kubelet confirm that the GPUs are free.
		func() error {
			return ignoreDenied(client.Pods().DeleteAll(ctx, ours, metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}))
		},
		func() error { return ignoreDenied(client.Services().DeleteAll(ctx, ours, metav1.DeleteOptions{})) },
		func() error { return r.deleteOptional(ctx) },
	)
	if err != nil {
		return err
	}
	return callAll(
		func() error { return r.await(ctx, func(*corev1.Pod) bool { return true }) },
		func() error { return ignoreDenied(awaitNone(ctx, client.Services(), ours, events)) },
		func() error { return ignoreDenied(awaitNone(ctx, client.ConfigMaps(), ours, events)) },
		func() error { return ignoreDenied(awaitNone(ctx, client.Claims(), ours, events)) },
	)
}

// removal is the wait for some of a cluster's pods to be gone.
type removal struct {
	client  *kubeapi.Client
	ref     provider.Ref
	events  event.Sink
	pods    *kubeapi.Cache[*corev1.Pod]
	changed *wake.Signal
}

// deleteOptional deletes the objects that a cluster may not have, and that a user may have no right to.
func (r removal) deleteOptional(ctx context.Context) error {
	name := r.ref.CloudName
	calls := []func() error{
		func() error { return ignoreDenied(deleteOwn(ctx, r.client.Accounts(), r.ref, name)) },
		func() error { return ignoreDenied(deleteOwn(ctx, r.client.Roles(), r.ref, name)) },
		func() error { return ignoreDenied(deleteOwn(ctx, r.client.RoleBindings(), r.ref, name)) },
		func() error { return ignoreDenied(deleteOwn(ctx, r.client.Ingresses(), r.ref, name)) },
	}
	calls = append(calls, func() error {
		return ignoreDenied(deleteOwn(ctx, r.client.ConfigMaps(), r.ref, manifest.OutcomeName(r.ref)))
	}, func() error { // each pod owns its own claim
		ours := kubeapi.Filter{Labels: manifest.Selector(r.ref)}
		return ignoreNoDRA(r.client.ResourceClaimTemplates().DeleteAll(ctx, ours, metav1.DeleteOptions{}))
	})
	rights := manifest.LaunchRightsName(r.ref)
	if controllerName.MatchString(r.ref.Name) {
		calls = append(calls,
			func() error { return ignoreDenied(deleteOwn(ctx, r.client.Roles(), r.ref, rights)) },
			func() error { return ignoreDenied(deleteOwn(ctx, r.client.RoleBindings(), r.ref, rights)) })
	}
	for _, secret := range manifest.SecretNames(r.ref) {
		calls = append(calls, func() error { return ignoreDenied(deleteOwn(ctx, r.client.Secrets(), r.ref, secret)) })
	}
	return callAll(calls...)
}

func ignoreDenied(err error) error {
	if kubeapi.IsDenied(err) {
		return nil
	}
	return err
}

// deleteOwn deletes an object, unless it only has the name of one of the cluster's.
func deleteOwn[T kubeapi.Object](ctx context.Context, resource kubeapi.Resource[T], ref provider.Ref, name string) error {
	var absent T
	object, err := resource.Get(ctx, name)
	if err != nil || object == absent || object.GetLabels()[manifest.LabelCluster] != ref.CloudName {
		return err
	}
	return resource.Delete(ctx, name, metav1.DeleteOptions{})
}

// await waits until no doomed pod is left, and forces those that nobody will confirm.
func (r removal) await(ctx context.Context, doomed func(*corev1.Pod) bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, removalTimeout, fmt.Errorf("that took over %s", removalTimeout))
	defer cancel()
	forced, released := map[string]bool{}, false
	for left, progress := 0, time.Now(); ; {
		changed := r.changed.Next()
		pods, err := r.pods.Snapshot()
		if pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !doomed(pod) }); err != nil || len(pods) == 0 {
			return err
		}
		if len(pods) != left {
			left, progress = len(pods), time.Now()
		}
		if !released && slices.ContainsFunc(pods, isQueued) {
			released, err = true, r.releaseFromKueue(ctx)
		}
		overdue := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
			return forced[pod.Name] || !diagnose.NodeIsLost(pod) && time.Since(progress) < graceLeft(pod)+kubeletPatience
		})
		for _, pod := range overdue {
			forced[pod.Name] = true
		}
		if err := errors.Join(err, inParallel(ctx, overdue, r.forceDelete)); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
			if len(pods[0].Finalizers) > 0 {
				r.events.Progressf("waiting for the finalizer %s to release the pod %s", pods[0].Finalizers[0], pods[0].Name)
			}
		case <-ctx.Done():
			return fmt.Errorf("waiting for the pod %s to go (its finalizers: %v): %w", pods[0].Name, pods[0].Finalizers, context.Cause(ctx))
		}
	}
}

func graceLeft(pod *corev1.Pod) time.Duration {
	if pod.DeletionGracePeriodSeconds == nil {
		return 0
	}
	return min(time.Duration(*pod.DeletionGracePeriodSeconds)*time.Second, maxGraceWait)
}

func (r removal) forceDelete(ctx context.Context, pod *corev1.Pod) error {
	if pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodRunning {
		r.events.Warnf("%s did not confirm the end of %s. If that node is only cut off, it will stop the pod when it is back.",
			pod.Spec.NodeName, nodeName(pod))
	}
	if i := slices.Index(pod.Finalizers, "kueue.x-k8s.io/managed"); i >= 0 {
		var patch struct {
			Metadata struct {
				Finalizers []string `json:"finalizers"`
			} `json:"metadata"`
		}
		patch.Metadata.Finalizers = slices.Delete(slices.Clone(pod.Finalizers), i, i+1)
		if err := r.client.Pods().Patch(ctx, pod.Name, patch); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("releasing the pod %s from Kueue: %w", pod.Name, err)
		}
	}
	return r.client.Pods().Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
}

// releaseFromKueue deletes the cluster's Workload, without which Kueue holds on to its pods.
func (r removal) releaseFromKueue(ctx context.Context) error {
	workloads, err := r.client.Workloads(ctx)
	if err == nil {
		err = workloads.Delete(ctx, r.ref.CloudName, metav1.DeleteOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return ignoreDenied(err)
}

// awaitNone waits out finalizers, such as that of a load balancer, which costs money until it is gone.
func awaitNone[T kubeapi.Object](ctx context.Context, resource kubeapi.Resource[T], filter kubeapi.Filter, events event.Sink) error {
	var signal wake.Signal
	cache, err := resource.WatchCache(ctx, filter, &signal)
	for err == nil {
		changed := signal.Next()
		var left []T
		if left, err = cache.Snapshot(); err != nil || len(left) == 0 {
			break
		}
		if left[0].GetDeletionTimestamp() == nil { // its creation was under way
			err = resource.Delete(ctx, left[0].GetName(), metav1.DeleteOptions{})
		} else {
			events.Progressf("waiting for %v to release %s", left[0].GetFinalizers(), left[0].GetName())
		}
		select {
		case <-changed:
		case <-ctx.Done():
			err = fmt.Errorf("waiting for %s to go (its finalizers: %v): %w", left[0].GetName(), left[0].GetFinalizers(), context.Cause(ctx))
		}
	}
	return err
}
