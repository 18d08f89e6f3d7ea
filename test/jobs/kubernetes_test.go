package jobs_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// lab is a user with a namespace of their own, which must be empty of clusters in the end.
type lab struct {
	user
	*testenv.Cluster
}

func onTheLab(t *testing.T, cluster *testenv.Cluster, limited bool) lab {
	t.Cleanup(func() {
		if left := cluster.Kubectl("get", "pods,services,configmaps,secrets,serviceaccounts,roles,rolebindings", "-l", "aloft.run/cluster", "-o",
			"name"); left != "" {
			t.Errorf("the jobs left %s", left)
		}
	})
	_, root, nonRoot := testenv.Images()
	if limited {
		return lab{adopt(t, cluster.NewLimitedUser(nonRoot)), cluster}
	}
	return lab{adopt(t, cluster.NewUser(root)), cluster}
}

// pod returns a field of the one pod whose name starts and ends so.
func (l lab) pod(prefix, suffix, field string) string {
	for line := range strings.Lines(l.Kubectl("get", "pods", "--no-headers", "-o", "custom-columns=A:.metadata.name,B:"+field)) {
		if words := strings.Fields(line); strings.HasPrefix(words[0], prefix) && strings.HasSuffix(words[0], suffix) {
			return words[1]
		}
	}
	return ""
}

func (l lab) evict(pod string) {
	body := l.Write("eviction.json", fmt.Sprintf(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, pod))
	l.Kubectl("create", "--raw", fmt.Sprintf("/api/v1/namespaces/%s/pods/%s/eviction", l.Namespace, pod), "-f", body)
}

// summing adds a number to its checkpoint in each attempt, and ends in the given one.
const summing = `
name: %s
volumes: {/ckpt: ckpt}
config: {kubernetes: {%s}}
run: |
  echo $ALOFT_JOB_ATTEMPT >> /ckpt/%[1]s
  echo "attempt $ALOFT_JOB_ATTEMPT has begun"
  trap 'echo "saved on notice"; exit' TERM
  [ $ALOFT_JOB_ATTEMPT = %[3]d ] || { sleep 600 & wait; }
  echo sum $(( $(tr '\n' + < /ckpt/%[1]s) 0 ))`

func TestRecoveryOnKubernetes(t *testing.T) {
	t.Parallel()
	l := onTheLab(t, testenv.Kubernetes(t), false)
	l.Must("volumes", "apply", "-y", "-n", "ckpt", "--type", "k8s-pvc", "--size", "1Gi")
	sum := l.submit(fmt.Sprintf(summing, "sum", "", 4))
	wide := l.submit(`{name: wide, num_nodes: 2, run: "echo $ALOFT_JOB_ATTEMPT-$SKYPILOT_NODE_RANK; [ $ALOFT_JOB_ATTEMPT = 2 ] || sleep 600"}`)

	l.awaitLog(sum, "attempt 1 has begun")
	l.Kubectl("delete", "pod", l.pod("sum-", "head", ".metadata.name"), "--wait=false")
	l.awaitLog(wide, ") 1-1")
	l.Kubectl("delete", "pod", l.pod("wide-", "worker1", ".metadata.name"), "--wait=false")
	l.awaitLog(sum, "attempt 2 has begun")
	l.evict(l.pod("sum-", "head", ".metadata.name"))
	l.has(l.finish(wide, 0), `Attempt 1 of wide ended[^\n]*worker1`, `\) 2-1`)
	l.awaitLog(sum, "attempt 3 has begun")
	l.killController()
	l.Kubectl("delete", "pod", l.pod("sum-", "head", ".metadata.name"))
	l.has(l.finish(sum, 0), `saved on notice.*Attempt 1 [^\n]*delet.*saved on notice.*Attempt 2 [^\n]*evicted.*Attempt 3 .*\) sum 10$`,
		"A node was lost: ", "!ERROR", "!FAILED")
}

