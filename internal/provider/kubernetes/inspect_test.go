package kubernetes

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

func TestTheNodeOfAPod(t *testing.T) {
	type annotations = map[string]string
	running, dead := diagnose.Verdict{Stage: diagnose.Running}, diagnose.Verdict{Stage: diagnose.Dead, Reason: "evicted"}
	for want, c := range map[string]struct {
		annotations annotations
		verdict     diagnose.Verdict
	}{
		"1 c-worker1 uid [] dead=false ":       {nil, running},
		"1 c-worker1 uid [] dead=true evicted": {nil, dead},
		"1 c-worker1 uid [0 1] dead=false ": {annotations{manifest.AnnotationAccelerator: "L4:2"},
			running},
		"1 c-worker1 uid [3 5] dead=false ": {annotations{manifest.AnnotationAccelerator: "L4:2",
			manifest.AnnotationDevices: "3,5"}, running},
		"1 c-worker1 uid [] dead=false it has no node yet: waiting for the scheduler": {nil, diagnose.Verdict{Stage: diagnose.Unscheduled}},
		// A Deployment replaces the pod of a durable node, which stays the same node.
		"1 " + durablePrefix + "c first [] dead=false evicted": {annotations{manifest.AnnotationDurable: "first"}, dead},
	} {
		pod := newPod()
		pod.Annotations, pod.Labels[manifest.LabelCluster] = c.annotations, "c"
		n := nodeOf(pod, c.verdict)
		if got := fmt.Sprintf("%d %s %s %v dead=%v %s", n.Index, n.ID, n.Instance, n.Devices, n.Dead, n.Problem); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAPodThatHasJustEndedIsStillListed(t *testing.T) {
	for ago, want := range map[time.Duration]bool{0: true, time.Hour: false} {
		pod, ended := newPod(), &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(time.Now().Add(-ago))}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: ended}}}
		if got := hasJustEnded(pod); got != want {
			t.Errorf("ended %v ago: got %v", ago, got)
		}
	}
}
