//go:build bench

package soak_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// user reaches Kubernetes and Slurm through relays that can be cut, and signs in to Kubernetes with tokens that expire.
type user struct {
	*testenv.User
	t                     *testing.T
	cluster               *testenv.Cluster
	slurm                 *testenv.SlurmAccount
	toKubernetes, toSlurm *relay
	tokens                int
	endpoint              string

	mu     sync.Mutex
	counts map[string]int
}

const kubeconfig = `{apiVersion: v1, kind: Config, current-context: lab,
  clusters: [{name: lab, cluster: {server: "https://%s", certificate-authority-data: %s}}],
  contexts: [{name: lab, context: {cluster: lab, user: me, namespace: %s}}],
  users: [{name: me, user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: cat, args: [%q]}}}]}`

func newUser(t *testing.T) *user {
	u := &user{t: t, cluster: testenv.Kubernetes(t), slurm: testenv.Slurm(t), counts: map[string]int{}}
	cluster, socket := u.cluster, filepath.Join(os.Getenv("ALOFT_TEST_SLURM"), "ssh.sock")
	field := func(name string) string {
		return cluster.Kubectl("config", "view", "--raw", "-o", "jsonpath={.clusters[0].cluster."+name+"}")
	}
	u.toKubernetes, u.toSlurm = newRelay(t, "tcp", strings.TrimPrefix(field("server"), "https://")), newRelay(t, "unix", socket)
	cluster.Kubectl("create", "serviceaccount", "aloft")
	cluster.Kubectl("create", "clusterrolebinding", cluster.Namespace, "--clusterrole=cluster-admin",
		"--serviceaccount="+cluster.Namespace+":aloft")
	t.Cleanup(func() {
		cluster.Kubectl("delete", "clusterrolebinding", cluster.Namespace)
		cluster.Kubectl("delete", "secret", fmt.Sprint("token-", u.tokens))
		if left := append(cluster.Leftovers(), u.slurm.Leftovers("")...); len(left) > 0 {
			t.Errorf("left behind: %q", left)
		}
	})

	sh, _, _ := testenv.Images()
	u.User = cluster.NewUser(sh)
	u.Write(".sky.yaml", "tools: {supply: false}\n")
	u.Write("~/.slurm/config",
		strings.Replace(u.slurm.HostBlock(testenv.SlurmCluster, u.slurm.Name), "UNIX-CONNECT:"+socket, "TCP:"+u.toSlurm.address, 1))
	u.Vars["KUBECONFIG"] = u.Write("~/kubeconfig",
		fmt.Sprintf(kubeconfig, u.toKubernetes.address, field("certificate-authority-data"), cluster.Namespace, u.renewToken()))
	t.Cleanup(func() {
		u.Run("jobs", "cancel", "--all", "--yes")
		u.Must("jobs", "pool", "down", "--all", "--yes")
		u.Must("serve", "down", "--all", "--yes")
		u.Must("api", "stop")
	})
	return u
}

// renewToken writes a token that lasts until its secret is deleted, and returns the file.
func (u *user) renewToken() string {
	u.tokens++
	secret := fmt.Sprint("token-", u.tokens)
	u.cluster.Kubectl("create", "secret", "generic", secret)
	token := u.cluster.Kubectl("create", "token", "aloft", "--duration=24h", "--bound-object-kind=Secret", "--bound-object-name="+secret)
	const credential = `{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": %q}}`
	return u.Write("~/credential.json", fmt.Sprintf(credential, strings.TrimSpace(token)))
}

func (u *user) count(what string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.counts[what]++
}

// try runs a command that a fault may spoil.
func (u *user) try(what string, args ...string) {
	if result := u.Run(args...); result.Code != 0 {
		u.t.Logf("%s %q: %s", time.Now().Format(time.TimeOnly), args, strings.TrimSpace(result.Stderr))
		what += ", failed"
	}
	u.count(what)
}

func (u *user) request(int) {
	if u.get() != nil {
		u.count("requests, failed")
	} else {
		u.count("requests")
	}
}

func (u *user) get() error {
	ctx, cancel := context.WithTimeout(u.t.Context(), 10*time.Second)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, u.endpoint+"/index.html", nil)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if body, _ := io.ReadAll(reply.Body); string(body) != "hello\n" {
		return fmt.Errorf("%s: %s", reply.Status, body)
	}
	return nil
}

// serverPID is 0 while the user has no server.
func (u *user) serverPID() int {
	var notice struct{ PID int }
	text, _ := os.ReadFile(filepath.Join(u.Vars.StateDir(), "server", "private.json"))
	_ = json.Unmarshal(text, &notice)
	return notice.PID
}
