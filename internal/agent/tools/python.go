package tools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/base/shellquote"
)

// pipFor is the call that runs pip with the Python that is its first argument.
const pipFor = "pip-for"

// askPython prints a Python's version, whether it has a pip that is no stub, and whether it is a virtual environment's.
const askPython = `import importlib.util, sys
pip = importlib.util.find_spec("pip")
print("%d.%d" % sys.version_info[:2], bool(pip and pip.origin), sys.prefix != sys.base_prefix)`

// imagePython returns the prefix and version of the python3 on PATH, from the name that it links to. Both are empty if there is none.
func (n Node) imagePython() (prefix, version string) {
	target, _ := filepath.EvalSymlinks(n.find("python3"))
	if prefix, minor, ok := strings.Cut(target, "/bin/python3."); ok && strings.Trim(minor, "0123456789") == "" {
		return prefix, "3." + minor
	}
	return "", ""
}

// isPythonReadOnly reports whether the user cannot change the python3 on PATH, as they could one from Homebrew or uv.
func (n Node) isPythonReadOnly() bool {
	prefix, version := n.imagePython()
	return version != "" && unix.Access(filepath.Join(prefix, "lib", "python"+version), unix.W_OK) != nil
}

// pinBasePython keeps a supplied Python first on PATH if the image had none. Otherwise a task would lose what pip
// had installed as soon as an apt package brought the distribution's Python along.
func (n Node) pinBasePython() (err error) {
	if n.find("python3") != "" || !isProgram(n.base("bin", "python3")) {
		return nil
	}
	for _, name := range []string{"python", "python3", "pip", "pip3"} {
		// Through a link, sys.executable would name the link. The script steps aside if a task deletes that Python.
		script := fmt.Sprintf("#!/bin/sh\n[ -x %s ] && exec %[1]s \"$@\"\nrm -f \"$0\" && exec %s \"$@\"\n",
			shellquote.Word(n.base("bin", name)), name)
		err = errors.Join(err, writeStub(filepath.Join(n.Dir.Bin(), name), script))
	}
	return err
}

// isLibraryProbe recognises the calls by which Python's ctypes.util.find_library looks for a library.
// Many packages make them as they are imported, and go on without a compiler.
func isLibraryProbe(name string, args []string) bool {
	return len(args) > 0 && (args[0] == "-Wl,-t" || name == "ld" && args[0] == "-t") && strings.HasPrefix(args[len(args)-1], "-l")
}

// writePipStub makes `python3 -m pip` work on a Python that has no pip.
// The stub is a package with no __init__.py, so Python prefers any real pip that is installed later.
func (n Node) writePipStub() error {
	_, version := n.imagePython()
	if version == "" || n.find("pip3") != "" || !runsCondaPackages() {
		return nil
	}
	call, _ := json.Marshal(append(n.agentArgs(), pipFor)) // Python reads JSON's lists of strings
	stub := fmt.Sprintf("import os, sys\nargv = %s + [sys.executable] + sys.argv[1:]\nos.execv(argv[0], argv)\n", call)
	return writeStub(filepath.Join(n.Home, ".local", "lib", "python"+version, "site-packages", "pip", "__main__.py"), stub)
}

// pip returns the command line of a pip that installs for a Python that aloft did not supply.
func (n Node) pip(ctx context.Context, interpreter string, args []string) ([]string, error) {
	asking, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	answer, err := exec.CommandContext(asking, interpreter, "-c", askPython).Output()
	var version string
	var hasPip, isVirtual bool
	if err == nil {
		_, err = fmt.Sscan(string(answer), &version, &hasPip, &isVirtual)
	}
	if err != nil {
		return nil, fmt.Errorf("asking %s for its version: %w", interpreter, err)
	}
	n.Env["PIP_ROOT_USER_ACTION"] = "ignore"
	if !isVirtual { // installing under the home folder leaves the distribution's own packages alone
		n.Env["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
		if !slices.ContainsFunc(args, namesDestination) {
			n.Env["PIP_USER"] = "1"
		}
	}
	if hasPip {
		return append([]string{interpreter, "-m", "pip"}, args...), nil
	}
	twin, err := n.supplyCondaPython(ctx, version)
	if err != nil {
		return nil, err
	}
	n.supplyPythonHeaders(ctx)
	return append([]string{interpreter, filepath.Join(twin, "lib", "python"+version, "site-packages", "pip")}, args...), nil
}

// namesDestination reports whether an argument of pip says where to install, which rules out --user.
func namesDestination(arg string) bool {
	flag, _, _ := strings.Cut(arg, "=")
	return slices.Contains([]string{"-t", "--target", "--prefix", "--root"}, flag)
}

// supplyCondaPython installs conda-forge's build of a version of Python, for the pip and the headers that distributions pack apart.
func (n Node) supplyCondaPython(ctx context.Context, version string) (prefix string, _ error) {
	t := tool{name: "python" + version + "-dev", conda: "python=" + version + " pip"}
	return n.prefix(t), n.supply(ctx, t, func() bool { return isProgram(filepath.Join(n.prefix(t), "bin", "pip")) })
}

// supplyPythonHeaders lets a compiler find Python.h, which C extensions and Triton need. A failure is left to the compiler to report.
func (n Node) supplyPythonHeaders(ctx context.Context) {
	prefix, version := n.imagePython()
	if version == "" || exists(filepath.Join(prefix, "include", "python"+version, "Python.h")) {
		return
	}
	if twin, err := n.supplyCondaPython(ctx, version); err == nil {
		for _, name := range []string{"C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"} { // these come after every -I, so another Python's headers win
			n.Env[name] = strings.TrimPrefix(n.Env[name]+":"+filepath.Join(twin, "include", "python"+version), ":")
		}
	}
}
