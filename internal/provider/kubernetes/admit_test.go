package kubernetes

import (
	"encoding/json"
	"errors"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

func newPod() *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		SecurityContext: &corev1.PodSecurityContext{FSGroup: new(int64(1000))},
		Containers: []corev1.Container{{
			Name: manifest.Container, Image: "trainer:latest", ImagePullPolicy: corev1.PullAlways,
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}},
		}},
	}}
	pod.Name, pod.UID, pod.Labels = "c-worker1", "uid", map[string]string{manifest.LabelIndex: "1"}
	pod.Annotations = map[string]string{manifest.AnnotationSafeToEvict: "false", appArmorKey: "unconfined"}
	return pod
}

const appArmorKey = corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix + manifest.Container

func TestARefusedPodIsAdaptedOnce(t *testing.T) {
	invalid := apierrors.NewInvalid(schema.GroupKind{Kind: "Pod"}, "c", field.ErrorList{
		field.Forbidden(field.NewPath("metadata"), "may not add AppArmor annotations"),
	})
	for refusal, isMended := range map[error]func(*corev1.Pod) bool{
		errors.New(`violates PodSecurity "restricted:latest"`): func(pod *corev1.Pod) bool {
			return pod.Spec.SecurityContext.RunAsNonRoot != nil
		},
		invalid: func(pod *corev1.Pod) bool { return pod.Annotations[appArmorKey] == "" },
		errors.New("fsGroup: 1000 is not an allowed group"): func(pod *corev1.Pod) bool { return pod.Spec.SecurityContext.FSGroup == nil },
		errors.New("Extended duration pods cannot be Spot Pods"): func(pod *corev1.Pod) bool {
			return pod.Annotations[manifest.AnnotationSafeToEvict] == ""
		},
		errors.New("must be less than or equal to cpu limit of 500m"): func(pod *corev1.Pod) bool {
			return pod.Spec.Containers[0].Resources.Limits.Cpu().String() == "2"
		},
	} {
		l, pod := &launch{}, newPod()
		if isMended(pod) || l.adapt(pod, refusal) == "" || !isMended(pod) {
			t.Errorf("%v: the pod was not adapted: %+v", refusal, pod)
		}
		// A second note would have the launch send the same pod for ever.
		if note := l.adapt(pod, refusal); note != "" {
			t.Errorf("%v: adapted again: %s", refusal, note)
		}
	}
}

func TestSomeRefusalsLeaveThePodAlone(t *testing.T) {
	l := &launch{}
	l.Settings.PodConfig = []json.RawMessage{[]byte(`{"spec": {"securityContext": {"fsGroup": 7}}}`)}
	for _, refusal := range []string{
		"fsGroup: 7 is not an allowed group", // the user chose it
		`violates PodSecurity "baseline:latest": forbidden AppArmor profile`,
		"must be less than or equal to memory limit", // the pod asks for none
		"exceeded quota: team",
	} {
		pod := newPod()
		if note := l.adapt(pod, errors.New(refusal)); note != "" || !reflect.DeepEqual(pod, newPod()) {
			t.Errorf("%s: got %q and %+v", refusal, note, pod)
		}
	}
}
