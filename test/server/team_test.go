// Package server_test runs real servers, and reaches them with the real command line.
package server_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// onKubernetes returns someone with a namespace, who is to run a server with more config.
func onKubernetes(t *testing.T, settings string) (*testenv.Cluster, *testenv.User) {
	cluster := testenv.Kubernetes(t)
	t.Cleanup(func() {
		if left := cluster.Leftovers(); len(left) > 0 {
			t.Errorf("these leaked: %v", left)
		}
	})
	_, bash, _ := testenv.Images()
	admin := cluster.NewUser(bash)
	admin.Write("~/.sky/config.yaml", settings)
	return cluster, admin
}

func refused(t *testing.T, user *testenv.User, why string, args ...string) {
	t.Helper()
	if result := user.Run(args...); result.Code == 0 || !strings.Contains(result.Stderr, why) {
		t.Errorf("aloft %q exited with %d, and should have said %q:\n%s", args, result.Code, why, result.Output())
	}
}

func says(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

func TestUsersAreKeptApart(t *testing.T) {
	t.Parallel()
	cluster, admin := onKubernetes(t, `
api_server: {max_upload_mb: 1}
workspaces:
  secret: {private: true, allowed_users: [ann]}
  own: {kubernetes: {namespace: of-the-server}}
  none: {kubernetes: {disabled: true}}`)
	admin.Vars["ALOFT_POD_NAMESPACE"] = "of-the-server"
	server := admin.StartAPIServer()
	ann, bob := server.NewMember("ann", "user"), server.NewMember("bob", "user")

	ann.Write("project/notes", "marker-in-a-file")
	ann.Must("workspace", "use", "secret")
	says(t, ann.Must("launch", "-y", "-c", "dev", "--workdir", "project", "--secret", "KEY=marker-in-a-secret", "cat notes"),
		"marker-in-a-file")
	says(t, ann.Must("status", "-v"), "secret")
	if listed := bob.Must("status", "-u"); strings.Contains(listed, "dev") {
		t.Errorf("bob sees into a private workspace:\n%s", listed)
	}
	for _, args := range [][]string{
		{"logs", "dev"}, {"ssh", "dev", "true"}, {"ssh-proxy", "dev"}, {"cp", "dev:notes", "."},
		{"exec", "dev", "true"}, {"launch", "-y", "-c", "dev"},
	} {
		refused(t, bob, "someone else's", args...)
	}
	says(t, admin.Must("ssh", "dev", "cat sky_workdir/notes"), "marker-in-a-file")
	refused(t, bob, "no workspace", "launch", "-y", "-w", "secret")
	refused(t, bob, "disabled in the workspace none", "launch", "-y", "-w", "none")
	refused(t, bob, "server's own namespace", "launch", "-y", "-w", "own")
	refused(t, admin, "no task on its own host", "launch", "-y", "--infra", "local")
	refused(t, admin, "kubeconfig to no pod", "launch", "-y", "--config", "kubernetes.remote_identity=LOCAL_CREDENTIALS")
	refused(t, bob, "hostPID", "launch", "-y", "--config", "kubernetes.pod_config={spec: {hostPID: true}}")
	bob.Write("big/file", strings.Repeat("x", 2<<20))
	refused(t, bob, "limit of 1 MiB", "launch", "-y", "--workdir", "big")
	if pods := strings.Fields(cluster.Kubectl("get", "pods", "-o", "name")); len(pods) != 1 {
		t.Errorf("refused launches made pods: %v", pods)
	}

	token := strings.TrimSpace(ann.Must("api", "tokens", "create"))
	kept, _ := filepath.Glob(filepath.Join(admin.Vars.StateDir(), "state.db*"))
	for _, path := range append(kept, filepath.Join(admin.Vars.StateDir(), "server", "server.log")) {
		if data, _ := os.ReadFile(path); len(kept) == 0 || bytes.Contains(data, []byte("marker-in")) || bytes.Contains(data, []byte(token)) {
			t.Errorf("%s holds a secret in the clear", path)
		}
	}
	says(t, admin.Must("api", "audit", "--user", "ann"), "clusters/launch", "tokens/create")

	// A team that loses its database finds its clusters again.
	admin.Must("api", "stop")
	for _, path := range kept {
		_ = os.Remove(path)
	}
	ann = admin.StartAPIServer().NewMember("ann", "user")
	says(t, ann.Must("status", "--discover"), "dev")
	ann.Must("down", "-y", "dev")
}

func TestLimitsHoldForLaunchesAtOnce(t *testing.T) {
	t.Parallel()
	cluster, admin := onKubernetes(t, "limits: {clusters: 1, gpus: 1, hourly_cost: 5}\nkubernetes: {pricing: {cpu: 1}}")
	server := admin.StartAPIServer()
	ann, viewer := server.NewMember("ann", "user"), server.NewMember("vi", "viewer")
	refused(t, ann, "limits.gpus is 1", "launch", "-y", "--gpus", "H100:2", "--cpus", "1")
	refused(t, ann, "limits.hourly_cost is 5", "launch", "-y", "--cpus", "3", "--num-nodes", "2")
	results := make([]testenv.Result, 4)
	var launches sync.WaitGroup
	for i := range results {
		launches.Go(func() { results[i] = ann.Run("launch", "-y", "--cpus", "1", "-c", fmt.Sprint("c", i)) })
	}
	launches.Wait()
	if refusals := strings.Count(fmt.Sprint(results), "limits.clusters is 1"); refusals != len(results)-1 {
		t.Errorf("%d were refused: %v", refusals, results)
	}
	if pods := strings.Fields(cluster.Kubectl("get", "pods", "-o", "name")); len(pods) != 1 {
		t.Errorf("the pods are %v", pods)
	}
	for _, flags := range [][]string{{"-u", "-v"}, {"-u", "-o", "json"}} {
		if shown := viewer.Must(append([]string{"status"}, flags...)...); !strings.Contains(shown, "ann") || strings.Contains(shown, "--cpus") {
			t.Errorf("a viewer must see whose it is, but not its command:\n%s", shown)
		}
	}
	says(t, ann.Must("api", "info"), "1 of 1 clusters", "$1.00 of $5.00 an hour")

	admin.Write("~/.sky/config.yaml", "limits: {clusters: 1, users: {ann: {clusters: 2}}}")
	testenv.Eventually(t, time.Minute, func() error {
		if result := ann.Run("launch", "--dryrun"); result.Code != 0 {
			return fmt.Errorf("the new limit was not taken up: %s", result.Stderr)
		}
		return nil
	})
}

// policy answers as SkyPilot's own example does: with an object inside a JSON string.
func policy(t *testing.T, side string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var text string
		var request struct {
			Task     string `json:"task"`
			Config   string `json:"skypilot_config"`
			User     string `json:"user"`
			AtClient bool   `json:"at_client_side"`
		}
		_ = json.NewDecoder(r.Body).Decode(&text)
		if json.Unmarshal([]byte(text), &request) != nil || strings.Contains(text, "hunter2") || request.AtClient != (side == "client") {
			t.Errorf("the %s's policy was sent %s", side, text)
		}
		if strings.Contains(request.Task, "forbidden") && side == "server" {
			http.Error(w, "not for "+request.User, http.StatusBadRequest)
			return
		}
		request.Task = strings.Replace(request.Task, "SEEN_BY", side+" SEEN_BY", 1)
		if side == "server" {
			request.Config = strings.Replace(request.Config, "kubernetes:\n",
				"kubernetes:\n  custom_metadata: {labels: {policy.test/seen: it}}\n", 1)
		}
		answer, _ := json.Marshal(request)
		_ = json.NewEncoder(w).Encode(string(answer))
	}))
	t.Cleanup(server.Close)
	return "admin_policy: " + server.URL
}

