package kubernetes_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestDefaultLimitsBelowTheRequest(t *testing.T) {
	w := newWorld(t)
	w.apply(`{apiVersion: v1, kind: LimitRange, metadata: {name: small},
  spec: {limits: [{type: Container, default: {cpu: 500m, memory: 8Gi}}]}}`)
	w.Write("note", "")
	w.has(w.Must(w.launch("c", "", w.Write("task.yaml", "{file_mounts: {/etc/note: note}, run: echo ran}"))...), `\) ran$`)
	w.has(w.get("pod/"+head("c"), "{.spec.containers[0].resources.limits}"), `"cpu":"2","memory":"8Gi"`)
}

func TestAClusterThatRefusesTheGroupOfVolumes(t *testing.T) {
	w := newWorld(t)
	// This policy answers as OpenShift's restricted-v2 does.
	w.applyGlobal(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  validations:
    - expression: "!has(object.spec.securityContext.fsGroup)"
      reason: Forbidden
      message: "provider restricted-v2: .spec.securityContext.fsGroup: Invalid value: []int64{1000}: 1000 is not an allowed group"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, w.Namespace))
	trial := w.Write("trial.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: trial},
  spec: {securityContext: {fsGroup: 1}, containers: [{name: c, image: x}]}}`)
	testenv.Eventually(t, patience, func() error {
		return match("not an allowed group", testenv.Capture(t, w.Program("kubectl", "create", "--dry-run=server", "-f", trial)).Output())
	})
	task := w.Write("task.yaml", "{volumes: {/v: {size: 1Gi}}, run: touch /v/file && echo wrote}")
	w.has(w.Must(w.launch("c", "", task)...), `\) wrote$`)
	w.has(w.fails(w.launch("d", "pod_config: {spec: {securityContext: {fsGroup: 7}}}", task)...), "not an allowed group")
}

func TestTheLabelsAndSidecarsOfAPod(t *testing.T) {
	w := newWorld(t)
	w.has(w.Must(w.launch("c", "", "--num-nodes", "2", "--memory", "1.5", "echo limit $SKYPILOT_POD_MEMORY_GB_LIMIT")...), `limit 1.5$`)
	selector := "skypilot-cluster=c-0123abcd,skypilot-head-node=1,!ray-cluster-name,sidecar.istio.io/inject=false"
	w.has(w.Kubectl("get", "pods", "-l", selector, "-o", "name"), `\Apod/`+head("c")+`\n\z`)
}

func TestAPrivilegedPodUsesItsOwnGPUs(t *testing.T) {
	w := newWorld(t)
	w.needLab()
	// The variable is the device plugin's, and the driver sees all of the node's GPUs.
	driver := w.withDriver("all", `for n in 0 1 2 3; do
		if [ "$1" = -L ]; then echo "GPU $n: NVIDIA H100 (UUID: GPU-id-$n)"; else echo "$n, NVIDIA H100"; fi; done`)
	settings := func(assigned string) string {
		own := `securityContext: {privileged: true}, env: [{name: NVIDIA_VISIBLE_DEVICES, value: "` + assigned + `"}], `
		return strings.Replace(driver, "volumeMounts:", own+"volumeMounts:", 1)
	}
	w.has(w.Must(w.launch("c", settings("GPU-id-3"), "--gpus", "H100:1", "echo uses $CUDA_VISIBLE_DEVICES")...), `uses 3$`)
	w.Must("status", "-r", "c")
	w.has(w.Must("exec", "c", "--gpus", "H100:1", "echo uses $CUDA_VISIBLE_DEVICES"), `uses 3$`)
	w.Must("down", "-y", "c")
	w.has(w.Run(w.launch("d", settings("void"), "--gpus", "H100:1", "true")...).Output(), "privileged and sees 4 GPUs")
}

func TestAutopilotPodsAskForStorage(t *testing.T) {
	t.Parallel()
	w := enter(t, testenv.Kubernetes(t), (*testenv.Cluster).NewLimitedUser)
	const storage = "{.spec.containers[0].resources.requests.ephemeral-storage}"
	w.Must(w.launch("standard", "autoscaler: gke", "true")...)
	w.has(w.get("pod/"+head("standard"), storage), `\A\z`)
	// Autopilot's own webhook adds this annotation.
	w.Must(w.launch("auto", "autoscaler: gke, custom_metadata: {annotations: {autopilot.gke.io/resource-adjustment: '{}'}}", "true")...)
	w.has(w.get("pod/"+head("auto"), storage), `\A10Gi\z`)
}

func TestAnImageThatCannotUseTheFastNetworkIsNamed(t *testing.T) {
	w := newWorld(t)
	launch := func(name, settings string) string {
		return w.Run(w.launch(name, "autoscaler: nebius, "+settings, "--network-tier", "best", "echo ran")...).Output()
	}
	w.has(launch("c", ""), "have no libibverbs.so, so NCCL will use plain TCP", `\) ran$`)
	w.Kubectl("create", "configmap", "rdma", "--from-literal=libibverbs.so.1=")
	const withLibrary = "pod_config: {spec: {volumes: [{name: r, configMap: {name: rdma}}], " +
		"containers: [{volumeMounts: [{name: r, mountPath: /usr/lib64}]}]}}"
	w.has(launch("d", withLibrary), "!plain TCP", `\) ran$`)
}
