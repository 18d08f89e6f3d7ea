package manifest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
)

const (
	// LabelFUSE marks the objects of the helper, and holds their architecture.
	LabelFUSE = "aloft.run/fuse"

	fuseName = "aloft-fuse"
	// partSize is the most that a ConfigMap holds, with room for its metadata.
	partSize = 1_000_000
)

// FUSEHelper is the DaemonSet that mounts buckets for unprivileged pods, on nodes of one architecture.
// It runs aloft's agent, which it reads from ConfigMaps, so that it needs no image of its own.
type FUSEHelper struct {
	Settings kubesettings.Context
	Arch     string
}

// Name is the DaemonSet's.
func (h FUSEHelper) Name() string { return fuseName + "-" + h.Arch }

// Namespace is where the helper runs.
func (h FUSEHelper) Namespace() *corev1.Namespace {
	meta := h.meta(cmp.Or(h.Settings.FUSENamespace, "aloft-system"))
	delete(meta.Labels, LabelFUSE)
	meta.Labels["pod-security.kubernetes.io/enforce"] = "privileged"
	return &corev1.Namespace{ObjectMeta: meta}
}

func (h FUSEHelper) selector() map[string]string { return map[string]string{LabelFUSE: h.Arch} }

func (h FUSEHelper) meta(name string) metav1.ObjectMeta {
	custom, _ := customMetadata(h.Settings) // Check has refused any that is not valid
	return metav1.ObjectMeta{Name: name, Labels: with(custom.Labels, h.selector()), Annotations: custom.Annotations}
}

// Parts splits the gzipped agent into ConfigMaps.
func (h FUSEHelper) Parts(agent []byte) (parts []*corev1.ConfigMap) {
	prefix := fmt.Sprintf("%s-%.4x-", h.Name(), sha256.Sum256(agent))
	for chunk := range slices.Chunk(agent, partSize) {
		name := fmt.Sprintf("%s%02d", prefix, len(parts))
		parts = append(parts, &corev1.ConfigMap{ObjectMeta: h.meta(name), Immutable: new(true), BinaryData: map[string][]byte{name: chunk}})
	}
	return parts
}

// DaemonSet runs the agent that the parts hold.
func (h FUSEHelper) DaemonSet(parts []*corev1.ConfigMap) *appsv1.DaemonSet {
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		HostPID: true, AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(1)),
		NodeSelector: map[string]string{corev1.LabelOSStable: "linux", corev1.LabelArchStable: h.Arch},
		Tolerations:  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers: []corev1.Container{{
			Name: "helper", Image: qualified(cmp.Or(h.Settings.FUSEImage, helperImage)),
			Command: script(`cd /work && cat /parts/aloft-* | gzip -dc >aloft-agent && ` +
				`chmod 700 aloft-agent && exec ./aloft-agent fuse-helper .`),
			SecurityContext: &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))},
			Resources: corev1.ResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1m"), corev1.ResourceMemory: resource.MustParse("16Mi")},
			},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
	}}
	projected := &corev1.ProjectedVolumeSource{}
	for _, part := range parts {
		projected.Sources = append(projected.Sources, corev1.VolumeProjection{
			ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: part.Name}},
		})
	}
	mount(pod, "parts", "/parts", corev1.VolumeSource{Projected: projected})
	mount(pod, "work", "/work", emptyDir())
	return &appsv1.DaemonSet{ObjectMeta: h.meta(h.Name()), Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: h.selector()}, Template: corev1.PodTemplateSpec{ObjectMeta: h.meta(""), Spec: pod.Spec},
	}}
}

// Notice lets everyone see that the helper is there, so that a launch can tell at once when it is not.
func (h FUSEHelper) Notice() (*rbacv1.Role, *rbacv1.RoleBinding) {
	role := &rbacv1.Role{ObjectMeta: h.meta(h.Name()), Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{appsv1.GroupName}, Resources: []string{"daemonsets"}, ResourceNames: []string{h.Name()}, Verbs: []string{"get"}},
	}}
	return role, &rbacv1.RoleBinding{
		ObjectMeta: h.meta(h.Name()), RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role.Name},
		Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: "system:authenticated"}},
	}
}

// IsPrivileged reports whether pod_config lets jobs mount by themselves.
func IsPrivileged(settings kubesettings.Context) bool {
	pod, _ := PodConfig(settings) // Check has refused any that is not valid
	security := mainContainer(&pod).SecurityContext
	return security != nil && security.Privileged != nil && *security.Privileged
}
