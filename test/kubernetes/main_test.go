// Package kubernetes_test provokes each thing that can happen on Kubernetes, and
// checks what the real binary makes of it. Where the lab has no controller for
// something, the test plays its part through the real API server.
package kubernetes_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the tests mostly wait; the command line still wins
	os.Exit(m.Run())
}

// world is one user, with a namespace of their own that must be empty of aloft's objects in the end.
type world struct {
	*testenv.Cluster
	*testenv.User
	t *testing.T
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return enter(t, testenv.Kubernetes(t), (*testenv.Cluster).NewUser)
}

func enter(t *testing.T, cluster *testenv.Cluster, newUser func(*testenv.Cluster, string) *testenv.User) *world {
	t.Cleanup(func() {
		if left := cluster.Kubectl("get", "pods,services,configmaps,secrets,serviceaccounts,roles,rolebindings,ingresses", "-l",
			"aloft.run/cluster", "-o", "name"); left != "" {
			t.Errorf("down left %s", left)
		}
	})
	_, _, image := testenv.Images()
	user := newUser(cluster, image)
	user.Vars["SKYPILOT_USER_ID"] = "0123abcd"
	return &world{cluster, user, t}
}

// head is the name of a cluster's first pod.
func head(cluster string) string { return cluster + "-0123abcd-head" }

func (w *world) has(text string, patterns ...string) {
	w.t.Helper()
	testenv.Match(w.t, text, patterns...)
}

// launch is the arguments that launch a cluster, with YAML to go under kubernetes: in the config.
func (w *world) launch(name, settings string, more ...string) []string {
	file := w.Write(name+".config.yaml", "kubernetes: {"+settings+"}")
	return append([]string{"launch", "-y", "-c", name, "--config", file}, more...)
}

// fails runs a command that must fail, and returns all that it printed.
func (w *world) fails(args ...string) string {
	w.t.Helper()
	result := w.Run(args...)
	if result.Code == 0 {
		w.t.Errorf("aloft %q succeeded:\n%s", args, result.Output())
	}
	return result.Output()
}

// until repeats a command until its output matches.
func (w *world) until(pattern string, args ...string) (output string) {
	w.t.Helper()
	testenv.Eventually(w.t, patience, func() error {
		output = w.Run(args...).Output()
		return match(pattern, output)
	})
	return output
}

func match(pattern, text string) error {
	if !regexp.MustCompile("(?ms)" + pattern).MatchString(text) {
		return fmt.Errorf("want %s in:\n%s", pattern, text)
	}
	return nil
}

func (w *world) apply(manifest string) {
	w.t.Helper()
	w.Apply(w.Write("manifest.yaml", manifest))
}

// applyGlobal applies objects outside the namespace, and deletes them after the test.
func (w *world) applyGlobal(manifest string) {
	w.t.Helper()
	path := w.Write(filepath.Join(w.t.TempDir(), "global.yaml"), manifest)
	w.Apply(path)
	w.t.Cleanup(func() {
		w.Run("down", "-ay") // the clusters may depend on them
		w.Kubectl("delete", "-f", path, "--wait=false", "--ignore-not-found")
	})
}

func (w *world) read(path string) string {
	w.t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		w.t.Fatal(err)
	}
	return string(text)
}

func (w *world) get(object, jsonPath string) string {
	w.t.Helper()
	return w.Kubectl("get", object, "-o", "jsonpath="+jsonPath)
}

// running is a command in the background.
type running struct {
	w   *world
	cmd *exec.Cmd

	mu     sync.Mutex
	output bytes.Buffer
}

func (w *world) start(args ...string) *running {
	r := &running{w: w, cmd: w.Command(args...)}
	r.cmd.Stdout, r.cmd.Stderr = r, r
	if err := r.cmd.Start(); err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { _ = r.cmd.Process.Kill(); _ = r.cmd.Wait() })
	return r
}

func (r *running) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.Write(p)
}

func (r *running) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.String()
}

// says waits for the command to print something.
func (r *running) says(pattern string) {
	r.w.t.Helper()
	testenv.Eventually(r.w.t, patience, func() error { return match(pattern, r.String()) })
}

// succeeds waits for the command to end well, and returns what it printed.
func (r *running) succeeds() string {
	r.w.t.Helper()
	if err := r.cmd.Wait(); err != nil {
		r.w.t.Errorf("%v:\n%s", err, r)
	}
	return r.String()
}

// kubelab runs a command of the lab.
func (w *world) kubelab(args ...string) string {
	w.t.Helper()
	result := testenv.Capture(w.t, w.Program(testenv.Kubelab(), args...))
	if result.Code != 0 {
		w.t.Fatalf("kubelab %q: %s", args, result.Output())
	}
	return result.Stdout
}

// needLab skips a test that relies on the lab's own nodes.
func (w *world) needLab() {
	testenv.Need(w.t, w.Context == "lab" && os.Geteuid() == 0, "this test needs the lab itself, and root (lab/README.md)")
}

func image() string {
	_, _, nonRoot := testenv.Images()
	return nonRoot
}
