package kubernetes_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// alone runs a test that has the lab's nodes to itself.
func alone(t *testing.T) *world {
	w := enter(t, testenv.KubernetesAlone(t), (*testenv.Cluster).NewUser)
	w.needLab()
	return w
}

// label adds labels to a node, until the test ends.
func (w *world) label(node string, labels ...string) {
	w.Kubectl(append([]string{"label", "--overwrite", "node", node}, labels...)...)
	undo := []string{"label", "node", node}
	for _, label := range labels {
		key, _, _ := strings.Cut(label, "=")
		undo = append(undo, key+"-")
	}
	w.t.Cleanup(func() { w.Kubectl(undo...) })
}

func (w *world) taint(node, taint string) {
	w.Kubectl("taint", "node", node, taint)
	w.t.Cleanup(func() { w.Kubectl("taint", "node", node, taint+"-") })
}

// advertise plays a device plugin.
func (w *world) advertise(node, resource string, count int) {
	set := func(amount string) {
		w.Kubectl("patch", "node", node, "--subresource=status", "--type=merge", "-p",
			fmt.Sprintf(`{"status":{"capacity":{%q:%s},"allocatable":{%[1]q:%[2]s}}}`, resource, amount))
	}
	set(fmt.Sprintf(`"%d"`, count))
	w.t.Cleanup(func() { set("null") })
}

func TestWholeLabGPUsInShortSupply(t *testing.T) {
	w := alone(t)
	// At its peak this pod holds three GPUs: its sidecar's and its init container's.
	w.apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: busy}
