package kubernetes_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestThePod(t *testing.T) {
	w := newWorld(t)
	w.Write("in/data.txt", "from a folder\n")
	w.Write("note", "from a file\n")
	w.Write("task.yaml", `
num_nodes: 2
resources: {labels: {project: moon}}
secrets: {TOKEN: marker-of-a-secret, SKYPILOT_DOCKER_PASSWORD: marker-of-a-password,
  SKYPILOT_DOCKER_USERNAME: u, SKYPILOT_DOCKER_SERVER: lab.test}
file_mounts: {/usr/bin: in, /etc/note: note}
config: {kubernetes: {pod_config: {spec: {containers: [{env: [{name: LEVEL, value: task}]}]}}}}
run: |
  cat /usr/bin/data.txt /etc/note /tmp/early
  /usr/bin/env echo "level $LEVEL, $KEPT, token of ${#TOKEN}"
  touch /x || echo read-only
  grep /dev/shm /proc/mounts
  until nslookup c-0123abcd-worker1.$NS.svc.cluster.local | grep -F "$(echo "$SKYPILOT_NODE_IPS" | tail -1)"; do sleep 0.2; done
`)
	w.Write("~/.sky/config.yaml", `
kubernetes:
  post_provision_runcmd: ["echo ran early >>/tmp/early # marker-of-a-command"]
  custom_metadata: {labels: {team: red}, annotations: {billing: "42"}}
  pod_config:
    metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/ray-node: runtime/default}}
    spec:
      containers:
        - securityContext: {readOnlyRootFilesystem: true, appArmorProfile: {type: Unconfined}}
          env: [{name: LEVEL, value: global}, {name: KEPT, value: kept}]
`)
	launch := []string{"launch", "-y", "-c", "c", "--env", "NS=" + w.Namespace, "task.yaml"}
	w.has(w.Must(launch...), "refused the AppArmor annotation", "from a folder", "from a file", "ran early", "level task, kept, token of 18",
		"read-only", "shm tmpfs")
	w.Must(launch...)
	w.has(w.Must("exec", "c", "wc -l /tmp/early"), `\b1 /tmp/early`)

	everything := w.Kubectl("get", "pods,configmaps,services,events", "-o", "yaml") + w.Must("logs", "c", "--provision")
	w.has(everything, "!marker-of-a", "project: moon", `imagePullSecrets:\s+- name: c-0123abcd-registry`)
	w.has(w.Kubectl("get", "pods,configmaps,services,secrets,serviceaccounts", "-l", "team=red", "-o", "name"), "pod/", "configmap/",
		"service/", "secret/", "serviceaccount/")
	if hosts := strings.Fields(w.get("pods", "{.items[*].spec.nodeName}")); w.Context == "lab" && hosts[0] == hosts[1] {
		t.Errorf("both pods are on %s", hosts[0])
	}
}

func TestPodsGetNoRightBeyondAutodown(t *testing.T) {
	w := newWorld(t)
	w.Must(w.launch("c", "", "true")...)
	rights := func(account string) string {
		return w.Kubectl("auth", "can-i", "--list", "--as", "system:serviceaccount:"+w.Namespace+":"+account)
	}
	none := rights("default")
	if got := rights("c-0123abcd"); got != none {
		t.Errorf("without autodown the pod may:\n%s", got)
	}
	w.Must("autostop", "-y", "c", "-i", "30", "--down")
	granted := rights("c-0123abcd")
	w.has(granted, `^configmaps +\[\] +\[c-0123abcd\] +\[get delete\]`)
	if strings.Count(granted, "\n") != strings.Count(none, "\n")+1 {
		t.Errorf("with autodown the pod may:\n%s", granted)
	}
	w.has(w.get("pod/"+head("c"), "{.metadata.annotations}"), `idle_minutes_to_autostop":"30"`)
	w.Must("autostop", "-y", "c", "--cancel")
	w.has(rights("c-0123abcd")+w.get("pod/"+head("c"), "{.metadata.annotations}"), "!configmaps", "!autodown")

	w.has(w.fails(w.launch("d", "pod_config: {spec: {automountServiceAccountToken: false}}", "--down", "true")...),
		"cannot honour autodown: its pods get no token")

	w.Kubectl("create", "serviceaccount", "mine")
	w.Must(w.launch("e", "remote_identity: mine", "true")...)
	w.has(w.get("pod/"+head("e"), "{.spec.serviceAccountName}"), "^mine$")
	w.Must("autostop", "-y", "e", "-i", "0", "--down")
	w.until(`e is gone: autodown`, "status", "-r", "e")
	w.Kubectl("get", "serviceaccount", "mine")
}

