package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
)

// Command is the agent's subcommand that shims run.
const Command = "tool"

// exitNotFound is the code with which a shell reports a missing command.
const exitNotFound = 127

// errProbe means that the caller only wanted to know what is installed.
var errProbe = errors.New("the call is a probe")

// Main becomes the program that a shim stands for. It returns only if it cannot, with the exit code.
// Its arguments are the node's home, the program's name, and the program's arguments.
func Main(ctx context.Context, dir nodedir.Dir, args []string) int {
	if len(args) < 2 {
		return exitNotFound
	}
	n, args := Open(dir, args[0]), args[1:]
	jobLog := n.openJobLog()
	if jobLog != nil {
		n.Log = jobLog
	}
	argv, err := n.resolve(ctx, args[0], args[1:])
	if err == nil {
		err = syscall.Exec(argv[0], argv, n.Env.List())
	}
	if errors.Is(err, errProbe) {
		return exitNotFound
	}
	if jobLog != nil { // the caller may swallow its child's complaints
		n.Log = io.MultiWriter(jobLog, os.Stderr)
	}
	n.say("could not supply %s: %v", args[0], err)
	return exitNotFound
}

// openJobLog returns the job's output if the caller has sent its child's elsewhere, as one that parses `gcc --version` does.
func (n Node) openJobLog() *os.File {
	path := "/proc/" + cmp.Or(n.Env[JobShellVariable], "none") + "/fd/2"
	log, err := os.Stat(path)
	if err != nil || log.Mode()&fs.ModeNamedPipe == 0 {
		return nil
	}
	if own, err := os.Stderr.Stat(); err == nil && os.SameFile(own, log) {
		return nil
	}
	file, _ := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	return file
}

// Program returns the path of one of the tools that needs no arguments or variables of its own, after installing it if need be.
func (n Node) Program(ctx context.Context, name string) (string, error) {
	argv, err := n.resolve(ctx, name, nil)
	if err != nil {
		return "", err
	}
	return argv[0], nil
}

// resolve returns the command line that a call stands for, after installing what that needs. It may add to Env.
func (n Node) resolve(ctx context.Context, name string, args []string) ([]string, error) {
	switch name {
	case pipFor:
		return n.pip(ctx, args[0], args[1:])
	case baseConda:
		t, _ := toolOf(conda)
		return append([]string{n.base("bin", conda)}, args...), n.supply(ctx, t, n.hasConda)
	case "apt", "apt-get", "sudo":
		n.fetchAptLists(ctx, name, args)
	}
	if pinned := filepath.Join(n.Dir.Bin(), name); isPython(name) && isProgram(pinned) {
		return append([]string{pinned}, args...), nil
	}
	// The task may have installed its own since the shell last searched PATH.
	if path := n.find(name); path != "" {
		return append([]string{path}, args...), nil
	}
	t, ok := toolOf(name)
	switch own := n.find("python3"); {
	case !ok:
		return nil, fmt.Errorf("it is no longer on PATH, which is %s", n.Env["PATH"])
	case name == python && own != "":
		return append([]string{own}, args...), nil
	case (name == "pip" || name == "pip3") && own != "":
		return n.pip(ctx, own, args)
	}

	name = strings.TrimPrefix(name, triplet())
	supplied := filepath.Join(n.prefix(t), "bin", name)
	if t.name == compiler && !isProgram(supplied) && isLibraryProbe(name, args) {
		return nil, errProbe
	}
	if err := n.supply(ctx, t, func() bool { return isProgram(supplied) || n.find(name) != "" }); err != nil {
		return nil, err
	}
	if t.name == compiler {
		n.supplyPythonHeaders(ctx)
	}
	return append([]string{cmp.Or(n.find(name), supplied)}, args...), nil
}
