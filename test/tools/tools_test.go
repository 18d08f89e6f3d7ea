package tools_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/agent/tools"
	"github.com/aloft-run/aloft/internal/testenv"
)

const condaAndPip = `
setup: |
  set -e
  pip install greeting
  conda create -y -q -n work -c conda-forge python=3.10 six
  conda activate work
run: |
  set -e
  python -c 'import greeting, sys; print(greeting.TEXT, "in", sys.executable)'
  conda activate work
  python -c 'import six, sys; print("six in", sys.prefix)'
  bash -c 'conda deactivate && echo a child script has conda too'
`

func TestAsRootWithNoPython(t *testing.T) {
	u := withMirrors(t, debian)
	u.wantAll(u.Must("launch", "-y", "-c", "dev", "sudo -E A=b sh -c 'echo $A is $(id -u)'; if false; then pip; conda; fi"), "b is 0")
	if n := u.downloads(); n > 0 {
		t.Errorf("a task that calls no missing tool made %d downloads", n)
	}

	// Callers that arrive together wait for one installation.
	together := u.Must("exec", "dev", `for i in 1 2 3 4; do python -c 'import ssl; print("ran")' & done; wait`)
	if strings.Count(together, "ran") != 4 || strings.Count(together, "installing it") != 1 {
		t.Errorf("four callers at once:\n%s", together)
	}

	u.Write("task.yaml", condaAndPip)
	u.wantAll(u.Must("launch", "-y", "-c", "dev", "task.yaml"), "aloft: this node has no conda",
		"hello from the wheel in /root/miniconda3/bin/python", "six in /root/miniconda3/envs/work", "a child script has conda too")
	before := u.downloads()
	if again := u.Must("exec", "dev", "task.yaml"); strings.Contains(again, "aloft: ") || u.downloads() != before || before == 0 {
		t.Errorf("the second job supplied again:\n%s", again)
	}
	u.wantAll(u.Must("ssh", "dev", "conda activate work && which python"), "/root/miniconda3/envs/work/bin/python")
	u.wantAll(u.Must("exec", "dev",
		"uv venv -q && . .venv/bin/activate && uv pip install greeting && python -c 'import greeting; print(greeting.TEXT)'"),
		"this node has no uv", "hello from the wheel")

	// The real rsync client, to a node that has no rsync.
	u.Write("tree/file", "by rsync\n")
	rsync := u.Program("rsync", "-a", "-e", "ssh -F "+filepath.Join(u.Home, ".ssh", "config"), "tree", "dev:")
	if result := testenv.Capture(t, rsync); result.Code != 0 {
		t.Fatal(result.Output())
	}
	u.wantAll(u.Must("ssh", "dev", "cat tree/file"), "by rsync")
}

func TestAsAUserWithTheImagesOwnPython(t *testing.T) {
	u := withMirrors(t, debianWithPython)
	// No script of this task names conda as a command.
	u.Write("work/env.sh", "source ~/miniconda3/etc/profile.d/conda.sh && conda activate && echo activated $CONDA_PREFIX")
	u.wantAll(u.Must("launch", "-y", "-c", "dev", "--workdir", "work", "bash env.sh"), "activated /home/user/miniconda3")
	u.wantAll(u.Must("exec", "dev",
		"python3 -m pip install greeting && pip list && python -c 'import greeting, sys; print(greeting.TEXT, sys.executable)'"),
		"Successfully installed greeting", "hello from the wheel /usr/bin/python3")
	u.wantAll(u.Must("exec", "dev", "pip install -q --target lib greeting && ls lib"), "greeting.py")
	const which = "echo it is $(command -v python3)"
	u.wantAll(u.Must("exec", "dev", which), "it is /usr/bin/python3")
	u.wantAll(u.Must("ssh", "dev", which), "it is /usr/bin/python3")

	// What only root could install has no shim.
	u.wantAll(u.Must("exec", "dev", "command -v sudo nc || echo neither is here"), "neither is here")

	// The caller gets only the program's own output, and the job's log says why it had to wait.
	u.Write("work/caller.py", `import subprocess
print("got", subprocess.check_output(["jq", "-c", ".a"], input=b'{"a": [1]}', stderr=subprocess.STDOUT, cwd="/"))`)
	u.wantAll(u.Must("exec", "dev", "--workdir", "work", "HOME=/nowhere python3 caller.py"), `got b'[1]\n'`, "this node has no jq")

	// A program that the task puts on PATH wins, though the shell remembers the shim.
	u.wantAll(u.Must("exec", "dev", `mkdir -p ~/mine; PATH=$PATH:~/mine; jq -n 1; `+
		`printf '#!/bin/sh\necho my own jq' >~/mine/jq; chmod +x ~/mine/jq; jq`), "my own jq")

	// This is the test by which uv's installer decides to write the `env` file that tasks source.
	u.wantAll(u.Must("exec", "dev", `case :$PATH: in *:$HOME/.local/bin:*) ;; *) echo it is written; esac
install -D /usr/bin/true ~/.local/bin/installed && installed && echo and found`), "it is written", "and found")
}