spec:
  nodeSelector: {nvidia.com/gpu.product: NVIDIA-L4}
  terminationGracePeriodSeconds: 0
  initContainers:
    - {name: side, image: %[1]s, command: [sleep, "600"], restartPolicy: Always, resources: {limits: {nvidia.com/gpu: 1}}}
    - {name: init, image: %[1]s, command: ["true"], resources: {limits: {nvidia.com/gpu: 2}}}
  containers: [{name: main, image: %[1]s, command: [sleep, "600"], resources: {requests: {cpu: 60, memory: 500Gi}}}]`, image()))
	defer w.Kubectl("delete", "pod", "busy", "--ignore-not-found")
	w.Kubectl("wait", "pod/busy", "--for=condition=PodScheduled")
	w.has(w.Must("gpus", "list"), `^L4 +1, 2, 4 +1 of 4 free`, `^node3 +L4 +1 of 4 free`, `^node2 +H100 +\d of 8 free`)
	w.has(w.Must("show-gpus", "l4:8", "--infra", "k8s/lab"), "No node has l4:8")
	w.has(w.Must("gpus", "list", "L4:4", "-o", "json"), `"accelerator_count": 4,.*"region": "lab",\s+"free": 1`, "!H100",
		`!"accelerator_count": 2`)

	w.taint("node1", "team=blue:NoSchedule")
	w.has(w.fails(w.launch("c", "provision_timeout: 1", "--gpus", "L4:2", "--num-nodes", "2", "true")...),
		`2 of 2 pods pending: no node has enough cpu, memory, nvidia.com/gpu free`,
		`cpu: each pod asks for 8; the most free on a suitable node is [\d.]+, on node3`,
		`memory: each pod asks for 32 GB; the most free on a suitable node is [\d.]+ GB`,
		`nvidia.com/gpu: each pod asks for 2; the most free on a suitable node is 1, on node3`,
		`it needs nvidia.com/gpu.product=NVIDIA-L4`, `node1 has the taint team=blue:NoSchedule`, "`aloft gpus list L4 --infra k8s/lab`")
	w.has(w.fails(w.launch("c", "allowed_nodes: {names: [node1]}", "true")...),
		"no node takes new pods: node1 has the taint team=blue:NoSchedule; to use a tainted node")
	// The one GPU that was listed as free is one that the scheduler gives.
	w.Must(w.launch("c", "allowed_nodes: {ips: [10.89.0.13]}", "--gpus", "L4", "--cpus", "1", "--memory", "1", "true")...)
	w.has(w.Must("gpus", "list"), `^L4 +1, 2, 4 +0 of 4 free`)

	w.applyGlobal("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: " + w.Namespace + "}, value: 1000}")
	w.Must(w.launch("urgent", "provision_timeout: 60, pod_config: {spec: {priorityClassName: "+w.Namespace+"}}", "--gpus", "L4:4", "--cpus",
		"1", "--memory", "1", "true")...)
	w.has(w.Run("status", "-r").Output(), "c is gone: head: it was preempted by a pod of higher priority")
}

func TestWholeLabNodesOfOtherClouds(t *testing.T) {
	lab := testenv.KubernetesAlone(t)
	run := func(name string, test func(*world)) {
		t.Run(name, func(t *testing.T) {
			w := enter(t, lab, (*testenv.Cluster).NewUser)
			w.needLab()
			test(w)
			w.Must("down", "-ay")
		})
	}
	run("spot nodes of another scheme on a fast network", func(w *world) {
		w.label("node3", "cloud.google.com/gke-accelerator=nvidia-h100-80gb", "cloud.google.com/gke-spot=true", "nebius.com/node-group-id=g")
		w.taint("node3", "cloud.google.com/gke-spot=true:NoSchedule")
		w.taint("node3", "nvidia.com/gpu=present:NoSchedule")
		w.applyGlobal("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: runc}")
		w.has(w.Must("gpus", "list"), `^H100 +1, 2, 4, 8 +\d+ of 12 free`, `^node3 +H100 [^\n]* spot`, "!L4")
		w.has(w.Must(w.launch("c", "", "--gpus", "H100", "--use-spot", "--network-tier", "best", `echo "$NCCL_IB_HCA"`)...), `\) mlx5$`)
		w.has(w.get("pod/"+head("c"), "{.spec.nodeName} {.spec.runtimeClassName} {.spec.containers[0].securityContext}"),
			"node3 nvidia .*IPC_LOCK")
	})
	run("a multi-host TPU slice", func(w *world) {
		for _, node := range []string{"node1", "node3"} {
			w.label(node, "cloud.google.com/gke-tpu-accelerator=tpu-v6e-slice", "cloud.google.com/gke-tpu-topology=2x4",
				"cloud.google.com/gke-nodepool=slice")
			w.advertise(node, "google.com/tpu", 4)
			w.taint(node, "google.com/tpu=present:NoSchedule")
		}
		w.has(w.Must("gpus", "list"), `^tpu-v6e-slice +8 +8 of 8 free`, "one of the 2 hosts of a 2x4 slice")
		hosts := fmt.Sprintf("c-0123abcd-head.%s.svc.corp,c-0123abcd-worker1.%[1]s.svc.corp", w.Namespace)
		launch := w.launch("c", "cluster_domain: corp", "--infra", "k8s", "--gpus", "tpu-v6e-8",
			`echo "id $TPU_WORKER_ID of $TPU_WORKER_HOSTNAMES"`)
		w.has(w.retrying(launch), "id 0 of "+hosts, "id 1 of "+hosts)
		w.has(w.Must("exec", "c", "--gpus", "tpu-v6e-slice:8", "echo $SKYPILOT_NUM_NODES hosts"), `worker1[^\n]* 2 hosts`)
	})
	run("unlabelled GPUs under a resource of their own", func(w *world) {
		w.advertise("node1", "lab.test/gpu", 2)
		w.Vars["CUSTOM_GPU_RESOURCE_KEY"] = "lab.test/gpu"
		w.has(w.Must("check", "k8s"), "the GPUs of 1 node.s. have no label; `aloft gpus label`")
		w.has(w.fails("gpus", "label"), "node1: its GPUs could not be identified: .*kubectl label node node1")
		w.Kubectl("create", "configmap", "driver", "--from-literal=nvidia-smi=#!/bin/sh\necho NVIDIA A100-SXM4-80GB; echo NVIDIA A100-SXM4-80GB")
		w.t.Cleanup(func() { w.Kubectl("label", "node", "node1", "skypilot.co/accelerator-") })
		driver := w.Write("driver.yaml", "kubernetes: {pod_config: {spec: {volumes: [{name: d, configMap: {name: driver, defaultMode: 493}}], "+
			"containers: [{volumeMounts: [{name: d, mountPath: /usr/local/bin}]}]}}}")
		w.has(w.Must("gpus", "label", "--config", driver), "node1: skypilot.co/accelerator=a100-80gb")
		w.has(w.Kubectl("get", "pods", "-o", "name"), `\A\z`)
		w.has(w.retrying(w.launch("c", "", "--gpus", "A100:2", `echo "[$CUDA_VISIBLE_DEVICES]"`)), `\[0,1\]`)
		w.has(w.get("pod/"+head("c"), "{.spec.containers[0].resources.limits}"), `"lab.test/gpu":"2"`)
	})
	run("an autoscaler", func(w *world) {
		launch := w.start(w.launch("c", "autoscaler: generic", "--gpus", "B200", "echo scaled")...)
		launch.says("pod is pending")
		w.event(head("c"), "NotTriggerScaleUp", "max node group size reached")
		launch.says(`the autoscaler will not add a node \(max node group size reached\)`)
		w.event(head("c"), "TriggeredScaleUp", "pool 0->1")
		launch.says(`the cluster is scaling up \(pool 0->1\)`)
		w.label("node2", "skypilot.co/accelerator=b200")
		w.has(launch.succeeds(), "scaled")
	})
}

// retrying launches onto devices that were only just advertised, which the kubelet refuses until it has counted them.
func (w *world) retrying(launch []string) string {
	w.t.Helper()
	return w.until("Job finished", launch...)
}

// event plays a controller that has something to say about a pod.
func (w *world) event(pod, reason, message string) {
	event := fmt.Sprintf("{apiVersion: v1, kind: Event, metadata: {name: %s}, reason: %s, message: %q, lastTimestamp: %q, "+
		"involvedObject: {kind: Pod, namespace: %s, name: %s, uid: %s}}",
		fmt.Sprint("e", time.Now().UnixNano()), reason, message, time.Now().UTC().Format(time.RFC3339), w.Namespace, pod,
		w.get("pod/"+pod, "{.metadata.uid}"))
	// A launch's time runs meanwhile, and validating would first fetch the server's schemas.
	w.Kubectl("create", "--validate=false", "-f", w.Write("event.yaml", event))
}

func TestOnlyItsOwnScaleUpExtendsALaunchsWait(t *testing.T) {
	w := newWorld(t)
	const waiting = "provision_timeout: 25, pod_config: {spec: {schedulerName: none}}"
	growing := w.start(w.launch("growing", waiting, "true")...)
	growing.says("pod is pending")
	w.event(head("growing"), "Nominated", "Pod should schedule on: nodeclaim/gpu-x")
	growing.says("the cluster is scaling up")
	w.has(w.fails(w.launch("other", waiting, "true")...), "found no node within", "!scaling up")

	node := strings.Fields(w.get("nodes", "{.items[*].metadata.name}"))[0]
	w.Kubectl("create", "--raw", "/api/v1/namespaces/"+w.Namespace+"/pods/"+head("growing")+"/binding", "-f",
		w.Write("binding.json", fmt.Sprintf(`{"apiVersion":"v1","kind":"Binding","metadata":{"name":%q},"target":{"name":%q}}`,
			head("growing"), node)))
	growing.succeeds()
}

func TestWholeLabLosingNodes(t *testing.T) {
	w := alone(t)
	on := func(node string) string { return "allowed_nodes: {names: [" + node + "]}" }
	const impatient = "pod_config: {spec: {tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: " +
		"NoExecute, tolerationSeconds: 3}]}}"
	prefers := "pod_config: {spec: {affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: " +
		"[{weight: 100, preference: {matchFields: [{key: metadata.name, operator: In, values: [node3]}]}}]}}}}"
	for _, launch := range []*running{
		w.start(w.launch("cut", on("node1"), "-d", "until [ -e finish ]; do sleep 0.2; done; echo survived")...),
		w.start(w.launch("crashed", on("node3"), "true")...),
		w.start(w.launch("evicted", on("node3")+", "+impatient, "true")...),
		w.start(w.launch("moved", prefers, "true")...),
	} {
		launch.succeeds()
	}
	t.Cleanup(func() { w.kubelab("mend", "1"); w.kubelab("mend", "3") })
	w.kubelab("cut", "1")
	w.kubelab("crash", "3")
	w.Kubectl("wait", "pods", head("cut"), head("crashed"), head("moved"), "--for=condition=Ready=false", "--timeout=2m")

	w.until(`^evicted: head: [^\n]*its node node3 [^\n]*lost`, "status", "-r")
	w.has(w.Must("status", "-v"), `^cut [^\n]* INIT [^\n]*its node node1 is not answering; the pod may still be running`)
	w.has(w.Must("gpus", "list"), `^node3 +L4 +0 of 4 free +not ready`)
	w.has(w.Run("down", "-y", "crashed", "evicted").Output(), "node3 did not confirm the end of head")
	w.has(w.Must("status"), "!^crashed", "!^evicted")

	// A relaunch gives the node a minute, which here has passed.
	w.Kubectl("patch", "pod", head("moved"), "--subresource=status", "-p",
		`{"status":{"conditions":[{"type":"Ready","lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`)
	w.has(w.Run(w.launch("moved", "", "echo elsewhere")...).Output(), "Replacing head: its node node3 is not answering", `\) elsewhere`)

	w.kubelab("mend", "1")
	w.until(`^cut [^\n]* UP `, "status", "-r", "cut")
	w.Must("exec", "cut", "touch finish")
	w.has(w.Must("logs", "cut", "1"), "survived")
	w.has(w.Must("logs", "cut", "--provision"), "node1 is not answering")
}
