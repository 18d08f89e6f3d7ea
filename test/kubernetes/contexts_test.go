package kubernetes_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/aloft-run/aloft/internal/testenv"
)

// addContext gives the user a variant of the test's own context.
func (w *world) addContext(name string, change func(*api.Cluster, *api.AuthInfo)) {
	w.t.Helper()
	file, err := clientcmd.LoadFromFile(w.Kubeconfig)
	if err != nil {
		w.t.Fatal(err)
	}
	own := file.Contexts[w.Context]
	cluster, user := file.Clusters[own.Cluster].DeepCopy(), file.AuthInfos[own.AuthInfo].DeepCopy()
	change(cluster, user)
	file.Clusters[name], file.AuthInfos[name], file.Contexts[name] = cluster, user,
		&api.Context{Cluster: name, AuthInfo: name, Namespace: w.Namespace}
	if err := clientcmd.WriteToFile(*file, w.Kubeconfig); err != nil {
		w.t.Fatal(err)
	}
}

// addPluginContext adds a context whose token comes from a program with that name.
func (w *world) addPluginContext(name, program string) (token string) {
	w.Kubectl("create", "serviceaccount", "plugin")
	w.applyGlobal(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %s},
  roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: plugin, namespace: %[1]s}]}`, w.Namespace))
	token = strings.TrimSpace(w.Kubectl("create", "token", "plugin"))
	path := w.Write(program, `#!/bin/sh
