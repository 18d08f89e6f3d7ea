package testenv

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
)

const commandTimeout = 8 * time.Minute

// User is someone with an empty home folder who runs aloft. When the test ends,
// their clusters are removed.
type User struct {
	// Home is their home folder, and Dir the folder they work in.
	Home, Dir string
	// Vars is their whole environment. Tests may change it.
	Vars environ.Vars
	// Wrap, if set, changes each of their commands, as to run it on a network of its own.
	Wrap func(*exec.Cmd) *exec.Cmd

	t testing.TB
}

// NewUser makes a user.
func NewUser(t testing.TB) *User {
	t.Helper()
	u := &User{Home: t.TempDir(), Dir: t.TempDir(), t: t}
	u.Vars = goVars().With(map[string]string{
		"HOME": u.Home, "USER": "tester", "ALOFT_CACHE_DIR": filepath.Join(SharedDir(), "cache"),
		"PATH": filepath.Dir(Binary(t)) + string(filepath.ListSeparator) + os.Getenv("PATH"),
		// No test downloads prices. One that wants some writes them here.
		"ALOFT_CATALOG_DIR": filepath.Join(u.Home, "catalog"),
		// The GPUs that one test plays are not another's.
		"ALOFT_GPU_LEDGER": filepath.Join(u.Home, "gpu-claims"),
		// Keeps the Go tool from leaving a telemetry process to write into the home folder.
		"XDG_CONFIG_HOME": filepath.Join(SharedDir(), "config"),
	})
	if options := os.Getenv("GORACE"); options != "" {
		u.Vars["GORACE"] = options
	}
	t.Cleanup(func() {
		if _, err := os.Stat(filepath.Join(u.Vars.StateDir(), "state.db")); err != nil {
			return
		}
		if result := u.Run("down", "--all-users", "--yes"); result.Code != 0 {
			t.Errorf("removing the test's clusters: %s", result.Stderr)
		}
		if _, err := os.Stat(filepath.Join(u.Vars.StateDir(), "server")); err == nil {
			u.Run("api", "stop") // a private server lingers, and may write into the home folder while that is removed
		}
	})
	return u
}

// UserAt is a user with only those variables, for a test that runs no command.
func UserAt(t testing.TB, home string, vars environ.Vars) *User {
	return &User{Home: home, Dir: home, Vars: vars, t: t}
}

// Write writes a file, relative to Dir or starting with ~/, and returns its path.
func (u *User) Write(name, content string) string {
	u.t.Helper()
	path := u.Vars.ExpandHome(name)
	if !filepath.IsAbs(path) {
		path = filepath.Join(u.Dir, path)
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		u.t.Fatal(err)
	}
	return path
}

// Program prepares any command in the user's folder and environment. It is
// killed if it outlasts the test or a generous limit.
func (u *User) Program(name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	u.t.Cleanup(cancel)
	return u.ProgramUntil(ctx, name, args...)
}

// ProgramUntil is Program with no limit but its context, for a server that a whole test needs.
func (u *User) ProgramUntil(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = u.Dir, u.Vars.List(), 5*time.Second
	if u.Wrap != nil {
		return u.Wrap(cmd)
	}
	return cmd
}

// Command prepares an aloft command.
func (u *User) Command(args ...string) *exec.Cmd { return u.Program(Binary(u.t), args...) }

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Output is both streams.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Run runs an aloft command to its end.
func (u *User) Run(args ...string) Result {
	u.t.Helper()
	return Capture(u.t, u.Command(args...))
}

// Must runs an aloft command that must succeed, and returns its standard output.
func (u *User) Must(args ...string) string {
	u.t.Helper()
	result := u.Run(args...)
	if result.Code != 0 {
		u.t.Fatalf("aloft %q exited with %d:\n%s", args, result.Code, result.Output())
	}
	return result.Stdout
}

// ProviderEnv is the user as a provider inside the test's process sees them.
func (u *User) ProviderEnv(settings *config.Config) provider.Env {
	return provider.Env{Config: settings, Vars: u.Vars, StateDir: u.Vars.StateDir(), Agents: Agents(u.t)}
}

// Capture runs a command to its end.
func Capture(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// MustNotKeep fails the test if a file in the user's state folder holds a secret.
func (u *User) MustNotKeep(secret string) {
	u.t.Helper()
	for _, path := range u.FilesHolding(secret) {
		u.t.Errorf("%s holds the secret", path)
	}
}

// FilesHolding lists the files in the user's state folder that hold a secret.
func (u *User) FilesHolding(secret string) (paths []string) {
	_ = filepath.WalkDir(u.Vars.StateDir(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && !strings.HasPrefix(entry.Name(), "aloft-agent") {
			if text, _ := os.ReadFile(path); bytes.Contains(text, []byte(secret)) {
				paths = append(paths, path)
			}
		}
		return nil
	})
	return paths
}
