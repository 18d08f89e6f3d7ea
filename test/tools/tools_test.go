// Package tools_test runs real conda, pip, uv, rsync and OpenMPI on Debian images
// that lack them, from mirrors inside the lab.
package tools_test

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

const (
	debian = "lab.test/debian:1"
	// debianWithPython runs as user 1000, and has python3 but no pip.
	debianWithPython = "lab.test/debian-python:1"
)

func needExtras(t *testing.T) (channel string) {
	channel = os.Getenv("ALOFT_TEST_CHANNEL")
	testenv.Need(t, channel != "", `this test needs the lab's Debian images and conda channel: run eval "$(lab/extras)"`)
	return channel
}

// wheel is a Python package named greeting.
func wheel() string {
	var archive bytes.Buffer
	zipper := zip.NewWriter(&archive)
	for name, text := range map[string]string{
		"greeting.py":                     "TEXT = 'hello from the wheel'\n",
		"greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
		"greeting-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"greeting-1.0.dist-info/RECORD":   "",
	} {
		file, _ := zipper.Create(name)
		_, _ = file.Write([]byte(text))
	}
	_ = zipper.Close()
	return archive.String()
}

type mirroredUser struct {
	*testenv.User
	t *testing.T
}

// withMirrors makes a user whose config names a conda channel and a Python index that are served inside the lab.
func withMirrors(t *testing.T, image string) mirroredUser {
	t.Parallel()
	channel := needExtras(t)
	user := testenv.Kubernetes(t).NewUser(image)
	user.Write("www/simple/greeting/greeting-1.0-py3-none-any.whl", wheel())
	user.Write("www/simple/greeting/index.html", `<a href="greeting-1.0-py3-none-any.whl">greeting-1.0-py3-none-any.whl</a>`)
	mamba, err := os.ReadFile(filepath.Join(channel, "micromamba"))
	if err == nil {
		err = os.Symlink(channel, filepath.Join(user.Dir, "www", "conda"))
	}
	if err != nil {
		t.Fatal(err)
	}

	kubelab, address := filepath.Join(testenv.Root(), "lab", "kubelab"), fmt.Sprint("10.89.0.1:", 20000+rand.IntN(9000))
	server := user.Program(kubelab, "exec", "busybox", "httpd", "-f", "-vv", "-p", address, "-h", "www")
	if server.Stderr, err = os.Create(filepath.Join(user.Dir, "requests")); err == nil {
		err = server.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	testenv.Eventually(t, time.Minute, func() error {
		return user.Program(kubelab, "exec", "busybox", "nc", "10.89.0.1", strings.Split(address, ":")[1], "-e", "true").Run()
	})
	user.Write(".sky.yaml", fmt.Sprintf(`tools:
  conda_channel: http://%s/conda
  micromamba_url: "http://%[1]s/conda/micromamba#sha256=%x"
  pip_index_url: http://%[1]s/simple
`, address, sha256.Sum256(mamba)))
	return mirroredUser{user, t}
}

// downloads counts the requests that the mirrors have had.
func (u mirroredUser) downloads() int {
	log, _ := os.ReadFile(filepath.Join(u.Dir, "requests"))
	return bytes.Count(log, []byte("url:"))
}

func (u mirroredUser) wantAll(output string, wanted ...string) {
	u.t.Helper()
	for _, want := range wanted {
		if !strings.Contains(output, want) {
			u.t.Fatalf("the output lacks %q:\n%s", want, output)
		}
	}
}

const condaAndPip = `
setup: |
  set -e
  pip install greeting
  conda create -y -q -n work -c conda-forge python=3.10 six
run: |
  set -e
  python -c 'import greeting, sys; print(greeting.TEXT, "in", sys.executable)'
  conda activate work
  python -c 'import six, sys; print("six in", sys.prefix)'
  bash -c 'conda deactivate && echo a child script has conda too'
`

func TestAsRootWithNoPython(t *testing.T) {
	u := withMirrors(t, debian)
	u.wantAll(u.Must("launch", "-y", "-c", "dev", "sudo -E A=b sh -c 'echo $A is $(id -u)'"), "this node has no sudo", "b is 0")
	if n := u.downloads(); n > 0 {
		t.Errorf("a task that needs no download made %d", n)
	}

	u.Write("task.yaml", condaAndPip)
	u.wantAll(u.Must("launch", "-y", "-c", "dev", "task.yaml"), "aloft: this node has no conda",
		"hello from the wheel in /root/miniconda3/bin/python", "six in /root/miniconda3/envs/work", "a child script has conda too")
	before := u.downloads()
	if again := u.Must("exec", "dev", "task.yaml"); strings.Contains(again, "aloft: ") || u.downloads() != before || before == 0 {
		t.Errorf("the second job supplied again:\n%s", again)
	}
	u.wantAll(u.Must("ssh", "dev", "conda activate work && which python"), "/root/miniconda3/envs/work/bin/python")
	u.wantAll(u.Must("exec", "dev", "uv venv -q && . .venv/bin/activate && uv pip install greeting && python -c 'import greeting; print(greeting.TEXT)'"),
		"this node has no uv", "hello from the wheel")

	// The real rsync client, to a node that has no rsync.
	u.Write("tree/file", "by rsync\n")
	if result := testenv.Capture(t, u.Program("rsync", "-a", "-e", "ssh -F "+filepath.Join(u.Home, ".ssh", "config"), "tree", "dev:")); result.Code != 0 {
		t.Fatal(result.Output())
	}
	u.wantAll(u.Must("ssh", "dev", "cat tree/file"), "by rsync")
}

func TestAsAUserWithTheImagesOwnPython(t *testing.T) {
	u := withMirrors(t, debianWithPython)
	u.Write("task.yaml", condaAndPip)
	u.wantAll(u.Must("launch", "-y", "-c", "dev", "task.yaml"), "hello from the wheel in /usr/bin/python3", "six in /home/user/miniconda3/envs/work")
	const which = "echo it is $(command -v python3)"
	u.wantAll(u.Must("exec", "dev", which), "it is /usr/bin/python3")
	u.wantAll(u.Must("ssh", "dev", which), "it is /usr/bin/python3")

	result := u.Run("exec", "dev", "true\nsudo apt-get update")
	u.wantAll(result.Stdout, "runs as uid 1000 on a node without it", "sudo: command not found", "run exited with code 127")
}

func TestSwitchedOffOrTampered(t *testing.T) {
	u := withMirrors(t, debian)
	u.wantAll(u.Run("launch", "-y", "-c", "dev", "--config", "tools.supply=false", "pip --version").Stdout, "tools.supply is off", "pip: command not found")
	u.wantAll(u.Run("launch", "-y", "-c", "dev", "--config", "provision.install_conda=false", "conda info").Stdout, "provision.install_conda is off")
	if n := u.downloads(); n > 0 {
		t.Errorf("%d downloads were made", n)
	}
	settings, _ := os.ReadFile(filepath.Join(u.Dir, ".sky.yaml"))
	u.Write(".sky.yaml", strings.Replace(string(settings), "conda/micromamba", "conda/noarch/repodata.json", 1))
	u.wantAll(u.Must("launch", "-y", "-c", "dev", "uv --version; echo the job goes on"), "has the checksum", "the job goes on")
}

func TestImagesVariablesArriveWhole(t *testing.T) {
	t.Parallel()
	needExtras(t)
	u := mirroredUser{testenv.Kubernetes(t).NewUser(debian), t}
	u.Write("task.yaml", "setup: printenv ODD PATH > ~/in-setup\nrun: printenv ODD PATH > ~/in-run\n")
	u.Must("launch", "-y", "-c", "dev", "task.yaml")
	seen := u.Must("ssh", "dev", "cat in-setup in-run; printenv ODD PATH")
	if strings.Count(seen, "a=b  \"c\" $HOME\n`d`=e\n") != 3 || strings.Count(seen, ":/opt/own:/usr/sbin:/usr/bin:") != 3 {
		t.Errorf("setup, run and ssh saw:\n%s", seen)
	}
}

func TestOpenMPIAcrossTwoNodes(t *testing.T) {
	t.Parallel()
	needExtras(t)
	u := mirroredUser{testenv.Kubernetes(t).NewUser(debian), t}
	u.Write("task.yaml", `
num_nodes: 2
run: |
  [ "$SKYPILOT_NODE_RANK" = 0 ] || exit 0
  mpirun --allow-run-as-root --bind-to none -H "$(echo $SKYPILOT_NODE_IPS | tr ' ' ,)" -np 2 \
    sh -c 'echo "MPI rank $OMPI_COMM_WORLD_RANK of $OMPI_COMM_WORLD_SIZE on ${0}$(hostname | sed s/.*-//)"' ''
`)
	u.wantAll(u.Must("launch", "-y", "task.yaml"), "MPI rank 0 of 2 on head", "MPI rank 1 of 2 on worker1")
}

// TestRayTemplates plays Ray with a script, on nodes that share a folder.
func TestRayTemplates(t *testing.T) {
	t.Parallel()
	u := mirroredUser{testenv.NewUser(t), t}
	u.Write("ray", `case $1 in
  start) echo "ray $*"; echo " 1 node_$SKYPILOT_NODE_RANK" >> "$JOINED" ;;
  status) [ -s "$JOINED" ] && echo Active: && cat "$JOINED" && echo Pending: ;;
  stop) echo ray stopped ;;
esac`)
	u.Write("~/bin/pip", "#!/bin/sh\nexit 1\n") // so that none is downloaded
	if err := os.Chmod(filepath.Join(u.Home, "bin", "pip"), 0o700); err != nil {
		t.Fatal(err)
	}
	u.Vars["PATH"] += ":" + filepath.Join(u.Home, "bin")
	output := u.Must("launch", "-y", "--infra", "local", "--num-nodes", "2", "--env", "RAY_CMD=sh "+filepath.Join(u.Dir, "ray"), "--env", "RAY_HEAD_PORT=6385",
		"--env", "JOINED="+filepath.Join(u.Dir, "joined"), "~/sky_templates/ray/start_cluster && ~/sky_templates/ray/start_cluster && ~/sky_templates/ray/stop_cluster")
	u.wantAll(output, "ray start --head --node-ip-address 127.0.0.1 --port 6385", "ray start --address 127.0.0.1:6385", "Ray has all 2 node(s)", "already running", "ray stopped")
}