func TestGroupsAndOutcomesWithLeastPrivilege(t *testing.T) {
	t.Parallel()
	l := onTheLab(t, testenv.Kubernetes(t), true)
	away := l.submit(`{name: away, resources: {autostop: 1},
  run: "echo before; until [ -e /tmp/go ]; do sleep 0.2; done; echo after; exit 4"}`)
	group := l.submit(`
{name: pair, execution: parallel, primary_tasks: [client]}
---
{name: server, run: "echo attempt $ALOFT_JOB_ATTEMPT > index.html; httpd -f -p 8000"}
---
{name: client, run: "until timeout 2 wget -qO- server-0.pair:8000 2>/dev/null | grep 'attempt 1'; do sleep 0.3; done;
  until timeout 2 wget -qO- server-0.pair:8000 2>/dev/null | grep 'attempt 2'; do sleep 0.3; done"}`)

	l.until("the client has reached the server", func() bool {
		return strings.Contains(l.Run("jobs", "logs", "--no-follow", fmt.Sprint(group), "client").Stdout, "attempt 1")
	})
	l.Kubectl("delete", "pod", l.pod("server-", "head", ".metadata.name"), "--wait=false")
	l.has(l.finish(group, 0), `\(client[^\n]*attempt 2`, "!do not resolve")

	l.awaitLog(away, "before")
	pod := l.pod("away-", "head", ".metadata.name")
	inPod := func(script string) *exec.Cmd {
		return l.Program("kubectl", "--kubeconfig", l.Kubeconfig, "exec", "-i", pod, "--", "sh", "-c", script)
	}
	if was, err := testenv.ShortenIdleTimer(t.Context(), inPod, "/.aloft"); err != nil || was != time.Minute {
		t.Fatalf("the idle time was %s, want one minute: %v", was, err)
	}
	l.killController()
	l.Kubectl("exec", pod, "--", "touch", "/tmp/go")
	l.Kubectl("wait", "--for=delete", "--timeout=2m", "pod/"+pod)
	l.has(l.finish(away, 100), `before.*after.*exited with code 4`, "!Attempt 1")
}

func TestRecoveryStrategies(t *testing.T) {
	t.Parallel()
	l := onTheLab(t, testenv.Kubernetes(t), false)
	who, where, _ := strings.Cut(l.Kubectl("config", "view", "-o", "jsonpath={.contexts[0].context.user} {.contexts[0].context.cluster}"), " ")
	l.Kubectl("config", "set-context", "other", "--user", who, "--cluster", where, "--namespace", l.Namespace)
	l.Write(".sky.yaml", fmt.Sprintf("{tools: {supply: false}, kubernetes: {allowed_contexts: [%s, other]}}", l.Context))
	const task = `{name: %s, run: "echo $ALOFT_JOB_ATTEMPT $SKYPILOT_CLUSTER_INFO; [ $ALOFT_JOB_ATTEMPT = 2 ] || sleep 600"}`
	eager, steady := l.submit(fmt.Sprintf(task, "eager")), l.submit(fmt.Sprintf(task, "steady"), "--job-recovery", "FAILOVER")
	l.awaitLog(eager, `"region":"`+l.Context)
	l.awaitLog(steady, `"region":"`+l.Context)
	l.Kubectl("delete", "pods", "--all", "--wait=false")
	l.has(l.finish(eager, 0), `\) 2 [^\n]*"region":"other"`)
	l.has(l.finish(steady, 0), `\) 2 [^\n]*"region":"`+l.Context)
}