func TestAdminPolicy(t *testing.T) {
	t.Parallel()
	cluster, admin := onKubernetes(t, policy(t, "server"))
	admin.Write("~/.config/gcloud/application_default_credentials.json", `{"type": "authorized_user", "refresh_token": "the-servers"}`)
	ann := admin.StartAPIServer().NewMember("ann", "user")
	ann.Write("~/.sky/config.yaml", policy(t, "client"))
	ann.Write("project/a", "in-workdir ")
	ann.Write("b", "in-mount ")
	ann.Write("task.yaml", "workdir: project\nfile_mounts: {~/b: b}\nrun: echo SEEN_BY $(cat a ~/b) $GIVEN $KEY")
	says(t, ann.Must("launch", "-y", "-c", "dev", "task.yaml", "--env", "GIVEN=by-a-flag", "--secret", "KEY=hunter2"),
		"client server SEEN_BY in-workdir in-mount by-a-flag hunter2")
	says(t, cluster.Kubectl("get", "pods", "-l", "policy.test/seen=it", "-o", "name"), "dev")
	if shown := ann.Must("status", "-o", "json"); !strings.Contains(shown, "GIVEN: by-a-flag") || strings.Contains(shown, "hunter2") {
		t.Errorf("want the env and not the secret in: %s", shown)
	}
	refused(t, ann, `name: "ann"`, "exec", "dev", "echo forbidden")

	// A task gets its user's credentials, past both policies, and never the server's.
	ann.Write("named.yaml", "credentials: gcp\nrun: cat $BOTO_CONFIG")
	refused(t, ann, "credentials for gcp: none were found", "exec", "dev", "named.yaml")
	ann.Write("~/.config/gcloud/application_default_credentials.json", `{"type": "authorized_user", "refresh_token": "anns-own"}`)
	says(t, ann.Must("exec", "dev", "named.yaml"), "gs_oauth2_refresh_token = anns-own")
}