func TestAToolThatCannotBeHad(t *testing.T) {
	u := withMirrors(t, debianWithPython)
	fails := func(config, script string) string {
		t.Helper()
		output := u.Run("launch", "-y", "-c", "dev", "--config", config, script).Output()
		u.wantAll(output, "run exited with code 127")
		return output
	}
	u.wantAll(fails("tools.supply=false", "pip --version"), "pip: command not found")
	u.wantAll(fails("provision.install_conda=false", "ls ~/miniconda3; conda info"), "No such file", "conda: command not found")
	if n := u.downloads(); n > 0 {
		t.Errorf("%d downloads were made", n)
	}

	settings := u.read(".sky.yaml")
	u.wantAll(fails("tools.micromamba_url=http://10.89.0.1:1/micromamba", "git status"), "could not supply git", "connection refused")
	u.Write(".sky.yaml", strings.Replace(settings, "conda/micromamba", "conda/noarch/repodata.json", 1))
	before := u.downloads()
	u.wantAll(fails("tools.supply=true", "uv; uv; uv"), "has the checksum")
	if n := u.downloads() - before; n != 1 {
		t.Errorf("three calls in a row made %d downloads, not 1", n)
	}

	u.Write(".sky.yaml", settings)
	u.wantAll(fails("tools.conda_channel=http://10.89.0.1:1/conda", "uv 2>/dev/null"), "could not supply uv", "connection refused")
	u.wantAll(fails("tools.conda_channel=http://10.89.0.1:8099/nothing", "uv"), "could not supply uv", "404")
	u.wantAll(u.Must("launch", "-y", "-c", "dev", "uv --version"), "uv 0.")
}

// TestEveryToolIsSupplied installs about 2 GB, so it runs only on request.
func TestEveryToolIsSupplied(t *testing.T) {
	if os.Getenv("ALOFT_TEST_SLOW") == "" {
		t.Skip("set ALOFT_TEST_SLOW=1")
	}
	u := withMirrors(t, debian)
	u.Write("task.yaml", `
envs: {CLOUDSDK_CORE_CHECK_GCE_METADATA: "false", AWS_EC2_METADATA_DISABLED: "true"}
run: |
  for command in `+strings.Join(tools.Commands(), " ")+`; do
    timeout 600 $command --version </dev/null >output 2>&1
    case $? in 12[467]) echo "broken: $command: $(cat output)" ;; *) echo "runs: $command" ;; esac
  done`)
	output := u.Must("launch", "-y", "task.yaml")
	if strings.Count(output, "runs: ") != len(tools.Commands()) {
		t.Error(output)
	}
}

func TestTheImagesOwnCondaUsesTheMirror(t *testing.T) {
	u := withMirrors(t, standIn)
	output := u.Must("launch", "-y", "conda create -y -q -n work -c conda-forge make && conda activate work && command -v make")
	u.wantAll(output, "/envs/work/bin/make")
}
