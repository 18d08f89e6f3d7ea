package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/task"
)

// claimsAndPods is the claims of one namespace, and the pods that may be using them.
type claimsAndPods struct {
	claims []*corev1.PersistentVolumeClaim
	pods   []*corev1.Pod
	err    error
}

func listClaimsAndPods(ctx context.Context, client *kubeapi.Client) (h claimsAndPods) {
	h.err = callAll(
		func() (err error) { h.claims, err = client.Claims().List(ctx, kubeapi.Filter{}); return err },
		func() error {
			return client.Pods().Each(ctx, kubeapi.Filter{}, func(pod *corev1.Pod) {
				if !hasEnded(pod) && pod.DeletionTimestamp == nil {
					h.pods = append(h.pods, pod)
				}
			})
		},
	)
	return h
}

func (h claimsAndPods) state(v provider.Volume) provider.VolumeState {
	state := provider.VolumeState{Err: h.err}
	for _, pod := range h.pods {
		if slices.ContainsFunc(pod.Spec.Volumes, func(own corev1.Volume) bool { return isSource(own, v) }) {
			state.Users = append(state.Users, cmp.Or(pod.Annotations[manifest.SkyPilotCluster], "pod/"+pod.Name))
		}
	}
	state.Users = slices.Compact(slices.Sorted(slices.Values(state.Users)))
	if h.err != nil || v.Type != task.VolumeClaim {
		return state
	}
	// A claim that is pending may only be waiting for its first pod, and a launch explains one that is stuck.
	switch i := slices.IndexFunc(h.claims, func(claim *corev1.PersistentVolumeClaim) bool { return claim.Name == v.CloudName }); {
	case i < 0:
		state.Problem = fmt.Sprintf("the namespace %s has no claim %s", v.Place.Scope, v.CloudName)
	case h.claims[i].DeletionTimestamp != nil:
		state.Problem = "its claim is being deleted"
	case h.claims[i].Status.Phase == corev1.ClaimLost:
		state.Problem = "its claim has lost its PersistentVolume"
	}
	return state
}

func isSource(own corev1.Volume, v provider.Volume) bool {
	if v.Type == task.VolumeHostPath {
		return own.HostPath != nil && own.HostPath.Path == v.HostPath
	}
	return own.PersistentVolumeClaim != nil && own.PersistentVolumeClaim.ClaimName == v.CloudName
}

// InspectVolumes implements provider.VolumeManager. It lists each namespace once.
func (p *Provider) InspectVolumes(ctx context.Context, volumes []provider.Volume) []provider.VolumeState {
	var places []provider.Place
	for _, v := range volumes {
		if !slices.Contains(places, v.Place) {
			places = append(places, v.Place)
		}
	}
	found := parallel.Map(places, func(place provider.Place) claimsAndPods {
		client, err := p.volumeClient(place)
		if err != nil {
			return claimsAndPods{err: err}
		}
		return listClaimsAndPods(ctx, client)
	})
	states := make([]provider.VolumeState, len(volumes))
	for i, v := range volumes {
		states[i] = found[slices.Index(places, v.Place)].state(v)
	}
	return states
}

// checkReach refuses a namespace whose pods cannot have the request's volumes.
func checkReach(place provider.Place, req provider.Request) error {
	for _, a := range req.Volumes {
		namespace := cmp.Or(a.Volume.Place.Scope, a.Volume.Namespace, place.Scope)
		if a.Volume.Type == task.VolumeClaim && namespace != place.Scope {
			return fmt.Errorf("the volume at %s is in the namespace %s, which pods in %s cannot reach; pass --config kubernetes.namespace=%[2]s",
				a.Path, namespace, place.Scope)
		}
	}
	return nil
}

// checkVolumes finds, before anything is created, what would leave pods pending.
func (l *launch) checkVolumes(ctx context.Context) error {
	var h *claimsAndPods
	for _, a := range l.Request.Volumes {
		if a.IsEphemeral() {
			if err := checkStorageClass(ctx, l.client, a.Volume.StorageClass); err != nil {
				return fmt.Errorf("the volume at %s: %w", a.Path, err)
			}
			continue
		}
		if a.Volume.Type != task.VolumeClaim {
			continue
		}
		if h == nil {
			h = new(listClaimsAndPods(ctx, l.client))
			h.pods = slices.DeleteFunc(h.pods, func(pod *corev1.Pod) bool { return pod.Labels[manifest.LabelCluster] == l.Ref.CloudName })
		}
		switch state := h.state(a.Volume); {
		case state.Err != nil:
			return state.Err
		case state.Problem != "":
			return provider.Errorf(provider.TheRequest, "the volume %s is not ready: %s", a.Volume.Name, state.Problem)
		case a.Volume.AccessMode.IsExclusive() && len(state.Users) > 0:
			return fmt.Errorf("the volume %s is %s and in use by %s; remove that first, or use a ReadWriteMany volume",
				a.Volume.Name, a.Volume.AccessMode, strings.Join(state.Users, ", "))
		}
	}
	return nil
}

// ensureClaims makes the claims that live and die with the cluster.
func (l *launch) ensureClaims(ctx context.Context) error {
	return inParallel(ctx, l.Request.Volumes, func(ctx context.Context, a provider.Attachment) error {
		if !a.IsEphemeral() {
			return nil
		}
		return l.ensureClaim(ctx, l.EphemeralClaim(a))
	})
}

func (l *launch) ensureClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	_, err := l.client.Claims().Create(ctx, claim)
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	old, err := l.client.Claims().Get(ctx, claim.Name)
	if err == nil && (old == nil || !isOwnedBy(old, l.AnchorUID)) {
		return fmt.Errorf("the claim %s of an earlier cluster is still there; wait for it to go, or choose another name", claim.Name)
	}
	return err
}
