// Package shell decides what a user's script finds when it starts: which shell,
// which folder, which variables.
package shell

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/tools"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/wire"
)

// carrier prefixes the variables that bring a job's values past ~/.bashrc, so
// that they win over it without being written to a file.
const carrier = "ALOFT_CARRY_"

var variableName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`)

// isReadOnly reports whether bash takes a variable only from its environment.
func isReadOnly(name string) bool {
	return name == "UID" || name == "EUID" || name == "SHELLOPTS" || name == "BASHOPTS"
}

// Login is the account that jobs and terminals run in.
type Login struct {
	Home string
	// Env is the node's own environment: the image's, on a container.
	Env environ.Vars

	dir   nodedir.Dir
	tools func() wire.Tools
}

// NewLogin describes the agent's own account, with the given home folder.
func NewLogin(home string, dir nodedir.Dir, settings func() wire.Tools) Login {
	env := environ.Parse(os.Environ())
	env["HOME"] = home
	own := cmp.Or(env["PATH"], "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	env["PATH"] = strings.Join(append([]string{dir.Bin(), own}, tools.Path(home)...), ":")
	if account, err := user.LookupId(strconv.Itoa(os.Getuid())); err == nil && env["USER"] == "" {
		env["USER"] = account.Username
	}
	return Login{Home: home, Env: env, dir: dir, tools: settings}
}

// Environment is what a new shell starts with: Env, and the mirror of Python packages if one is set.
func (l Login) Environment() environ.Vars {
	mirror := environ.Vars{}
	if index, err := url.Parse(l.tools().PipIndexURL); err == nil && index.Host != "" {
		mirror["PIP_INDEX_URL"], mirror["UV_DEFAULT_INDEX"] = index.String(), index.String()
		if index.Scheme == "http" {
			mirror["PIP_TRUSTED_HOST"] = index.Host
		}
	}
	return l.Env.With(mirror)
}

// Supplying returns the shell command that supplies those of the tools that the node lacks.
func (l Login) Supplying(needed ...string) string {
	return shellquote.Join(append([]string{l.dir.Binary(), "supply", string(l.dir)}, needed...)...) + " </dev/null"
}

// Workdir is the folder in which scripts start.
func (l Login) Workdir() string { return filepath.Join(l.Home, "sky_workdir") }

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

// Command is a process to start.
type Command struct {
	Argv []string `json:"argv"`
	Env  []string `json:"env"`
	Dir  string   `json:"dir"`
}

// Script writes a script's files into dir and returns the command that runs it.
// The command's stderr must be discarded: the shell moves it to stdout itself,
// once bash has printed its warnings about job control.
func (l Login) Script(dir string, spec wire.ProcSpec) (Command, error) {
	program, isBash := l.Program()
	prelude, err := l.prelude(spec, isBash)
	if err != nil {
		return Command{}, err
	}
	if err := os.MkdirAll(l.Workdir(), 0o755); err != nil {
		return Command{}, fmt.Errorf("making the workdir: %w", err)
	}
	preludeFile, scriptFile := filepath.Join(dir, "prelude.sh"), filepath.Join(dir, "script.sh")
	for path, text := range map[string]string{preludeFile: prelude, scriptFile: spec.Script + "\n"} {
		if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
			return Command{}, fmt.Errorf("writing the script: %w", err)
		}
	}

	env := l.Environment()
	for name, value := range spec.Env {
		if isReadOnly(name) {
			env[name] = value
		} else {
			env[carrier+name] = value
		}
	}
	// Interactive, so that all of ~/.bashrc runs; sourced, so that bash does not read the script as typed input.
	argv := []string{program, "--rcfile", preludeFile, "-i", "-c", `. "$0"`, scriptFile}
	if !isBash {
		argv = []string{program, "-c", ". " + shellquote.Word(preludeFile) + `; . "$0"`, scriptFile}
	}
	return Command{Argv: argv, Env: env.List(), Dir: l.Workdir()}, nil
}

func (l Login) prelude(spec wire.ProcSpec, isBash bool) (string, error) {
	lines := []string{"exec 2>&1"}
	if isBash {
		lines = append(lines,
			`if [ -f ~/.bashrc ]; then . ~/.bashrc; fi`,
			`set +H +o history`)
	} else {
		// `command` keeps a line that only bash can parse from ending the shell.
		lines = append(lines, `if [ -f ~/.bashrc ]; then command . ~/.bashrc 2>/dev/null; fi`)
	}
	lines = append(lines,
		// An interactive bash ignores SIGTERM and would go on to the next command.
		`trap 'exit 143' TERM`,
		`export PYTHONUNBUFFERED=1`,
		`cd `+shellquote.Word(l.Workdir()))

	names := slices.Sorted(maps.Keys(spec.Env))
	for _, name := range slices.Concat(spec.Unset, names) {
		if !variableName.MatchString(name) {
			return "", fmt.Errorf("%q cannot be the name of a variable", name)
		}
	}
	for _, name := range spec.Unset {
		lines = append(lines, "unset "+name)
	}
	for _, name := range slices.DeleteFunc(names, isReadOnly) {
		lines = append(lines, fmt.Sprintf(`export %s="$%s%[1]s"; unset %[2]s%[1]s`, name, carrier))
	}
	if needed := tools.Needed(spec.Script, l.Resolve); len(needed) > 0 {
		lines = append(lines, l.Supplying(needed...))
	}
	lines = append(lines, loadConda)
	if isBash {
		lines = append(lines, exportConda)
	}
	return strings.Join(lines, "\n") + "\n", nil
}

// These make `conda activate` work, in child scripts too, and activate nothing.
const (
	loadConda = `if aloft_conda=$(command -v conda) && [ -f "${aloft_conda%/*}/../etc/profile.d/conda.sh" ]; then
  . "${aloft_conda%/*}/../etc/profile.d/conda.sh"
fi; unset aloft_conda`
	exportConda = `if declare -F conda >/dev/null; then export -f conda $(compgen -A function __conda_); fi`
)