func TestWhatTheSmallestRoleCannotDoIsNamed(t *testing.T) {
	t.Parallel()
	w := enter(t, testenv.Kubernetes(t), (*testenv.Cluster).NewLimitedUser)
	root, _, _ := testenv.Images()
	w.has(w.Must("check", "k8s"), "enabled", "whether a task fits will not be checked: .* lacks the right to list nodes across the cluster")
	w.has(w.fails("gpus", "list"), "lacks the right to list nodes")
	w.has(w.fails(w.launch("c", "", "--image-id", "docker:"+root, "true")...), "runs as root .*runAsUser")
	w.has(w.fails(w.launch("c", "enable_docker: true", "true")...), "violates PodSecurity.*privileged.*laxer Pod Security level")
	w.has(w.fails(w.launch("c", "remote_identity: LOCAL_CREDENTIALS", "true")...),
		"lacks the right to create secrets in namespace "+w.Namespace)
	w.has(w.fails(w.launch("c", "ports: ingress", "--ports", "80", "true")...), "lacks the right to create ingresses")
	w.has(w.fails(w.launch("c", "provision_timeout: 0", "--cpus", "9000", "true")...),
		"cpu: each pod asks for 9000; how much is free is unknown")

	// Without the rules for autodown, and then without even those for events.
	w.Kubectl("patch", "role", "aloft", "--type=json", "-p",
		`[{"op":"remove","path":"/rules/5"},{"op":"remove","path":"/rules/4"},{"op":"remove","path":"/rules/3"}]`)
	w.has(w.fails(w.launch("c", "", "--down", "true")...), "lacks the right to create serviceaccounts")
	w.has(w.Must(w.launch("c", "", "ls /var/run/secrets || echo no token")...), "no token")
	w.has(w.fails("autostop", "-y", "c", "--down"), "the right to create serviceaccounts")
	w.has(w.Must("status", "--kubernetes"), `^tester +c +`+w.Namespace, "Only namespace .* is listed")
	w.Kubectl("patch", "role", "aloft", "--type=json", "-p", `[{"op":"remove","path":"/rules/1"}]`)
	w.has(w.fails(w.launch("d", "", "true")...), "left nothing behind.*lacks the right to (get|create) pods/exec")
	w.Kubectl("patch", "role", "aloft", "--type=json", "-p", `[{"op":"remove","path":"/rules/0/resources/1"}]`)
	w.has(w.fails(w.launch("d", "", "true")...), "left nothing behind.*lacks the right to list services")

	w.applyGlobal(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s},
    rules: [{apiGroups: [""], resources: [nodes], verbs: [list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
 roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: ServiceAccount, name: aloft, namespace: %[1]s}]}`, w.Namespace))
	w.has(w.Must("gpus", "list"), "What is free is unknown: .* lacks the right to list pods across the cluster")
	if w.Context == "lab" {
		w.has(w.Must("gpus", "list")+w.Must("gpus", "list", "-o", "json"), `^H100 +1, 2, 4, 8 +unknown of 8 free`, `"free": -1`)
	}
}

func TestTheDocumentedClusterRoleIsEnough(t *testing.T) {
	t.Parallel()
	w := enter(t, testenv.Kubernetes(t), (*testenv.Cluster).NewLimitedUser)
	w.applyGlobal(strings.Replace(w.read(testenv.Root()+"/deploy/kubernetes/clusterrole.yaml"), "aloft-reader", w.Namespace, 1) +
		fmt.Sprintf(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
 roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: ServiceAccount, name: aloft, namespace: %[1]s}]}`, w.Namespace))
	w.has(w.Must("gpus", "list")+w.Must("check", "k8s")+w.Must("status", "--kubernetes"), "!lacks the right")
	w.has(w.fails(w.launch("c", "", "--cpus", "9000", "true")...), "the largest")
}

func TestStatusOfEveryonesClusters(t *testing.T) {
	w := newWorld(t)
	w.Must(w.launch("Mine.1", "", "--num-nodes", "2", "true")...)
	w.apply(`
apiVersion: v1
kind: Pod
metadata: {name: sky-jobs-controller-aaaabbbb-aaaabbbb-head, labels: {parent: skypilot,
    skypilot-cluster: sky-jobs-controller-aaaabbbb-aaaabbbb, skypilot-user: other}}
spec:
  nodeSelector: {cloud.google.com/gke-accelerator: nvidia-tesla-t4}
  containers: [{name: ray-node, image: x, resources: {limits: {nvidia.com/gpu: 2}}}]`)
	other := &world{w.Cluster, w.NewUser(image()), t}
	other.has(other.Must("status", "--kubernetes"), `^tester +Mine.1 +`+w.Namespace+` +cluster +2x\(cpus=2, mem=2\) +UP `,
		`^other +sky-jobs-controller-aaaabbbb +`+w.Namespace+` +jobs controller +1x\(gpus=T4:2\) +INIT `)
	other.has(other.Must("status-kubernetes", "-o", "json"), `"launcher": "skypilot"`, `"problem": "head: it has no node yet`)
}
