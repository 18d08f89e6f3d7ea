package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// helperTimeout bounds the wait for the first pod of a new helper.
const helperTimeout = 3 * time.Minute

// fuseSite is the helper for one architecture, in one context.
type fuseSite struct {
	manifest.FUSEHelper
	client    *kubeapi.Client
	namespace string
}

// fuseSites has a site for each architecture that the nodes have.
func (p *Provider) fuseSites(ctx context.Context, place provider.Place) ([]fuseSite, error) {
	client, err := p.client(place)
	if err != nil {
		return nil, err
	}
	var sites []fuseSite
	for _, arch := range []string{"amd64", "arm64"} {
		helper := manifest.FUSEHelper{Settings: p.settings.For(place.Region), Arch: arch}
		sites = append(sites, fuseSite{helper, client, helper.Namespace().Name})
	}
	present := map[string]bool{}
	err = client.Nodes().Each(ctx, kubeapi.Filter{}, func(node *corev1.Node) { present[node.Labels[corev1.LabelArchStable]] = true })
	if !present["amd64"] && !present["arm64"] { // they cannot be seen, or are yet to come
		forARM, _ := sites[1].daemonSets().Get(ctx, sites[1].Name())
		present["amd64"], present["arm64"] = forARM == nil, forARM != nil
	}
	return slices.DeleteFunc(sites, func(s fuseSite) bool { return !present[s.Arch] }), ignoreDenied(err)
}

// EnableMounts implements provider.MountEnabler. It replaces any helper that is there.
func (p *Provider) EnableMounts(ctx context.Context, region string, events event.Sink) error {
	places, err := p.chosen(region)
	for _, place := range places {
		err = errors.Join(err, events.Step("Installing the FUSE helper in "+place.Region, func() error {
			if err := manifest.CheckMetadata(p.settings.For(place.Region)); err != nil {
				return err
			}
			sites, err := p.fuseSites(ctx, place)
			for _, site := range sites {
				err = errors.Join(err, site.install(ctx, p.env.Agents))
			}
			return err
		}))
	}
	return err
}

// ensureFUSE makes sure that the pods will be able to mount, before there are any.
func (l *launch) ensureFUSE(ctx context.Context) error {
	if !l.Request.FUSE || manifest.IsPrivileged(l.Settings) {
		return nil
	}
	sites, err := l.provider.fuseSites(ctx, l.Ref.Place)
	for i := 0; err == nil && i < len(sites); i++ {
		site := sites[i]
		var set *appsv1.DaemonSet
		// Everyone may read one that is there.
		if set, err = site.daemonSets().Get(ctx, site.Name()); err == nil && set == nil {
			l.events.Notef("Installing the privileged DaemonSet %s/%s, through which unprivileged pods mount buckets.", site.namespace, site.Name())
			err = site.install(ctx, l.provider.env.Agents)
		} else if err == nil {
			err = site.await(ctx)
		}
	}
	if kubeapi.IsDenied(err) {
		err = errors.New("it has no FUSE helper, and you may not install one; ask its administrator to run `aloft storage enable-mounts`")
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("pods cannot mount buckets in %s: %w. `mode: COPY` needs no mount", l.Ref.Region, err)
	}
	return err
}

func (s fuseSite) daemonSets() kubeapi.Resource[*appsv1.DaemonSet] {
	return s.client.DaemonSets().In(s.namespace)
}

func (s fuseSite) install(ctx context.Context, agents provider.Agents) error {
	namespace, err := s.client.Namespaces().Get(ctx, s.namespace)
	if namespace == nil && err == nil {
		err = createOnce(ctx, s.client.Namespaces(), s.Namespace())
	}
	if err != nil {
		return err
	}
	agent, err := agents.Linux(ctx, s.Arch)
	if err != nil {
		return err
	}
	parts, maps := s.Parts(agent), s.client.ConfigMaps().In(s.namespace)
	role, binding := s.Notice()
	err = callAll(
		func() error {
			return inParallel(ctx, parts, func(ctx context.Context, part *corev1.ConfigMap) error { return createOnce(ctx, maps, part) })
		},
		func() error {
			return cmp.Or(createOnce(ctx, s.client.Roles().In(s.namespace), role), createOnce(ctx, s.client.RoleBindings().In(s.namespace), binding))
		},
	)
	if err != nil {
		return err
	}
	set := s.DaemonSet(parts)
	if _, err = s.daemonSets().Create(ctx, set); apierrors.IsAlreadyExists(err) {
		err = s.daemonSets().Patch(ctx, set.Name, set)
	}
	if err == nil {
		err = s.await(ctx)
	}
	if err != nil {
		return err
	}
	older := kubeapi.Filter{Labels: manifest.LabelFUSE + "=" + s.Arch}
	var fields []string
	for _, part := range parts {
		fields = append(fields, "metadata.name!="+part.Name)
	}
	older.Fields = strings.Join(fields, ",")
	return maps.DeleteAll(ctx, older, metav1.DeleteOptions{})
}

func createOnce[T kubeapi.Object](ctx context.Context, resource kubeapi.Resource[T], object T) error {
	if _, err := resource.Create(ctx, object); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

// await returns once the helper runs somewhere, or has nowhere to run yet. It polls, as most users may not watch it.
func (s fuseSite) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, helperTimeout,
		fmt.Errorf("the DaemonSet %s/%s has no ready pod after %s", s.namespace, s.Name(), helperTimeout))
	defer cancel()
	for {
		set, err := s.daemonSets().Get(ctx, s.Name())
		if set == nil {
			return cmp.Or(err, fmt.Errorf("the DaemonSet %s/%s was deleted", s.namespace, s.Name()))
		}
		if status := set.Status; status.ObservedGeneration == set.Generation && (status.NumberReady > 0 || status.DesiredNumberScheduled == 0) {
			return nil
		}
		if err := cmp.Or(s.whyStuck(ctx, set), wake.After(ctx, 500*time.Millisecond)); err != nil {
			return err
		}
	}
}

// whyStuck finds a policy that refuses the helper's pods, or pods that cannot run. It finds nothing without the right to look.
func (s fuseSite) whyStuck(ctx context.Context, set *appsv1.DaemonSet) error {
	pods, err := s.client.Pods().In(s.namespace).List(ctx, kubeapi.Filter{Labels: manifest.LabelFUSE + "=" + s.Arch})
	if err == nil && len(pods) == 0 {
		refusals, _ := s.client.Events().In(s.namespace).List(ctx, kubeapi.Filter{
			Fields: "reason=FailedCreate,involvedObject.uid=" + string(set.UID),
		})
		if len(refusals) > 0 {
			return fmt.Errorf("the cluster refuses the pods of its FUSE helper (%.300s)", refusals[0].Message)
		}
	}
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || pod.Spec.Containers[0].Image != set.Spec.Template.Spec.Containers[0].Image {
			continue
		}
		for _, status := range pod.Status.ContainerStatuses {
			if waiting := status.State.Waiting; waiting != nil && waiting.Reason == "ImagePullBackOff" {
				return fmt.Errorf(
					"its FUSE helper cannot pull %s; set kubernetes.fuse_image to an image with sh and gzip, and run `aloft storage enable-mounts`",
					status.Image)
			} else if last := status.LastTerminationState.Terminated; last != nil && !status.Ready {
				return fmt.Errorf("its FUSE helper fails (%.300s)", strings.TrimSpace(last.Message))
			}
		}
	}
	return nil
}
