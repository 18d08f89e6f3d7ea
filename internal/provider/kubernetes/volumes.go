package kubernetes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/task"
)

// PlanVolume implements provider.VolumeManager.
func (p *Provider) PlanVolume(ctx context.Context, spec task.VolumeSpec) (provider.Volume, error) {
	places, err := p.chosen(spec.Region)
	if err != nil {
		return provider.Volume{}, err
	}
	v := provider.Volume{VolumeSpec: spec, Place: places[0], CloudName: spec.Name}
	v.Place.Scope = cmp.Or(spec.Namespace, v.Place.Scope)
	client, err := p.client(v.Place)
	if err != nil {
		return v, err
	}
	if spec.UseExisting {
		return adopt(ctx, client, v)
	}
	v.Mark = strings.ToLower(rand.Text())
	if spec.Type == task.VolumeHostPath {
		return v, nil
	}
	if taken, err := client.Claims().Get(ctx, v.CloudName); err != nil {
		return v, err
	} else if taken != nil {
		return v, claimTaken(v)
	}
	return v, checkStorageClass(ctx, client, spec.StorageClass)
}

func claimTaken(v provider.Volume) error {
	return fmt.Errorf("the namespace %s already has a claim %s; pass --use-existing to use it, or choose another name",
		v.Place.Scope, v.CloudName)
}

// adopt completes a volume from the claim of its name, or else from the one that is labelled with it.
func adopt(ctx context.Context, client *kubeapi.Client, v provider.Volume) (provider.Volume, error) {
	claim, err := client.Claims().Get(ctx, v.Name)
	if claim == nil && err == nil {
		var labelled []*corev1.PersistentVolumeClaim
		if labelled, err = client.Claims().List(ctx, kubeapi.Filter{Labels: manifest.SkyPilotVolume + "=" + v.Name}); len(labelled) > 1 {
			return v, fmt.Errorf("both %s and %s are labelled %s=%s; name the volume after the claim that you mean",
				labelled[0].Name, labelled[1].Name, manifest.SkyPilotVolume, v.Name)
		} else if len(labelled) == 1 {
			claim = labelled[0]
		}
	}
	if claim == nil {
		return v, cmp.Or(err, fmt.Errorf("the namespace %s has no claim named %s or labelled %s=%[2]s; check the name and config.namespace",
			v.Place.Scope, v.Name, manifest.SkyPilotVolume))
	}
	size := claim.Spec.Resources.Requests.Storage()
	v.CloudName, v.SizeGB, v.StorageClass = claim.Name, int(size.Value()>>30), *cmp.Or(claim.Spec.StorageClassName, new(""))
	asked := cmp.Or(v.AccessMode, task.ReadWriteOnce)
	for _, mode := range []task.AccessMode{task.ReadWriteMany, asked, task.ReadWriteOnce, task.ReadWriteOncePod, task.ReadOnlyMany} {
		if slices.Contains(claim.Spec.AccessModes, corev1.PersistentVolumeAccessMode(mode)) {
			v.AccessMode = mode
			break
		}
	}
	return v, nil
}

// checkStorageClass refuses a claim that would stay pending for ever. Without the right to look, it passes.
func checkStorageClass(ctx context.Context, client *kubeapi.Client, name string) error {
	classes, err := client.StorageClasses().List(ctx, kubeapi.Filter{})
	if err != nil {
		return ignoreDenied(err)
	}
	if slices.ContainsFunc(classes, func(class *storagev1.StorageClass) bool {
		return class.Name == name || name == "" && class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true"
	}) {
		return nil
	}
	missing := "default StorageClass"
	if name != "" {
		missing = "StorageClass " + name
	}
	if len(classes) == 0 {
		return fmt.Errorf("%s has no %s, nor any other; ask its administrator for one", client.Context, missing)
	}
	names := make([]string, len(classes))
	for i, class := range classes {
		names[i] = class.Name
	}
	return fmt.Errorf("%s has no %s; set config.storage_class_name to one of %s", client.Context, missing, strings.Join(names, ", "))
}

// volumeClient fails if the volume's context has come to mean another cluster.
func (p *Provider) volumeClient(place provider.Place) (*kubeapi.Client, error) {
	if contexts, err := p.contexts(); err == nil && contexts.Has(place.Region) && contexts.Identity(place.Region) != place.Identity {
		return nil, fmt.Errorf("the context %s now leads to another Kubernetes cluster than the volume's; point KUBECONFIG at that one, "+
			"or forget the volume with `aloft volumes delete --purge`", place.Region)
	}
	return p.client(place)
}

// CreateVolume implements provider.VolumeManager.
func (p *Provider) CreateVolume(ctx context.Context, v provider.Volume) error {
	client, err := p.volumeClient(v.Place)
	if err != nil || v.Type == task.VolumeHostPath || v.UseExisting {
		return err
	}
	if _, err = client.Claims().Create(ctx, manifest.Claim(v)); !apierrors.IsAlreadyExists(err) {
		return err
	}
	claim, err := client.Claims().Get(ctx, v.CloudName)
	if err == nil && (claim == nil || claim.Labels[manifest.LabelVolume] != v.Mark) {
		return claimTaken(v)
	}
	return err
}

// DeleteVolume implements provider.VolumeManager.
func (p *Provider) DeleteVolume(ctx context.Context, v provider.Volume, events event.Sink) error {
	ctx, cancel := context.WithTimeoutCause(ctx, removalTimeout, fmt.Errorf("that took over %s", removalTimeout))
	defer cancel()
	client, err := p.volumeClient(v.Place)
	switch {
	case err != nil, v.Mark == "":
		return err
	case v.Type == task.VolumeClaim:
		return awaitNone(ctx, client.Claims(), kubeapi.Filter{Labels: manifest.LabelVolume + "=" + v.Mark}, events)
	case v.Cleanup:
		return p.emptyHostPath(ctx, client, v, events)
	}
	return nil
}

// emptyHostPath empties a host path on every node.
func (p *Provider) emptyHostPath(ctx context.Context, client *kubeapi.Client, v provider.Volume, events event.Sink) (err error) {
	nodes, err := client.Nodes().List(ctx, kubeapi.Filter{Labels: corev1.LabelOSStable + "=linux"})
	if err != nil {
		return err
	}
	sweepers := kubeapi.Filter{Labels: manifest.LabelVolume + "=" + v.Mark}
	defer func() {
		err = errors.Join(err, client.Pods().DeleteAll(context.WithoutCancel(ctx), sweepers, metav1.DeleteOptions{}))
	}()
	events.Progressf("emptying %s on %d node(s)", v.HostPath, len(nodes))
	return inParallel(ctx, nodes, func(ctx context.Context, node *corev1.Node) error {
		pod := manifest.CleanupPod(v, node.Name, p.settings.For(v.Place.Region))
		_, err := client.Pods().Create(ctx, pod)
		if err == nil || apierrors.IsAlreadyExists(err) {
			pod, err = client.Pods().Await(ctx, pod.Name, hasEnded)
		}
		if err == nil && pod.Status.Phase == corev1.PodFailed {
			err = errors.New(lastWords(pod))
		}
		if err != nil {
			return fmt.Errorf("emptying %s on %s: %w", v.HostPath, node.Name, err)
		}
		return nil
	})
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func lastWords(pod *corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if ended := status.State.Terminated; ended != nil {
			return cmp.Or(strings.TrimSpace(ended.Message), ended.Reason)
		}
	}
	return pod.Status.Message
}
