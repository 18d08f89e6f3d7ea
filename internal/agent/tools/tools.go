// Package tools supplies the programs that task files assume, such as pip, git and a compiler, to a node that lacks them.
// Each has a shim, late on PATH, which installs the program when it is first called and then runs it.
package tools

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/tool/mamba"
	"github.com/aloft-run/aloft/internal/wire"
)

// Node is where tools go.
type Node struct {
	Dir  nodedir.Dir
	Home string
	// Cache holds downloads, and may be shared by the nodes of one machine.
	Cache string
	// SharesMachine means that the node is a folder on a machine that outlives it, whose system must be left as it is.
	SharesMachine bool
	Settings      wire.Tools
	// Env is the environment of whoever needs a tool.
	Env environ.Vars
	// Log is told what is installed.
	Log io.Writer
}

// Open describes the node in a folder as it is now configured.
func Open(dir nodedir.Dir, home string) Node {
	identity, _ := dir.Identity()                                                 // the agent has read it before
	config, _ := atomicfile.ReadJSON[wire.ClusterConfig](dir.ClusterConfigFile()) // absent until the first Configure
	return Node{
		Dir: dir, Home: home, Cache: cmp.Or(identity.Cache, dir.Path("cache")), SharesMachine: identity.Home != "",
		Settings: config.Tools, Env: environ.Parse(os.Environ()), Log: os.Stderr,
	}
}

// Installer downloads by the node's settings.
func (n Node) Installer() mamba.Installer {
	in := mamba.Installer{
		Cache: n.Cache, Off: n.Settings.Off, Channel: n.Settings.CondaChannel, URL: n.Settings.MicromambaURL, Env: n.installerEnv(),
	}
	if n.hasVolume() {
		in.Shared, in.SharedPackages = n.volume(), n.sharedPackages()
	}
	return in
}

// installerEnv leaves out what would steer an installer into the caller's Python, or back into a shim.
func (n Node) installerEnv() environ.Vars {
	env := environ.Vars{}
	for name, value := range n.Env {
		startsName := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		if !slices.ContainsFunc([]string{"PYTHON", "CONDA", "MAMBA", "LD_", "BASH_FUNC_"}, startsName) {
			env[name] = value
		}
	}
	return env.With(environ.Vars{"HOME": n.Home, "PATH": n.pathWithout(n.shims(), n.Dir.Bin(), n.base("bin"))})
}

// own holds what depends on the node's image, and so cannot be in a home that other nodes may share.
func (n Node) own(names ...string) string {
	return filepath.Join(append([]string{n.Dir.Own(n.Home), ".aloft-tools"}, names...)...)
}

func (n Node) shims() string { return n.Dir.Path("shims") }

// base is conda's base environment, where task files look for it.
func (n Node) base(names ...string) string {
	return filepath.Join(append([]string{n.Home, "miniconda3"}, names...)...)
}

func (n Node) say(format string, args ...any) {
	_, _ = fmt.Fprintf(n.Log, "aloft: "+format+"\n", args...)
}

func (n Node) pathWithout(folders ...string) string {
	isLeftOut := func(folder string) bool { return slices.Contains(folders, filepath.Clean(folder)) }
	return strings.Join(slices.DeleteFunc(filepath.SplitList(n.Env["PATH"]), isLeftOut), ":")
}

// find returns the path of a program that the image or the task has put on PATH, or "".
func (n Node) find(name string) string {
	skipped := []string{n.shims(), n.Dir.Bin()}
	if t, _ := toolOf(name); t.name == python || t.name == conda { // there, these are aloft's
		skipped = append(skipped, n.base("bin"))
	}
	return environ.Vars{"PATH": n.pathWithout(skipped...)}.LookPath(name)
}

func isPython(command string) bool {
	t, _ := toolOf(command)
	return t.name == python
}

// link makes a symbolic link, unless something is there.
func link(target, path string) error {
	if err := os.Symlink(target, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isProgram(path string) bool {
	_, err := exec.LookPath(path)
	return err == nil
}

// runsCondaPackages reports whether the node has the C library that conda-forge builds for.
func runsCondaPackages() bool {
	return runtime.GOOS == "darwin" || exists("/lib64/ld-linux-x86-64.so.2") || exists("/lib/ld-linux-aarch64.so.1")
}
