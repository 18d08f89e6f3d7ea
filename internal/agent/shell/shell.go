// Package shell decides what a user's script finds when it starts: which shell,
// which folder, which variables.
package shell

import (
	"cmp"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/tools"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/hardware/driver"
)

// Login is the account that jobs and terminals run in.
type Login struct {
	Home string
	// Own holds the node's logs and tools. It is Home, unless other nodes may share that.
	Own string
	// Env is the node's own environment: the image's, on a container.
	Env environ.Vars

	// workdir is set only for a script that has a folder of its own.
	workdir string
	dir     nodedir.Dir
}

// NewLogin describes the agent's own account, with the given home folder.
func NewLogin(home string, dir nodedir.Dir) Login {
	env := environ.Parse(os.Environ())
	env["HOME"] = home
	own := cmp.Or(env["PATH"], "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	env["PATH"] = strings.Join(append([]string{dir.Bin(), own}, tools.Path(home)...), ":")
	if account, err := user.LookupId(strconv.Itoa(os.Getuid())); err == nil && env["USER"] == "" {
		env["USER"] = account.Username
	}
	return Login{Home: home, Own: dir.Own(home), Env: env, dir: dir}
}

// Environment is what a new shell starts with: Env, the GPU driver's folders, and the tools, mirrors and caches.
func (l Login) Environment() environ.Vars {
	env := l.Tools().Environment()
	return env.With(driver.System{Env: env}.Paths())
}

// Tools is what supplies the programs that the node lacks.
func (l Login) Tools() tools.Node {
	n := tools.Open(l.dir, l.Home)
	n.Env = l.Env
	return n
}

// Workdir is the folder in which scripts start.
func (l Login) Workdir() string { return cmp.Or(l.workdir, filepath.Join(l.Home, "sky_workdir")) }

// Resolve returns the absolute form of a path as a task file writes it.
func (l Login) Resolve(path string) string {
	if path = l.Env.ExpandHome(path); filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(l.Workdir(), path)
}

// Program is the path of bash if the node has it, and of sh otherwise.
func (l Login) Program() (path string, isBash bool) {
	for _, name := range []string{"bash", "/bin/bash", "sh"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, name != "sh"
		}
	}
	return "/bin/sh", false
}
