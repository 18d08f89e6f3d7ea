package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

var errNoToken = errors.New("its pods get no token for their account; remove automountServiceAccountToken from kubernetes.pod_config")

// PrepareAutodown implements provider.AutodownPreparer.
func (p *Provider) PrepareAutodown(ctx context.Context, ref provider.Ref, idleMinutes int) error {
	client, err := p.client(ref.Place)
	if err != nil {
		return err
	}
	var anchor *corev1.ConfigMap
	var pods []*corev1.Pod
	err = callAll(
		func() (err error) { anchor, err = client.ConfigMaps().Get(ctx, ref.CloudName); return err },
		func() (err error) {
			pods, err = client.Pods().List(ctx, kubeapi.Filter{Labels: manifest.Selector(ref)})
			return err
		},
	)
	i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return manifest.Index(pod) == 0 })
	if err != nil {
		return err
	} else if !isAnchor(anchor, ref) || i < 0 {
		return errors.New("its head or its anchor is gone")
	}
	head := pods[i]

	if idleMinutes < 0 {
		err = callAll(
			func() error { return deleteOwn(ctx, client.RoleBindings(), ref, ref.CloudName) },
			func() error { return deleteOwn(ctx, client.Roles(), ref, ref.CloudName) },
		)
	} else if err = canAutodown(head); err == nil {
		cluster := manifest.Cluster{Spec: provider.Spec{Ref: ref}, Settings: p.settings.For(ref.Region), AnchorUID: anchor.UID}
		err = grantAutodown(ctx, client, &cluster, head.Spec.ServiceAccountName)
	}
	if err != nil {
		return err
	}
	// These only tell others what is set, so they need not succeed.
	_ = callAll(
		func() error { return applyOwn(ctx, client.Events(), manifest.AutodownNote(ref, head, idleMinutes)) },
		func() error {
			return inParallel(ctx, pods, func(ctx context.Context, pod *corev1.Pod) error {
				return client.Pods().Patch(ctx, pod.Name, autodownAnnotations(idleMinutes))
			})
		},
	)
	return nil
}

func canAutodown(head *corev1.Pod) error {
	hasToken := slices.ContainsFunc(head.Spec.Containers, func(c corev1.Container) bool {
		return c.Name == manifest.Container && slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
			return m.MountPath == kubeapi.AccountDir
		})
	})
	switch {
	case hasToken:
		return nil
	case head.Spec.ServiceAccountName == "default":
		return fmt.Errorf("its pods have no account of their own, for which you need the right to create serviceaccounts in namespace %s",
			head.Namespace)
	}
	return errNoToken
}

func grantAutodown(ctx context.Context, client *kubeapi.Client, cluster *manifest.Cluster, account string) error {
	role, binding := cluster.AutodownRights(account)
	if err := grant(ctx, client, role, binding); err != nil {
		return fmt.Errorf("letting the pods delete their own cluster, for autodown: %w", err)
	}
	return nil
}

// grant makes one after the other: only a role that exists can be bound by someone who is no administrator.
func grant(ctx context.Context, client *kubeapi.Client, role *rbacv1.Role, binding *rbacv1.RoleBinding) error {
	if err := applyOwn(ctx, client.Roles(), role); err != nil {
		return err
	}
	return applyOwn(ctx, client.RoleBindings(), binding)
}

// metadataPatch sets labels and annotations, and removes those that are nil.
type metadataPatch struct {
	Metadata struct {
		Labels      map[string]*string `json:"labels,omitempty"`
		Annotations map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
}

func autodownAnnotations(idleMinutes int) (patch metadataPatch) {
	var on, minutes *string
	if idleMinutes >= 0 {
		on, minutes = new("true"), new(strconv.Itoa(idleMinutes))
	}
	patch.Metadata.Annotations = map[string]*string{"skypilot.co/autodown": on, "skypilot.co/idle_minutes_to_autostop": minutes}
	return patch
}
