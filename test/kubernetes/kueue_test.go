package kubernetes_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func (w *world) hasKueue() bool {
	return strings.Contains(w.Kubectl("get", "mutatingwebhookconfigurations", "-o", "name"), "kueue")
}

// TestKueue uses the real Kueue if the cluster has it (`kubelab kueue`), and otherwise plays its part.
func TestKueue(t *testing.T) {
	w := newWorld(t)
	if w.hasKueue() {
		testRealKueue(w)
	} else {
		testPlayedKueue(w)
	}
}

func testRealKueue(w *world) {
	w.applyGlobal(fmt.Sprintf(`
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: %[1]s}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: WorkloadPriorityClass, metadata: {name: %[1]s}, value: 100}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: %[1]s}
spec:
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors: [{name: %[1]s, resources: [{name: cpu, nominalQuota: 4}, {name: memory, nominalQuota: 64Gi}]}]
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: team}, spec: {clusterQueue: %[1]s}}`, w.Namespace))
	const queue = "kueue: {local_queue_name: team}"
	w.Must(w.launch("first", queue, "--num-nodes", "2", "true")...)

	second := w.start(w.launch("second", queue, "--num-nodes", "2", "echo admitted")...)
	second.says(`2 of 2 pods pending: waiting in the queue team \([^\n]*insufficient unused quota for cpu`)
	w.has(w.fails(w.launch("hasty", queue+", provision_timeout: 2", "true")...), "were still waiting in the queue team")
	w.Must("down", "-y", "first")
	w.has(second.succeeds(), "admitted")

	w.Must(w.launch("urgent", queue, "--priority", w.Namespace, "true")...)
	w.until(`Kueue preempted it \(Preempted to accommodate`, "status", "-r", "second")
	w.Must("down", "-y", "urgent")
	w.has(w.Must(w.launch("second", queue, "--num-nodes", "2", "echo back")...), "back")
	w.Must("down", "-ay")
	w.has(w.Kubectl("get", "workloads", "-o", "name"), `\A\z`)
}

func testPlayedKueue(w *world) {
	w.applyGlobal(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: workloads.kueue.x-k8s.io}
spec:
  group: kueue.x-k8s.io
  scope: Namespaced
  names: {plural: workloads, kind: Workload}
  versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object,
    x-kubernetes-preserve-unknown-fields: true}}}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: workloadpriorityclasses.kueue.x-k8s.io}
spec:
  group: kueue.x-k8s.io
  scope: Cluster
  names: {plural: workloadpriorityclasses, kind: WorkloadPriorityClass}
  versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`)
	testenv.Eventually(w.t, patience, func() error {
		return match("InitialNamesAccepted", w.Kubectl("get", "crd", "workloadpriorityclasses.kueue.x-k8s.io", "-o", "yaml"))
	})
	w.Kubectl("create", "--raw", "/apis/kueue.x-k8s.io/v1beta1/namespaces/"+w.Namespace+"/workloads", "-f", w.Write("workload.json",
		`{"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "Workload", "metadata": {"name": "c-0123abcd"},
		"status": {"conditions": [{"type": "QuotaReserved", "status": "False", "message": "insufficient unused quota for cpu"}]}}`))
	const gated = "kueue: {local_queue_name: team}, pod_config: {metadata: {finalizers: [kueue.x-k8s.io/managed]}, spec: {schedulingGates: " +
		"[{name: kueue.x-k8s.io/admission}]}}"
	urgently := w.launch("c", gated, "--priority", "urgent", "echo admitted")
	w.has(w.fails(urgently...), "Kueue has no WorkloadPriorityClass urgent", "!Launching")
	w.Kubectl("create", "--raw", "/apis/kueue.x-k8s.io/v1beta1/workloadpriorityclasses", "-f", w.Write("class.json",
		`{"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "WorkloadPriorityClass", "metadata": {"name": "urgent"}}`))
	launch := w.start(urgently...)
	launch.says(`waiting in the queue team \(insufficient unused quota for cpu\)`)
	pod := "pod/" + head("c")
	w.has(w.get(pod, "{.metadata}"), `pod-group-name":"c-0123abcd"`, `pod-group-total-count":"1"`, `retriable-in-group":"false"`,
		`priority-class":"urgent"`)
	w.Kubectl("patch", pod, "--type=merge", "-p", `{"spec":{"schedulingGates":null}}`)
	w.has(launch.succeeds(), "admitted")

	w.Kubectl("patch", pod, "--subresource=status", "-p",
		`{"status":{"conditions":[{"type":"TerminationTarget","status":"True","reason":"WorkloadEvictedDueToPreempted",
    "message":"Preempted to accommodate a workload"}]}}`)
	w.has(w.Must("status", "-r"), `Kueue preempted it \(Preempted to accommodate`)
	w.Must("down", "-y", "c") // though nobody takes the finalizer off
	w.has(w.Kubectl("get", "--raw", "/apis/kueue.x-k8s.io/v1beta1/namespaces/"+w.Namespace+"/workloads"), `"items":\[\]`)
}
