// Package kind_test runs `aloft local` with the real kind. Scripts play Docker, kubectl and Helm.
package kind_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// machine has the programs that the command needs, and no others.
type machine struct {
	*testenv.User
	t   *testing.T
	bin string
}

func equip(t *testing.T, u *testenv.User) machine {
	m := machine{u, t, t.TempDir()}
	m.Vars["PATH"], m.Vars["PLAY"], m.Vars["KIND_EXPERIMENTAL_PROVIDER"] = m.bin, t.TempDir(), "docker"
	m.link("kind", testenv.Server(t, "kind", "kind"))
	m.link("docker", filepath.Join(testenv.Root(), "test/kind/testdata/docker"))
	for _, name := range []string{"cat", "sed", "rm"} {
		m.link(name, "/bin/"+name)
	}
	m.play("kubectl")
	return m
}

func (m machine) link(name, program string) {
	if err := os.Symlink(program, filepath.Join(m.bin, name)); err != nil {
		m.t.Fatal(err)
	}
}

func (m machine) play(name string) {
	m.link(name, filepath.Join(testenv.Root(), "test/kind/testdata/program"))
}

func (m machine) read(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(m.Vars[dir], name))
	return string(text)
}

func (m machine) refuses(want string, args ...string) {
	m.t.Helper()
	result := m.Run(append([]string{"local", "up"}, args...)...)
	if result.Code == 0 || !strings.Contains(result.Stderr, want) || m.read("PLAY", "cluster") != "" {
		m.t.Errorf("want no cluster, and %q in:\n%s", want, result.Output())
	}
}

func TestUpAndDown(t *testing.T) {
	t.Parallel()
	m := equip(t, testenv.NewUser(t))
	testenv.Match(t, m.Must("local", "up"), `skypilot created successfully, on host port range 30000-30099`)
	testenv.Match(t, m.read("PLAY", "kubeadm.conf"), `(?s)service-node-port-range: 30000-30099.*ingress-ready=true`)
	testenv.Match(t, m.read("PLAY", "calls"), `127.0.0.1:30000:30000/TCP.*127.0.0.1:30099:30099/TCP.*kubectl --context kind-skypilot apply`)
	testenv.Match(t, m.read("HOME", ".kube/config"), `current-context: kind-skypilot`)

	m.Write("~/.kube/config", "")
	m.Vars["OFFLINE"] = "1"
	again := m.Run("local", "up", "--async").Output()
	testenv.Match(t, again, `already exists`)
	testenv.Match(t, again, `cannot open ports.*no route`)
	testenv.Match(t, m.read("HOME", ".kube/config"), `current-context: kind-skypilot`)
	if calls := m.read("PLAY", "calls"); strings.Count(calls, "docker run") != 1 || strings.Contains(calls, "nvidia") {
		t.Errorf("want one container, with no GPUs:\n%s", calls)
	}

	testenv.Match(t, m.Must("local", "down", "--name", "other"), `other does not exist`)
	testenv.Match(t, m.Must("local", "down"), `skypilot removed`)
	if left := m.read("PLAY", "cluster") + m.read("HOME", ".kube/config"); strings.Contains(left, "skypilot") {
		t.Errorf("this is left:\n%s", left)
	}
}

func TestGPUs(t *testing.T) {
	t.Parallel()
	m := equip(t, testenv.NewUser(t))
	m.play("nvidia-smi")
	m.refuses("needs helm, so install that first; or pass --no-gpus")
	m.play("helm")
	m.refuses("Docker's default runtime")
	m.Vars["RUNTIME"] = "nvidia"
	m.Must("local", "up", "--name", "big", "--port-start", "31500")
	testenv.Match(t, m.read("PLAY", "calls"),
		`(?s)/dev/null:/var/run/nvidia-container-devices/all.*31599:31599.*helm upgrade [^\n]*--kube-context kind-big`)
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	m := equip(t, testenv.NewUser(t))
	m.refuses("cannot name a cluster", "--name", "--Big")
	m.refuses("from 1024 to 65436", "--port-start", "65437")
	m.Vars["TAKEN"] = "1"
	m.refuses("from 30000 to 30099 is taken")
	m.Vars["PATH"] = t.TempDir()
	m.refuses("needs kind and docker")
}

// The lab plays the cluster that kind made.
func TestDownForgetsTheClustersOnIt(t *testing.T) {
	t.Parallel()
	lab := testenv.Kubernetes(t)
	sh, _, _ := testenv.Images()
	u := lab.NewUser(sh)
	kubeconfig := filepath.Join(u.Home, "kubeconfig")
	u.Write(kubeconfig, lab.Kubectl("config", "view", "--raw", "--minify"))
	u.Vars["KUBECONFIG"] = kubeconfig
	current := strings.TrimSpace(lab.Kubectl("config", "current-context"))
	lab.Kubectl("--kubeconfig", kubeconfig, "config", "rename-context", current, "kind-skypilot")
	u.Must("launch", "-y", "-c", "there", "--infra", "k8s")
	u.Must("launch", "-y", "-c", "here", "--infra", "local")
	m := equip(t, u)
	m.Write(filepath.Join(m.Vars["PLAY"], "cluster"), "skypilot\n")
	m.Must("local", "down")
	if left := m.Must("status"); strings.Contains(left, "there") || !strings.Contains(left, "here") {
		t.Errorf("want only the cluster on this machine:\n%s", left)
	}
}
