package shell

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/agent/tools"
	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/wire"
)

// carrier prefixes the variables that bring a job's values past ~/.bashrc, so
// that they win over it without being written to a file.
const carrier = "ALOFT_CARRY_"

var variableName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`)

// isReadOnly reports whether bash takes a variable only from its environment.
func isReadOnly(name string) bool {
	return slices.Contains([]string{"UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS", "BASH_VERSINFO"}, name)
}

// Command is a process to start.
type Command struct {
	Argv []string `json:"argv"`
	Env  []string `json:"env"`
	Dir  string   `json:"dir"`
	// Startup says whether the shell has reached the script.
	Startup Startup `json:"startup,omitempty"`
}

// Script writes a script's files into dir and returns the command that runs it.
// The command's stderr must be discarded: the shell moves it to stdout itself,
// once bash has printed its warnings about job control.
func (l Login) Script(dir string, spec wire.ProcSpec) (Command, error) {
	l.workdir = spec.Workdir
	program, isBash := l.Program()
	startup := Startup(filepath.Join(dir, "startup"))
	prelude, err := l.prelude(spec, isBash, startup)
	if err != nil {
		return Command{}, err
	}
	if err := l.dir.Relink(l.Home); err != nil {
		return Command{}, err
	}
	if err := l.Tools().LinkCaches(); err != nil { // a job runs without its caches, only more slowly
		prelude += `\printf '%s\n' ` + shellquote.Word("aloft: "+err.Error()) + "\n"
	}
	if err := os.MkdirAll(l.Workdir(), 0o755); err != nil {
		return Command{}, fmt.Errorf("making the workdir: %w", err)
	}
	preludeFile, scriptFile := filepath.Join(dir, "prelude.sh"), filepath.Join(dir, "script.sh")
	for path, text := range map[string]string{preludeFile: prelude, scriptFile: spec.Script + "\n", string(startup): string(inSystemFiles)} {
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
	// The script runs only after the whole prelude, as it would otherwise lack its variables.
	run := `case ${aloft_ready-} in 1) \unset aloft_ready; ` + startup.enter(inScript) + ` && \. "$0";; esac`
	argv := []string{program, "--rcfile", preludeFile, "-i", "-c", run, scriptFile}
	if !isBash {
		argv = []string{program, "-c", ". " + shellquote.Word(preludeFile) + "; " + run, scriptFile}
	}
	return Command{Argv: argv, Env: env.List(), Dir: l.Workdir(), Startup: startup}, nil
}

// prelude returns what the shell runs before the script. A backslash keeps a
// word from being one of the user's aliases, and `command` from being a function.
func (l Login) prelude(spec wire.ProcSpec, isBash bool, startup Startup) (string, error) {
	names := slices.Sorted(maps.Keys(spec.Env))
	for _, name := range slices.Concat(spec.Unset, names) {
		if !variableName.MatchString(name) {
			return "", fmt.Errorf("%q cannot be the name of a variable", name)
		}
	}

	// An interactive bash ignores SIGTERM and would go on to the next command.
	const endOnSignal = `\trap 'exit 143' TERM`
	// The redirections end with the file, and so undo any that it makes with exec.
	lines := []string{endOnSignal, `\exec 2>&1 9>&1`, startup.enter(inBashrc)}
	if isBash {
		lines = append(lines,
			`if \[ -f ~/.bashrc ]; then \. ~/.bashrc; fi </dev/null >&9 2>&9 9>&-`,
			`\trap - ERR DEBUG RETURN`,
			`\set +H +o history`,
			`\unset -f . exit`)
	} else {
		// `command` keeps a line that only bash can parse from ending the shell.
		lines = append(lines, `if \[ -f ~/.bashrc ]; then \command . ~/.bashrc; fi </dev/null >&9 2>/dev/null 9>&-`)
	}
	lines = append(lines,
		`\exec 9>&-`,
		// A trap or an alias could replace the script's exit code.
		`\trap - EXIT`,
		`\unalias exit 2>/dev/null || \:`,
		endOnSignal,
		`\export PYTHONUNBUFFERED=1 `+tools.JobShellVariable+`=$$`,
		`\command cd `+shellquote.Word(l.Workdir())+` || \exit`)
	for _, name := range spec.Unset {
		lines = append(lines, `\unset `+name)
	}
	for _, name := range slices.DeleteFunc(names, isReadOnly) {
		// The export fails if a start-up file has made the variable read-only.
		lines = append(lines, fmt.Sprintf(`\export %s="$%s%[1]s" || \exit; \unset %[2]s%[1]s`, name, carrier))
	}
	// This makes `conda activate` work, in child scripts too, and activates nothing.
	lines = append(lines, `case $(\command -v conda) in /*) \eval `+shellquote.Word("conda "+tools.CondaFunction)+`; esac`, tools.ExportConda)
	return strings.Join(append(lines, "aloft_ready=1"), "\n") + "\n", nil
}
