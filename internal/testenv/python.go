package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
)

// nobody is the ID of the user who stands in for root.
const nobody = 65534

// Venv is a new virtual environment outside the checkout, in which a user who is not root has installed the wheel.
type Venv struct {
	// Dir is that user's folder, and Python the environment's interpreter.
	Dir, Python string
	// Vars is the user's whole environment.
	Vars environ.Vars

	t testing.TB
}

// NewVenv installs one of the wheels that `make test-wheels` builds. PyYAML and pytest are those of the Python that makes it.
func NewVenv(t testing.TB, distribution string) *Venv {
	t.Helper()
	wheels := os.Getenv("ALOFT_TEST_WHEELS")
	python, err := exec.LookPath(cmp.Or(os.Getenv("ALOFT_TEST_PYTHON"), "python3"))
	Need(t, wheels != "" && err == nil, "run it through make, with a PYTHON that is installed")
	dir, err := os.MkdirTemp("", "aloft-venv-") //nolint:usetesting // only its owner can enter a test's own folder
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	v := &Venv{Dir: dir, Python: filepath.Join(dir, "venv", "bin", "python"), t: t}
	v.Vars = environ.Vars{"HOME": dir, "LANG": "C.UTF-8", "PATH": filepath.Dir(v.Python) + ":/usr/local/bin:/usr/bin:/bin"}
	v.Copy(wheels, "wheels")
	v.Must(python, "-m", "venv", "--without-pip", "--system-site-packages", "venv")
	v.Must(v.Python, "-m", "pip", "install", "--no-compile", "--no-index", "--find-links", "wheels", distribution)
	return v
}

// Copy gives the user a copy of a file or a folder, and returns its path.
func (v *Venv) Copy(source, name string) string {
	v.t.Helper()
	path := filepath.Join(v.Dir, name)
	commands := [][]string{{"cp", "-R", source, path}}
	if os.Geteuid() == 0 {
		commands = append(commands, []string{"chown", "-R", "65534:65534", v.Dir})
	}
	for _, words := range commands {
		if result := Capture(v.t, exec.CommandContext(v.t.Context(), words[0], words[1:]...)); result.Code != 0 {
			v.t.Fatal(result.Output())
		}
	}
	return path
}

// Must runs a program as the user. It must succeed, and its output is returned.
func (v *Venv) Must(program string, args ...string) string {
	v.t.Helper()
	cmd := exec.CommandContext(v.t.Context(), program, args...)
	cmd.Dir, cmd.Env = v.Dir, v.Vars.List()
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	result := Capture(v.t, cmd)
	if result.Code != 0 {
		v.t.Fatalf("%q exited with %d:\n%s", cmd.Args, result.Code, result.Output())
	}
	return result.Output()
}
