package testenv

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Cluster is a Kubernetes cluster, with a namespace that belongs to one test.
type Cluster struct {
	// Kubeconfig is a file whose only context selects the namespace.
	Kubeconfig string
	Context    string
	Namespace  string

	t testing.TB
}

// Images are the images to test with: one with only sh, one with bash, and one whose user is not root.
func Images() (sh, bash, nonRoot string) {
	return cmp.Or(os.Getenv("ALOFT_TEST_IMAGE_SH"), "lab.test/busybox:1"),
		cmp.Or(os.Getenv("ALOFT_TEST_IMAGE_BASH"), "lab.test/bash:1"),
		cmp.Or(os.Getenv("ALOFT_TEST_IMAGE_NONROOT"), "lab.test/nonroot:1")
}

// Kubernetes gives the test a namespace in the cluster that ALOFT_TEST_KUBECONFIG
// names. Call it before NewUser, so that clusters are removed before the namespace is.
func Kubernetes(t testing.TB) *Cluster {
	t.Helper()
	return kubernetes(t, syscall.LOCK_SH)
}

// KubernetesAlone is Kubernetes for a test that disturbs nodes. No other test,
// of any process, uses the cluster until it ends. The Makefile knows such a test by WholeLab in its name.
func KubernetesAlone(t testing.TB) *Cluster {
	t.Helper()
	c := kubernetes(t, syscall.LOCK_EX)
	// A node that is ready again keeps its taints for some seconds, which would fail the next test.
	t.Cleanup(func() {
		for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(500 * time.Millisecond) {
			taints := c.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].spec.taints[*].key}")
			if !strings.Contains(taints, "node.kubernetes.io/") {
				return
			} else if time.Now().After(deadline) {
				t.Errorf("the test left nodes with the taints %s", taints)
				return
			}
		}
	})
	return c
}

func kubernetes(t testing.TB, lock int) *Cluster {
	t.Helper()
	source := os.Getenv("ALOFT_TEST_KUBECONFIG")
	Need(t, source != "", `this test needs Kubernetes: run eval "$(lab/kubelab up)" as root, `+
		`or set ALOFT_TEST_KUBECONFIG to any kubeconfig (lab/README.md)`)
	NeedPrograms(t, "kubectl")

	// Everyone passes the gate, and one who waits to be alone holds it, so is not starved.
	gate := flock(t, "aloft-test-cluster.gate", syscall.LOCK_EX)
	held := flock(t, "aloft-test-cluster.lock", lock)
	_ = gate.Close()
	t.Cleanup(func() { _ = held.Close() })

	flat, err := flatKubeconfig()
	if err != nil {
		t.Fatalf("reading %s with kubectl: %v", source, err)
	}
	dir := t.TempDir()
	c := &Cluster{Kubeconfig: filepath.Join(dir, "kubeconfig"), Namespace: "test-" + strings.ToLower(rand.Text()[:8]), t: t}
	_, rest, _ := strings.Cut(string(flat), "current-context: ")
	c.Context, _, _ = strings.Cut(rest, "\n")
	own, objects := contextsUser.ReplaceAll(flat, []byte("    namespace: "+c.Namespace+"\n    user: ")), filepath.Join(dir, "namespace.yaml")
	err = errors.Join(os.WriteFile(c.Kubeconfig, own, 0o600), os.WriteFile(objects, fmt.Appendf(nil, namespace, c.Namespace), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	c.Apply(objects)
	t.Cleanup(func() { c.Kubectl("delete", "namespace", c.Namespace, "--wait=false", "--ignore-not-found") })
	return c
}

// namespace comes with the account that its pods need, so that no test waits for Kubernetes to make that.
const namespace = `---
{apiVersion: v1, kind: Namespace, metadata: {name: %s}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`

// flatKubeconfig has one context, and names no other file. It is read once, as kubectl is slow to start.
var flatKubeconfig = sync.OnceValues(func() ([]byte, error) {
	source := os.Getenv("ALOFT_TEST_KUBECONFIG")
	return exec.CommandContext(context.Background(), "kubectl", "--kubeconfig", source, "config", "view", "--flatten", "--minify").Output()
})

// contextsUser finds the line of flatKubeconfig that names the context's user, with the namespace before it.
var contextsUser = regexp.MustCompile(`(?m)^(    namespace: .*\n)?    user: `)

func flock(t testing.TB, name string, how int) *os.File {
	t.Helper()
	file, err := os.OpenFile(filepath.Join(os.TempDir(), name), os.O_RDONLY|os.O_CREATE, 0o644)
	if err == nil {
		err = syscall.Flock(int(file.Fd()), how) // go test's own timeout bounds this
	}
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// Kubectl runs a kubectl command that must succeed, and returns its output.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	flags := []string{"--kubeconfig", c.Kubeconfig, "--cache-dir", filepath.Join(SharedDir(), "kubectl")}
	cmd := exec.CommandContext(ctx, "kubectl", append(flags, args...)...)
	cmd.Env = append(os.Environ(), "GOGC=off", "GOMAXPROCS=1") // a quarter less CPU, on thousands of runs
	result := Capture(c.t, cmd)
	if result.Code != 0 {
		c.t.Fatalf("kubectl %q: %s", args, result.Output())
	}
	return result.Stdout
}

// Apply makes the objects in a file. It leaves the work to the server, as kubectl would first download and parse the API's schema.
func (c *Cluster) Apply(path string, flags ...string) string {
	c.t.Helper()
	return c.Kubectl(append([]string{"apply", "--server-side", "--force-conflicts", "--validate=false", "-f", path}, flags...)...)
}

// NewUser makes a user of the cluster, whose default image is the given one.
func (c *Cluster) NewUser(image string) *User {
	c.t.Helper()
	u := NewUser(c.t)
	u.Vars["KUBECONFIG"] = c.Kubeconfig
	u.Write("~/.aloft/config.yaml", fmt.Sprintf("kubernetes:\n  default_image: %s\n  default_gpu_image: %[1]s\n", image))
	return u
}

// Leftovers lists the objects in the namespace that neither Kubernetes nor NewLimitedUser put there.
func (c *Cluster) Leftovers() []string {
	c.t.Helper()
	var left []string
	const kinds = "pods,services,configmaps,secrets,serviceaccounts,roles,rolebindings,ingresses,pvc"
	for _, name := range strings.Fields(c.Kubectl("get", "-o", "name", kinds)) {
		if name != "configmap/kube-root-ca.crt" && name != "serviceaccount/default" && !strings.HasSuffix(name, "/aloft") {
			left = append(left, name)
		}
	}
	return left
}

// Kubelab is the script that runs the lab.
func Kubelab() string { return filepath.Join(Root(), "lab", "kubelab") }

// OnLabNetwork has a user's commands run on the lab's network, which has no way out.
func (c *Cluster) OnLabNetwork(u *User) {
	u.Wrap = func(cmd *exec.Cmd) *exec.Cmd {
		// kubelab sets a KUBECONFIG of its own, which would lead out of the test's namespace.
		cmd.Path, cmd.Args = Kubelab(), append([]string{Kubelab(), "exec", "env", "KUBECONFIG=" + c.Kubeconfig}, cmd.Args...)
		return cmd
	}
}
