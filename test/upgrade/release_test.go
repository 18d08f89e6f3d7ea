// Package upgrade_test builds the first release from the git history, starts work with it, and swaps this version in.
package upgrade_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

const firstRelease = "7e49ef4"

// buildScript embeds this machine's agent under both names, as the tests start no other. It renames the program into place last.
const buildScript = `
git -C "$REPOSITORY" archive $RELEASE | tar -x
agents=internal/agentbin/embedded
mkdir -p $agents
GOOS=linux go build -buildvcs=false -ldflags='-s -w' -o agent ./cmd/aloft-agent
gzip -1 <agent | tee $agents/linux-amd64.gz >$agents/linux-arm64.gz
go build -buildvcs=false -tags embedagents -ldflags='-s -w' -o building ./cmd/aloft
mv building aloft`

// buildRelease returns a folder with the release's source and its program, which later runs reuse.
var buildRelease = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("aloft-test-%d-%s-%s", os.Getuid(), firstRelease, runtime.GOARCH))
	if _, err := os.Stat(filepath.Join(dir, "aloft")); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-ec", "set -o pipefail"+buildScript)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "REPOSITORY="+testenv.Root(), "RELEASE="+firstRelease)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", firstRelease, err, out)
	}
	return dir, nil
})

// released returns the path of a file of the release.
func released(t *testing.T, name string) string {
	t.Helper()
	known := exec.CommandContext(t.Context(), "git", "-C", testenv.Root(), "cat-file", "-e", firstRelease).Run() == nil
	testenv.Need(t, known, "this test builds the commit "+firstRelease+", so it needs git and a clone with the whole history")
	dir, err := buildRelease()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, name)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// installRelease gives a user the release in place of this version, until the returned function replaces that file.
func installRelease(t *testing.T, u *testenv.User) (upgrade func()) {
	t.Helper()
	installed := filepath.Join(t.TempDir(), "aloft")
	install := func(program string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "sh", "-c", `cp "$0" "$1.new" && mv "$1.new" "$1"`, program, installed)
		if result := testenv.Capture(t, cmd); result.Code != 0 {
			t.Fatal(result.Output())
		}
	}
	install(released(t, "aloft"))
	u.Vars["PATH"] = filepath.Dir(installed) + string(filepath.ListSeparator) + u.Vars["PATH"]
	u.Wrap = func(cmd *exec.Cmd) *exec.Cmd {
		if cmd.Path == testenv.Binary(t) {
			cmd.Path, cmd.Args[0] = installed, installed
		}
		return cmd
	}
	t.Cleanup(func() { u.Wrap = nil }) // the file goes before the user's clusters do
	return func() { install(testenv.Binary(t)) }
}