echo '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"`+token+`"}}'`)
	if err := os.Chmod(path, 0o700); err != nil {
		w.t.Fatal(err)
	}
	w.addContext(name, func(_ *api.Cluster, user *api.AuthInfo) {
		*user = api.AuthInfo{
			Exec: &api.ExecConfig{Command: path, APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: api.NeverExecInteractiveMode},
		}
	})
	return token
}

func TestDeadContextsAreToldApartAndReportedOnce(t *testing.T) {
	w := newWorld(t)
	var listen net.ListenConfig
	silent, err := listen.Listen(t.Context(), "tcp", "127.0.0.1:0") // it never accepts
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	closed := httptest.NewServer(nil)
	closed.Close()
	w.addContext("silent", func(c *api.Cluster, _ *api.AuthInfo) { c.Server = "https://" + silent.Addr().String() })
	w.addContext("closed", func(c *api.Cluster, _ *api.AuthInfo) { c.Server = closed.URL })
	w.addContext("expired", func(_ *api.Cluster, u *api.AuthInfo) { *u = api.AuthInfo{Token: "expired"} })
	w.addContext("ssh-pool", func(*api.Cluster, *api.AuthInfo) {})
	check := w.start("check", "k8s", "--config", "kubernetes.allowed_contexts=all")

	output := w.Run(w.launch("c", "allowed_contexts: [silent, closed, expired, unknown, "+w.Context+"]", "echo ran")...).Output()
	w.has(output, `\) ran$`, `\(silent\): its API server is not answering, so it was skipped`)
	for _, name := range []string{"silent", "closed", "expired", "unknown"} {
		if n := strings.Count(output, "("+name+")"); n != 1 {
			t.Errorf("%s is reported %d times:\n%s", name, n, output)
		}
	}
	w.has(w.fails("launch", "-y", "--infra", "k8s/closed", "true"), "the context closed is not allowed; add it to kubernetes.allowed_contexts")
	w.has(check.succeeds(), "enabled", `silent: [^\n]*timed out`, `closed: [^\n]*cannot be reached`,
		`expired: [^\n]*\(401\); log in again`, "!ssh-pool")

	w.Vars["KUBECONFIG"] = w.Write("broken", "contexts: [")
	w.has(w.fails("check", "k8s"), "the kubeconfig is broken")
	w.has(w.fails("launch", "-y", "true"), "the kubeconfig is broken")
	w.Vars["KUBECONFIG"] = w.Kubeconfig
}

func TestALaunchFailsOverToTheNextContext(t *testing.T) {
	w := newWorld(t)
	w.addContext("full", func(*api.Cluster, *api.AuthInfo) {})
	w.addPluginContext("with.plugin", "login")
	const settings = `allowed_contexts: [full, with.plugin], pricing: {cpu: 0.5}, context_configs: {
		full: {provision_timeout: 0, pod_config: {spec: {schedulerName: asleep}}},
		with.plugin: {remote_identity: LOCAL_CREDENTIALS, pod_config: {spec: {containers: [{env: [{name: WHERE, value: second}]}]}}}}`
	result := w.Run(w.launch("c", strings.ReplaceAll(settings, "\t", " "), `echo "in $WHERE"; grep command: $KUBECONFIG`)...)
	w.has(result.Output(), ` 1.00 `, `\(full\): 1 of 1 pod\(s\) found no node.*is asleep running`, "in second", `command: login$`)
	w.has(w.Must("status", "-r"), `^c +Kubernetes \(with.plugin\) .* UP `)
}

func TestAloftInAPodUsesItsAccount(t *testing.T) {
	w := newWorld(t)
	w.Kubectl("create", "serviceaccount", "inner")
	w.Kubectl("create", "rolebinding", "inner", "--clusterrole=view", "--serviceaccount="+w.Namespace+":inner")
	w.Write("task.yaml", "file_mounts: {~/aloft: "+testenv.Binary(t)+"}\nrun: ~/aloft status --kubernetes; "+
		"unset SKYPILOT_IN_CLUSTER_CONTEXT_NAME; ~/aloft check -v k8s")
	w.has(w.Must(w.launch("c", "remote_identity: inner", "task.yaml")...), `Kubernetes \(`+w.Context+`\).*tester +c +`+w.Namespace,
		"in-cluster: ok")
}

func TestGKEIsAskedWhichPoolsCanGrow(t *testing.T) {
	w := newWorld(t)
	const context = "gke_project_us-east1_prod"
	token := w.addPluginContext(context, "gke-gcloud-auth-plugin")
	var answer atomic.Value
	gke := httptest.NewServer(http.HandlerFunc(func(res http.ResponseWriter, req *http.Request) {
		if req.URL.Path != "/v1/projects/project/locations/us-east1/clusters/prod" || req.Header.Get("Authorization") != "Bearer "+token {
			t.Errorf("GKE was asked for %s, or without the token", req.URL)
		}
		fmt.Fprint(res, answer.Load())
	}))
	defer gke.Close()
	w.Vars["CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER"] = gke.URL
	plan := func(gpus string) []string {
		return w.launch("c", "autoscaler: gke, allowed_contexts: ["+context+"]", "--dryrun", "--infra", "k8s", "--gpus", gpus, "true")
	}
	answer.Store(`{"nodePools": [
		{"name": "a", "autoscaling": {"enabled": true}, "config": {"machineType": "a4-highgpu-8g",
    "accelerators": [{"acceleratorType": "nvidia-b200", "acceleratorCount": "8"}]}},
		{"name": "t", "autoscaling": {"enabled": true}, "config": {"machineType": "ct6e-standard-4t"}, "placementPolicy": {"tpuTopology": "4x4"}},
		{"name": "fixed", "config": {"accelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": "1"}]}}]}`)
	w.has(w.Must(plan("B200:8")...), "B200:8", "the autoscaler will be asked")
	w.has(w.Must(plan("tpu-v6e-16")...), `\(4 nodes\)`, "tpu-v6e-slice:4")
	w.has(w.fails(plan("T4")...), "No node pool that GKE scales would fit it")
	for _, anything := range []string{`{"autopilot": {"enabled": true}}`, "not JSON"} {
		answer.Store(anything)
		w.has(w.Must(plan("T4")...), "T4:1")
	}
}

// addProxiedContext adds a context that leads through a handler, which passes a request on by returning false.
func (w *world) addProxiedContext(name string, intercept func(http.ResponseWriter, *http.Request) bool) {
	config, err := clientcmd.BuildConfigFromFlags("", w.Kubeconfig)
	if err != nil {
		w.t.Fatal(err)
	}
	config.NextProtos = []string{"http/1.1"} // exec upgrades its connection
	server, _ := url.Parse(config.Host)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.ErrorHandler = func(res http.ResponseWriter, _ *http.Request, _ error) { res.WriteHeader(http.StatusBadGateway) }
	if proxy.Transport, err = rest.TransportFor(config); err != nil {
		w.t.Fatal(err)
	}
	front := httptest.NewServer(http.HandlerFunc(func(res http.ResponseWriter, req *http.Request) {
		if !intercept(res, req) {
			proxy.ServeHTTP(res, req)
		}
	}))
	w.t.Cleanup(func() { w.Run("down", "-ay"); front.Close() })
	w.addContext(name, func(c *api.Cluster, u *api.AuthInfo) { *c, *u = api.Cluster{Server: front.URL}, api.AuthInfo{} })
}

func TestTroubleWithTheAPINeverForgetsACluster(t *testing.T) {
	w := newWorld(t)
	var failing, emptyLists, calls, execs atomic.Int32
	w.addProxiedContext("shaky", func(res http.ResponseWriter, req *http.Request) bool {
		switch {
		case failing.Load() != 0:
			res.WriteHeader(int(failing.Load()))
		case calls.Add(1) <= 40 && calls.Load()%5 == 0, strings.HasSuffix(req.URL.Path, "worker1/exec") && execs.Add(1) <= 2:
			res.WriteHeader(http.StatusServiceUnavailable)
		case strings.HasSuffix(req.URL.Path, "/pods") && emptyLists.Add(-1) >= 0:
			res.Header().Set("Content-Type", "application/json")
			fmt.Fprint(res, `{"kind":"PodList","apiVersion":"v1","items":[]}`)
		default:
			return false
		}
		return true
	})
	w.Must(w.launch("c", "allowed_contexts: [shaky]", "--num-nodes", "2", "true")...)
	calls.Store(100)
	for _, code := range []int32{http.StatusInternalServerError, http.StatusUnauthorized, http.StatusNotFound} {
		failing.Store(code)
		w.has(w.Must("status", "-r"), `^c .* UP .*could not be asked`)
	}
	w.has(w.fails("down", "-y", "c"), "stays on record")
	failing.Store(0)
	emptyLists.Store(3)
	w.has(w.Must("status", "-r"), `^c .* UP `, "!could not")
}

func TestAScriptWhoseStreamIsCutHasNotSucceeded(t *testing.T) {
	w := newWorld(t)
	var mu sync.Mutex
	runs := map[string]int{}
	w.addProxiedContext("cut", func(_ http.ResponseWriter, req *http.Request) bool {
		mu.Lock()
		defer mu.Unlock()
		query := req.URL.Query()
		if script := strings.Join(query["command"], " "); script != "" && !strings.Contains(script, "relay") {
			if runs[req.URL.Path+script]++; runs[req.URL.Path+script] <= 2 {
				query["command"] = []string{"true"} // which is how a cut stream looks to the client
				req.URL.RawQuery = query.Encode()
			}
		}
		return false
	})
	task := w.Write("task.yaml", "{volumes: {/scratch: {size: 1Gi}}, run: 'touch /scratch/file && echo wrote'}")
	w.has(w.Must(w.launch("a", "allowed_contexts: [cut]", task)...), `\) wrote$`)
	w.has(w.fails(w.launch("b", "allowed_contexts: [cut], post_provision_runcmd: [echo prepared]", "true")...),
		`post_provision_runcmd failed on head: the connection to the pod failed before the script had ended`)
}

func TestAGatewayThatPassesOnlyWebSockets(t *testing.T) {
	w := newWorld(t)
	w.addProxiedContext("gateway", func(res http.ResponseWriter, req *http.Request) bool {
		refused := strings.HasPrefix(req.Header.Get("Upgrade"), "SPDY")
		if refused {
			res.WriteHeader(http.StatusBadRequest)
		}
		return refused
	})
	w.has(w.Must(w.launch("c", "allowed_contexts: [gateway]", "echo through")...), `\) through$`)
}

func TestCallsGrowNoFasterThanNodes(t *testing.T) {
	w := newWorld(t)
	var calls atomic.Int32
	w.addProxiedContext("counted", func(http.ResponseWriter, *http.Request) bool { calls.Add(1); return false })
	count := func(nodes int) int32 {
		calls.Store(0)
		w.Must(w.launch(fmt.Sprint("c", nodes), "allowed_contexts: [counted]", "--cpus", "0.1", "--num-nodes", fmt.Sprint(nodes), "true")...)
		return calls.Load()
	}
	// Each node takes a pod, a Service and an exec. A slow start adds a list and a watch of events.
	if one, six := count(1), count(6); six-one > 3*5+4 {
		t.Errorf("one node takes %d calls, and six take %d", one, six)
	}
}

func TestAControllerDoesWithoutTheUsersCredentialPlugin(t *testing.T) {
	w := newWorld(t)
	w.addPluginContext("plugged", "cloud-login")
	// Its claim is one that only root can open, and its image's user is not root.
	w.Write("~/.aloft/config.yaml", `
kubernetes: {allowed_contexts: [plugged], remote_identity: LOCAL_CREDENTIALS, default_image: `+image()+`}
tools: {supply: false}
jobs: {controller: {high_availability: true, resources: {infra: k8s, cpus: 0.2, memory: 0.3, disk_size: 1}}}`)
	w.has(w.Must("jobs", "launch", "-y", "--infra", "k8s", `grep -c cloud-login "$KUBECONFIG" && echo has the kubeconfig`),
		`\) has the kubeconfig$`)
	down := w.Command("down", "-y", "sky-jobs-controller-0123abcd")
	down.Stdin = strings.NewReader("delete\n")
	testenv.Eventually(t, patience, func() error { // the job's own pod goes first
		return match(`\A\z`, w.Kubectl("get", "pods", "-o", "name", "-l", "!pod-template-hash"))
	})
	if result := testenv.Capture(t, down); result.Code != 0 {
		t.Error(result.Output())
	}
}
