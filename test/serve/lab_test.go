package serve_test

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

func onLab(t *testing.T, cluster *testenv.Cluster) *testenv.User {
	t.Cleanup(func() {
		if left := cluster.Leftovers(); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
	sh, _, _ := testenv.Images()
	return cluster.NewUser(sh).WithReplicaProgram()
}

func up(user *testenv.User, task string) (endpoint string) {
	user.Must("serve", "up", "-y", "-n", "web", user.Write("task.yaml", task))
	return strings.TrimSpace(user.Must("serve", "status", "web", "--endpoint"))
}

func update(user *testenv.User, task string, flags ...string) {
	user.Must(append([]string{"serve", "update", "-y", "web", user.Write("task.yaml", task)}, flags...)...)
}

func TestNoRequestFailsThroughUpdates(t *testing.T) {
	t.Parallel()
	lab := testenv.Kubernetes(t)
	user := onLab(t, lab)
	endpoint := up(user, serviceTask(t, "A", "{replicas: 2}"))
	user.AwaitService("web", "1:READY 1:READY", "")
	if kinds := lab.Kubectl("get", "services", "-o", "jsonpath={..type}"); strings.Contains(kinds, "LoadBalancer") {
		t.Errorf("a replica's port was opened: %s", kinds)
	}
	during := func(what, versions string, work func()) []answer {
		t.Helper()
		answers := underLoad(endpoint, func() { work(); time.Sleep(300 * time.Millisecond) })
		if got := wantNoFailure(t, what, answers); got != versions {
			t.Fatalf("during %s the versions %s answered, want %s", what, got, versions)
		}
		return answers
	}

	during("a rolling update", "AB", func() {
		update(user, serviceTask(t, "B", "{replicas: 2}"))
		user.AwaitService("web", "2:READY 2:READY", "")
	})
	// One of the new replicas starts late, so that a rolling update would mix the versions.
	late := strings.Replace(serviceTask(t, "C", "{replicas: 2}"), "run: ", "run: sleep $((SKYPILOT_SERVE_REPLICA_ID % 2 * 3)); ", 1)
	var firstNew time.Time
	for _, a := range during("a blue-green update", "BC", func() {
		update(user, late, "--mode", "blue_green")
		user.AwaitService("web", "3:READY 3:READY", "")
	}) {
		if a.text[0] == 'C' && firstNew.IsZero() {
			firstNew = a.came
		} else if a.text[0] == 'B' && !firstNew.IsZero() && a.sent.After(firstNew) {
			t.Fatal("the old version got a request after the new one had answered")
		}
	}
	during("an update that fails", "C", func() {
		update(user, strings.Replace(serviceTask(t, "D", "{replicas: 1}"), "run: ", "run: echo no such model; exit 3; ", 1))
		user.AwaitService("web", "3:READY 3:READY", "version 3 goes on, as version 4 never became ready")
	})
	wantIn(t, user.Must("serve", "logs", "web", "7"), "no such model", "FAILED")
	during("a rollback", "CB", func() {
		user.Must("serve", "rollback", "-y", "web", "--to", "2")
		user.AwaitService("web", "5:READY 5:READY", "")
	})
	during("a scale-down", "B", func() {
		update(user, serviceTask(t, "B", "{replicas: 1}"))
		user.AwaitService("web", "6:READY", "")
	})
}

func TestToZeroAndBack(t *testing.T) {
	t.Parallel()
	user := onLab(t, testenv.Kubernetes(t))
	endpoint := up(user, serviceTask(t, "A", `
  replica_policy: {min_replicas: 0, max_replicas: 2, target_in_flight_per_replica: 2,
    upscale_delay_seconds: 0, downscale_delay_seconds: 0}`))
	if s := user.AwaitService("web", "", ""); s.Status != "NO_REPLICA" {
		t.Fatalf("got %+v", s)
	}
	wantNoFailure(t, "a start from zero", underLoad(endpoint, func() { user.AwaitService("web", "1:READY 1:READY", "") }))
	user.AwaitService("web", "", "")
	wantNoFailure(t, "a second start from zero", []answer{ask(http.DefaultClient, http.MethodPost, endpoint)})
	wantIn(t, user.Must("serve", "logs", "web", "--load-balancer", "--no-follow"), "requests, 0 errors")
}

func TestWholeLabANodeCrashes(t *testing.T) {
	lab := testenv.KubernetesAlone(t)
	user := onLab(t, lab)
	kubelab := func(args ...string) {
		cmd := exec.Command(testenv.Kubelab(), args...) //nolint:noctx // mending must outlast the test
		if result := testenv.Capture(t, cmd); result.Code != 0 {
			t.Error(result.Output())
		}
	}
	const apart = `
config: {kubernetes: {pod_config: {metadata: {labels: {app: web}},
  spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
  {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}}}}}`
	endpoint := up(user, serviceTask(t, "A", "{replicas: 2}")+apart)
	user.AwaitService("web", "1:READY 1:READY", "")
	// Not the first node, which the cluster's DNS may be on.
	nodes := strings.Fields(lab.Kubectl("get", "pods", "-o", "jsonpath={..nodeName}"))
	victim := strings.TrimPrefix(max(nodes[0], nodes[1]), "node")
	t.Cleanup(func() {
		kubelab("mend", victim)
		lab.Kubectl("wait", "--for=condition=Ready", "--timeout=2m", "node/node"+victim)
	})

	var crashed time.Time
	answers := underLoad(endpoint, func() {
		time.Sleep(time.Second)
		kubelab("crash", victim)
		crashed = time.Now()
		testenv.Eventually(t, 3*time.Minute, func() error {
			if a := ask(http.DefaultClient, http.MethodGet, endpoint); a.text != "A 3" {
				return &notYet{a.text}
			}
			return nil
		})
	})
	// A machine that dies sends no word, so a POST may be on its way to it until the silence is noticed.
	for _, a := range answers {
		if a.failed && (a.method == http.MethodGet || a.sent.After(crashed.Add(10*time.Second))) {
			t.Errorf("a %s sent %s after the crash failed: %s", a.method, a.sent.Sub(crashed), a.text)
		}
	}
	wantIn(t, user.Must("serve", "logs", "web", "--controller", "--no-follow"), "PREEMPTED")
}

type notYet struct{ got string }

func (e *notYet) Error() string {
	return "the replacement has not answered; the last answer was " + e.got
}
