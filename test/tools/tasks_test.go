package tools_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// realTask does what task files commonly do, with nothing to prepare for it.
const realTask = `
workdir: project
file_mounts: {~/.ssh/id_ed25519: ./key, ~/.ssh/known_hosts: ./known_hosts}
setup: |
  set -e
  git clone -q "$REPOSITORY" cloned
  pip install -q ./extension
run: |
  set -e
  make -s
  python -c 'import answer; print("the extension says", answer.get())'
`

const extension = `#include <Python.h>
static PyObject *get(PyObject *self, PyObject *none) { return PyLong_FromLong(6 * 7); }
static PyMethodDef methods[] = {{"get", get, METH_NOARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "answer", NULL, -1, methods};
PyMODINIT_FUNC PyInit_answer(void) { return PyModule_Create(&module); }
`

// serveRepository serves a git repository through a real sshd, and returns its address.
func (u mirroredUser) serveRepository() string {
	u.Write("repository/facts.json", `{"answer": 42}`)
	address := labAddress()
	made := testenv.Capture(u.t, u.Program("sh", "-ec", `
		ssh-keygen -q -t ed25519 -N '' -f key; ssh-keygen -q -t ed25519 -N '' -f host_key; mkdir -p /run/sshd
		echo "[${0%:*}]:${0#*:} $(cat host_key.pub)" >known_hosts
		cd repository; git init -q; git add .; git -c user.name=test -c user.email=test@example.com commit -qm 'The first facts'`, address))
	if made.Code != 0 {
		u.t.Fatal(made.Output())
	}
	config := u.Write("sshd_config", fmt.Sprintf(`ListenAddress %s
HostKey %[2]s/host_key
AuthorizedKeysFile %[2]s/key.pub
ForceCommand git upload-pack %[2]s/repository
AuthenticationMethods publickey
DisableForwarding yes
StrictModes no
PidFile none
UsePAM yes
`, address, u.Dir))
	u.serve(address, "sshd.log", "/usr/sbin/sshd", "-D", "-e", "-f", config)
	return "ssh://root@" + address + "/repository"
}

func TestRealTasksRunUnmodified(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		image, apt string
		supplied   []string
	}{
		"the default image":  {standIn, "sudo apt install -y bc", nil},
		"root on a bare one": {debian, "apt-get -y install bc", []string{"no compiler; installing it from apt", "no git", "no jq"}},
		"a user with no sudo": {
			debianWithPython, "", []string{"no compiler; installing it from conda-forge", "no openssh", "no make", "no python3.11-dev"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := withMirrors(t, c.image)
			if c.apt != "" {
				u.wantAll(u.Must("launch", "-y", "-c", "dev", c.apt+" && echo bc says $(echo 6 '*' 7 | bc)"), "bc says 42")
			}
			u.Write("project/Makefile",
				"all:\n\techo the Makefile read $(shell git -C cloned log --format=%s) and $$(jq .answer cloned/facts.json)\n")
			u.Write("project/extension/answer.c", extension)
			u.Write("project/extension/pyproject.toml", "[build-system]\nrequires = ['setuptools']\n")
			u.Write("project/extension/setup.py",
				"from setuptools import *\nsetup(name='answer', ext_modules=[Extension('answer', ['answer.c'])])\n")
			output := u.Must("launch", "-y", "-c", "dev", "--env", "REPOSITORY="+u.serveRepository(), u.Write("task.yaml", realTask))
			u.wantAll(output, append(c.supplied, "the Makefile read The first facts and 42", "the extension says 42")...)
			if c.supplied == nil && strings.Contains(output, "aloft: ") {
				t.Errorf("the image should have had it all:\n%s", output)
			}
		})
	}
}

// TestPipOnALockedPython uses Debian's own pip, which refuses to install anything unless it is told that it may.
func TestPipOnALockedPython(t *testing.T) {
	u := withMirrors(t, debian)
	u.wantAll(u.Must("launch", "-y", `sudo apt install -y -qq --no-install-recommends python3-pip >/dev/null &&
ls /usr/lib/python3*/EXTERNALLY-MANAGED &&
/usr/bin/pip install greeting && python -c 'import greeting; print(greeting.TEXT)'`), "hello from the wheel")
}

func TestTorchCompile(t *testing.T) {
	image := os.Getenv("ALOFT_TEST_IMAGE_TORCH")
	if image == "" {
		t.Skip(`run eval "$(lab/torch)"`)
	}
	u := withMirrors(t, image)
	u.Write("project/compile.py", `import torch
torch._dynamo.config.suppress_errors = False
print("compiled, it gives", torch.compile(lambda x: (x.sin() ** 2 + x.cos() ** 2).sum())(torch.rand(64)).round().item())`)
	for _, uid := range []int{0, 1000} {
		as := fmt.Sprintf("kubernetes.pod_config={spec: {securityContext: {runAsUser: %d}}}", uid)
		u.wantAll(u.Must("launch", "-y", "--config", as, "--workdir", filepath.Join(u.Dir, "project"), "python compile.py"),
			"this node has no compiler", "compiled, it gives 64.0")
	}
}
