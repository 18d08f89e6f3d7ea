package gitrepo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/shellquote"
)

// gitTimeout allows for the first fetch of a large repository.
const gitTimeout = time.Hour

// answerWithToken is a credential helper. printf is built into the shell, so the token is in no argument list.
const answerWithToken = `!f() { if [ "$1" = get ]; then ` +
	`printf 'username=%s\npassword=%s\n' "$ALOFT_GIT_USER" "$ALOFT_GIT_PASSWORD"; fi; }; f`

// runner runs the user's own git, with the user's configuration, in one of aloft's clones.
type runner struct {
	dir      string
	vars     environ.Vars
	settings []string
	password string
}

func newRunner(dir, address string, vars environ.Vars) runner {
	r := runner{dir: dir, vars: vars.With(environ.Vars{"GIT_TERMINAL_PROMPT": "0"}), settings: []string{
		// The checkout is for a node: nothing of this machine's belongs in it, and nothing may change it later.
		"core.hooksPath=" + os.DevNull, "core.fsmonitor=", "core.autocrlf=false", "core.logAllRefUpdates=false",
		"gc.autoDetach=false", "maintenance.autoDetach=false", "submodule.recurse=false",
		"http.lowSpeedLimit=1", "http.lowSpeedTime=300",
	}}
	// These are set when aloft runs from a git hook, and would point git at the user's own repository.
	for _, name := range []string{
		"GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_COMMON_DIR", "GIT_NAMESPACE",
	} {
		delete(r.vars, name)
	}
	r.vars["GIT_DIR"], r.vars["GIT_WORK_TREE"] = dir+"/.git", dir
	r.vars["GIT_DEFAULT_REF_FORMAT"] = "files" // a reftable could not be merged with a node's refs

	if token := vars["GIT_TOKEN"]; token != "" && isHTTP(address) {
		user, password, named := strings.Cut(token, ":")
		if !named {
			user, password = "x-access-token", token
		}
		r.vars["ALOFT_GIT_USER"], r.vars["ALOFT_GIT_PASSWORD"], r.password = user, password, password
		// The empty value drops the user's helpers, which would store the token.
		helper := "credential." + site(address) + ".helper="
		r.settings = append(r.settings, helper, helper+answerWithToken)
	}
	if key := vars["GIT_SSH_KEY_PATH"]; key != "" && !isHTTP(address) {
		r.vars["GIT_SSH_COMMAND"] = cmp.Or(vars["GIT_SSH_COMMAND"], "ssh") + " -o IdentitiesOnly=yes -i " + shellquote.Word(key)
	}
	return r
}

// run returns git's output, trimmed.
func (r runner) run(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, gitTimeout, fmt.Errorf("git %s did not finish within %s", args[0], gitTimeout))
	defer cancel()
	var options []string
	for _, setting := range r.settings {
		options = append(options, "-c", setting)
	}
	cmd := exec.CommandContext(ctx, "git", slices.Concat(options, args)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = r.dir, r.vars.List(), &stderr, 5*time.Second
	// With no terminal ssh cannot stop to ask a question, and SIGTERM lets git remove its locks.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	out, err := cmd.Output()
	switch said := strings.TrimSpace(stderr.String()); {
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound):
		return "", errors.New("a git workdir needs git on this machine; install it")
	case err != nil && said != "":
		if r.password != "" {
			said = strings.ReplaceAll(said, r.password, "<redacted>")
		}
		return "", errcode.WithDetail(errcode.Detail{Kind: errcode.CommandFailed, ExitCode: cmd.ProcessState.ExitCode()}, errors.New(said))
	case err != nil:
		return "", fmt.Errorf("git %s: %w", args[0], err)
	}
	return strings.TrimSpace(string(out)), nil
}
