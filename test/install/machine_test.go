//go:build bench

package install_test

import (
	"cmp"
	"context"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/testenv"
)

const (
	// inLab is set once the test runs on the lab's network, with mounts of its own.
	inLab = "ALOFT_TEST_IN_LAB"
	// shared is the folder that strangers and the Docker host see.
	shared = "/mnt"
)

func TestMain(m *testing.M) {
	if _, err := os.Stat("/run/netns/kubelab-control"); err == nil && os.Geteuid() == 0 && os.Getenv(inLab) == "" {
		command := append([]string{testenv.Kubelab(), "exec", "unshare", "--mount"}, os.Args...)
		log.Fatal(syscall.Exec(command[0], command, append(os.Environ(), inLab+"=1")))
	}
	os.Exit(m.Run())
}

// mounts hides the checkout and root's home. Paths are part of the keys of Go's build cache, so to reuse root's, a clone
// of the last commit takes the checkout's path, and the modules keep theirs. What strangers add to either cache goes to a layer over it.
const mounts = `
chmod 755 "$SCRATCH"
mount --bind "$SCRATCH" /mnt
cd /mnt
git clone --quiet --bare --no-local --single-branch "$CHECKOUT" aloft.git
git clone --quiet --no-local aloft.git clone
chown -R nobody: aloft.git clone
install -D -t bin "$(command -v goreleaser)"

layer() { # LOWER UPPER NAME WRITABLE_FOLDER...
  install -d -o nobody "$2" "$2.work" "$3"
  (cd "$2" && install -d -o nobody "${@:4}")
  mount -t overlay -o "lowerdir=$1,upperdir=$2,workdir=$2.work" overlay "$3"
}
install -D -o nobody <(date +%s) "$KEPT/trim.txt"
layer "$GOCACHE" "$KEPT" cache {{0..9},{a..f}}{{0..9},{a..f}}
layer "$GOMODCACHE" "$SCRATCH/added" modules github.com cache cache/{vcs,download{,/github.com{,/aloft-run{,/aloft{,/@v}}}}}
mount -o bind,ro,X-mount.mkdir "$GOROOT" go

mount -t tmpfs -o mode=755 tmpfs "$HOME"
mount -o bind,X-mount.mkdir modules "$GOMODCACHE"
mount -o bind,X-mount.mkdir clone "$CHECKOUT"`

// machine is this one, as people who are new to aloft see it.
type machine struct {
	// vars has the paths of the checkout and of Go's folders.
	vars                  environ.Vars
	goBin, python, commit string
}

func newMachine(t *testing.T) *machine {
	testenv.Need(t, os.Getenv(inLab) != "", `this test needs the lab: run eval "$(lab/kubelab up)" as root`)
	testenv.Mirror(t)
	python := cmp.Or(os.Getenv("ALOFT_TEST_PYTHON"), "python3")
	testenv.NeedPrograms(t, "git", "make", "goreleaser", python)
	m := &machine{vars: environ.Vars{"CHECKOUT": testenv.Root(), "SCRATCH": t.TempDir(), "KEPT": filepath.Join(testenv.SharedDir(), "layer")}}
	for _, name := range []string{"GOROOT", "GOCACHE", "GOMODCACHE"} {
		m.vars[name] = m.asRoot(t, "go env "+name)
	}
	m.goBin, m.python = filepath.Join(m.vars["GOROOT"], "bin"), m.asRoot(t, "command -v "+python)
	m.commit = m.asRoot(t, `git -C "$CHECKOUT" rev-parse --short=12 HEAD`)
	t.Cleanup(func() { m.asRoot(t, `umount --lazy "$CHECKOUT" "$GOMODCACHE" "$HOME" /mnt || true`) })
	m.asRoot(t, mounts)
	return m
}

// asRoot runs a script that must succeed, and returns its output, trimmed.
func (m *machine) asRoot(t *testing.T, script string) string {
	t.Helper()
	cmd := exec.CommandContext(context.Background(), "bash", "-ec", script) // cleanups use it too
	cmd.Dir, cmd.Env = "/", append(os.Environ(), m.vars.List()...)
	result := testenv.Capture(t, cmd)
	if result.Code != 0 {
		t.Fatalf("%s\nexited with %d:\n%s", script, result.Code, result.Output())
	}
	return strings.TrimSpace(result.Stdout)
}

// read returns a file of the repository.
func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testenv.Root(), name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