func TestWholeLabLosingNodes(t *testing.T) {
	l := onTheLab(t, testenv.KubernetesAlone(t), false)
	testenv.Need(t, l.Context == "lab" && os.Geteuid() == 0, "this test needs the lab itself, and root (lab/README.md)")
	kubelab := func(args ...string) {
		if result := testenv.Capture(t, l.Program(testenv.Kubelab(), args...)); result.Code != 0 {
			t.Errorf("kubelab %q: %s", args, result.Output())
		}
	}
	// Kubernetes gives the pods of a silent node five minutes, unless they say otherwise.
	on := func(node string, seconds int) string {
		return fmt.Sprintf(`pod_config: {spec: {tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, `+
			`tolerationSeconds: %d}], `+
			`affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, `+
			`preference: {matchFields: [{key: metadata.name, operator: In, values: [%s]}]}}]}}}}`, seconds, node)
	}
	l.Must("volumes", "apply", "-y", "-n", "ckpt", "--type", "k8s-pvc", "--size", "1Gi",
		l.Write("volume.yaml", "config: {access_mode: ReadWriteMany}"))
	crashed, cut := l.submit(fmt.Sprintf(summing, "crashed", on("node3", 1), 2)), l.submit(fmt.Sprintf(summing, "cut", on("node1", 1), 2))
	patient := l.submit(fmt.Sprintf(`{name: patient, config: {kubernetes: {%s}},
  run: "echo begun; until [ -e /tmp/go ]; do sleep 0.2; done; echo survived"}`, on("node1", 300)))
	for _, id := range []int{crashed, cut, patient} {
		l.awaitLog(id, "begun")
	}
	if where := l.pod("crashed-", "", ".spec.nodeName") + l.pod("cut-", "", ".spec.nodeName") +
		l.pod("patient-", "", ".spec.nodeName"); where != "node3node1node1" {
		t.Fatalf("the jobs are on %s", where)
	}
	t.Cleanup(func() {
		kubelab("mend", "1")
		kubelab("mend", "3")
		l.Kubectl("wait", "--for=condition=Ready", "--timeout=2m", "nodes", "--all")
	})
	kubelab("cut", "1")
	kubelab("crash", "3")
	l.has(l.finish(crashed, 0), `Attempt 1 [^\n]*node3[^\n]*lost.*\) sum 3$`)
	l.has(l.finish(cut, 0), `Attempt 1 [^\n]*node1[^\n]*lost.*\) sum 3$`)

	kubelab("mend", "1")
	l.until("the node is back", func() bool {
		return testenv.Capture(t, l.Program("kubectl", "exec", l.pod("patient-", "", ".metadata.name"), "--", "touch", "/tmp/go")).Code == 0
	})
	l.has(l.finish(patient, 0), "survived", "!Attempt 1")
}

// A scheduling gate holds a pod as Kueue does. A pod that was made again would stay behind its gate for ever.
func TestQueuedLaunchesKeepTheirPlaceThroughARestart(t *testing.T) {
	t.Parallel()
	l := onTheLab(t, testenv.Kubernetes(t), false)
	const gated = "config: {kubernetes: {provision_timeout: -1, pod_config: {spec: {schedulingGates: [{name: example.com/queue}]}}}}"
	job, doomed := l.submit("{name: train, run: echo ran, "+gated+"}"), l.submit("{name: doomed, run: 'true', "+gated+"}")
	l.Must("jobs", "pool", "apply", "-y", "-p", "crew", l.Write("pool.yaml", "{pool: {workers: 1}, "+gated+"}"))
	l.until("all three are queued", func() bool {
		return strings.Count(l.Run("status", "train-1", "doomed-2", "crew-1").Output(), "waiting in its provider's queue") == 3
	})
	l.until("the job shows why", func() bool { return strings.Contains(l.rows(job)[0].Details, "example.com/queue") })
	pods := func() string {
		return l.pod("train-", "head", ".metadata.uid") + " " + l.pod("crew-", "head", ".metadata.uid")
	}
	before := pods()

	l.killController()
	l.Must("jobs", "cancel", "-y", fmt.Sprint(doomed))
	l.until("the cancelled job has left the queue", func() bool { return l.pod("doomed-", "head", ".metadata.name") == "" })
	l.Must("api", "stop")
	l.Must("jobs", "queue")
	if after := pods(); after != before {
		t.Fatalf("the pods were %s, and are now %s", before, after)
	}
	for _, prefix := range []string{"train-", "crew-"} {
		l.Kubectl("patch", "pod", l.pod(prefix, "head", ".metadata.name"), "--type=json", `-p=[{"op":"remove","path":"/spec/schedulingGates"}]`)
	}
	l.has(l.finish(job, 0), `\) ran$`)
	l.has(l.finish(l.submit("run: echo pooled", "--pool", "crew"), 0), `\) pooled$`)
}
