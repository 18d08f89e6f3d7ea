package manifest

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
)

const (
	// LabelProbe marks the pods that find out what a node's GPUs are.
	LabelProbe = "aloft.run/gpu-probe"
	// ProbeDeadline ends a probe that nobody waits for any more.
	ProbeDeadline = 20 * time.Minute
)

// probe leaves its answer in the pod's status, so that it needs no right, and nobody needs one to read logs.
const probe = `set -e
export PATH="$PATH:/usr/local/nvidia/bin" LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64"
if command -v nvidia-smi >/dev/null; then names=$(nvidia-smi --query-gpu=name --format=csv,noheader)
else names=$(cat /sys/class/drm/card*/device/product_name 2>/dev/null) || { echo "the pod sees neither nvidia-smi nor an AMD GPU"; exit 1; }
fi
echo "$names" >/dev/termination-log
`

// Probe is a pod that reports the product names of a node's GPUs. Unless it
// takes one of them, it can run on a node that is full.
func (c *Cluster) Probe(node string, takeOne bool) (*corev1.Pod, error) {
	base := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "aloft-gpu-probe-", Labels: map[string]string{LabelProbe: "true"}},
		Spec: corev1.PodSpec{
			NodeName: node, RestartPolicy: corev1.RestartPolicyNever, ActiveDeadlineSeconds: new(int64(ProbeDeadline.Seconds())),
			AutomountServiceAccountToken: new(false), Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name: Container, Image: qualified(cmp.Or(c.Settings.DefaultImage, bareImage)),
				Command: script(probe), TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				Resources: smallResources(),
			}},
		},
	}
	if takeOne {
		request(&base, c.Placement.Resource, 1)
	} else {
		setEnv(&base, map[string]string{"NVIDIA_VISIBLE_DEVICES": "all"})
	}
	setEnv(&base, map[string]string{"NVIDIA_DRIVER_CAPABILITIES": "utility"})
	if class := c.Placement.RuntimeClass; class != "" && fleet.IsNVIDIA(c.Placement.Resource) {
		base.Spec.RuntimeClassName = &class
	}
	pod, err := c.configure(base)
	pod.Spec.Affinity, pod.Spec.NodeSelector = nil, nil // its node is already chosen
	optOutOfMesh(&pod)
	return &pod, err
}

// smallResources are those of a helper pod. A quota wants them stated.
func smallResources() corev1.ResourceRequirements {
	small := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("128Mi")}
	return corev1.ResourceRequirements{Requests: small, Limits: small.DeepCopy()}
}
