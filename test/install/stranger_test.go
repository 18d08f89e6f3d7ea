//go:build bench

package install_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/testenv"
)

const (
	nobody     = 65534
	systemPath = "/usr/bin:/bin"
	// patience is enough for a build with nothing in the cache.
	patience = 20 * time.Minute
)

// stranger is a user who is not root, with Go, a new home folder that holds the examples, and a namespace in the lab.
type stranger struct {
	*testenv.User
	machine *machine
	lab     *testenv.Cluster
	t       *testing.T
}

func (m *machine) newStranger(t *testing.T) *stranger {
	lab, home := testenv.Kubernetes(t), m.asRoot(t, "mktemp -d /mnt/home.XXXX")
	m.asRoot(t, "cd "+home+`; install -D `+lab.Kubeconfig+` .kube/config; cp -r "$CHECKOUT"/examples .; chown -R nobody: .`)
	user := testenv.UserAt(t, home, environ.Vars{
		"HOME": home, "USER": "nobody", "LANG": "C.UTF-8", "PATH": m.goBin + ":" + shared + "/bin:" + systemPath,
		"CHECKOUT": m.vars["CHECKOUT"], "GOMODCACHE": m.vars["GOMODCACHE"], "GOCACHE": filepath.Join(shared, "cache"),
		// Root's cache was filled without cgo, as the Makefile builds.
		"GOPROXY": "off", "GOSUMDB": "off", "CGO_ENABLED": "0",
	})
	user.Wrap = func(cmd *exec.Cmd) *exec.Cmd {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		return cmd
	}
	s := &stranger{User: user, machine: m, lab: lab, t: t}
	s.sh("mkdir .aloft", "echo '{tools: {supply: false}, kubernetes: {default_image: "+image+"}}' >.aloft/config.yaml")
	return s
}

// sh types commands that must succeed into one shell, and returns what they printed.
func (s *stranger) sh(commands ...string) string {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	script, began := strings.Join(commands, "\n"), time.Now()
	output, err := s.ProgramUntil(ctx, "bash", "-e", "-o", "pipefail", "-c", script).CombinedOutput()
	s.t.Logf("in %.0fs:\n%s\n\n%s", time.Since(began).Seconds(), script, output)
	if err != nil {
		s.t.Fatal(err)
	}
	return string(output)
}

// install types commands that put aloft on the PATH. Afterwards the stranger has that, and no longer has Go.
func (s *stranger) install(commands ...string) {
	s.t.Helper()
	words := strings.Fields(s.sh(append(commands, "command -v aloft")...))
	s.Vars["PATH"] = filepath.Dir(words[len(words)-1]) + ":" + systemPath
	testenv.Match(s.t, s.sh("aloft --version"), "commit "+s.machine.commit+"$")
}

// trainEverywhere trains on this machine and on the lab, where the output must also match a pattern.
func (s *stranger) trainEverywhere(onTheLab string) {
	s.t.Helper()
	testenv.Match(s.t, s.train("local"), "!"+compiling)
	testenv.Match(s.t, s.train("k8s"), "Kubernetes", onTheLab)
	if left := s.lab.Leftovers(); len(left) > 0 {
		s.t.Errorf("the lab still has %v", left)
	}
}

// train follows the README's first screen.
func (s *stranger) train(infra string) string {
	s.t.Helper()
	const tidy = `trap '[ $? = 0 ] || aloft down -y demo' EXIT`
	commands := replace(s.t, block(s.t, read(s.t, "README.md"), "examples/train"), "--infra local", "--infra "+infra)
	output := s.sh(tidy, commands, "grep -q hidden model.json", "rm model.json")
	testenv.Match(s.t, output, `epoch 20 of 20: loss 0\.\d+, accuracy [89]\d`)
	return output
}
