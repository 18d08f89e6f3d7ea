// Package testenv gives tests the real things that aloft works with: its own
// binary, a user with a scratch home folder, and a Kubernetes cluster.
package testenv

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/agentbin"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/provider"
)

// Need skips the test unless ok, saying how to get what is missing. In CI nothing may be missing.
func Need(t testing.TB, ok bool, howToGetIt string) {
	t.Helper()
	if ok {
		return
	}
	if os.Getenv("CI") != "" {
		t.Fatal("CI must not skip this test: " + howToGetIt)
	}
	t.Skip(howToGetIt)
}

// SkipRepeat skips a test that another covers in a setting much like it, unless `make test EXHAUSTIVE=1` asks for them all.
func SkipRepeat(t testing.TB) {
	t.Helper()
	if os.Getenv("ALOFT_TEST_EXHAUSTIVE") == "" {
		t.Skip("it repeats another test in a similar setting; set ALOFT_TEST_EXHAUSTIVE=1 to run it")
	}
}

// NeedPrograms is Need for programs on PATH.
func NeedPrograms(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		_, err := exec.LookPath(name)
		Need(t, err == nil, "install "+name)
	}
}

// Root is the folder of go.mod.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Corpus returns the path of a file in the corpus of real task files, which is
// other people's work and so is not in the repository. It skips the test without it.
func Corpus(t testing.TB, name string) string {
	t.Helper()
	path, found := FindCorpus(name)
	if !found {
		t.Skip("there is no corpus beside the repository")
	}
	return path
}

// FindCorpus is Corpus for a test that can do without.
func FindCorpus(name string) (path string, found bool) {
	path = filepath.Join(Root(), "..", "shared", "corpus", name)
	_, err := os.Stat(path)
	return path, err == nil
}

// Eventually waits for check to return nil, and otherwise fails with its last error.
func Eventually(t testing.TB, limit time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		began := time.Now()
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", limit, err)
		}
		// Most checks start a program, so on a busy machine they would take the CPU from what they wait for.
		// The test's context is not asked, as it has ended when a cleanup waits.
		time.Sleep(min(max(pause, 2*time.Since(began)), 2*time.Second))
	}
}

// SharedDir holds what the test processes of one checkout build once and share.
func SharedDir() string {
	return filepath.Join(os.TempDir(), fmt.Sprintf("aloft-test-%d-%.4x", os.Getuid(), sha256.Sum256([]byte(Root()))))
}

var build = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("ALOFT_TEST_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	if err := os.MkdirAll(SharedDir(), 0o755); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()
	lock, err := filelock.Acquire(ctx, filepath.Join(SharedDir(), "build.lock"))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	path := filepath.Join(SharedDir(), "aloft")
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./cmd/aloft")
	cmd.Dir, cmd.Env = Root(), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building aloft: %w\n%s", err, out)
	}
	return path, nil
})

// Binary builds aloft, as `go install` would: with no agents inside. ALOFT_TEST_BINARY names one to use instead.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// goVars lets a process with a scratch home compile the agent from the real caches, offline.
var goVars = sync.OnceValue(func() environ.Vars {
	vars := environ.Vars{"GOPROXY": "off", "GOTOOLCHAIN": "local"}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOROOT"} {
		out, _ := exec.CommandContext(context.Background(), "go", "env", name).Output()
		vars[name] = strings.TrimSpace(string(out))
	}
	return vars
})

var supply = sync.OnceValue(func() *agentbin.Supply {
	cache := filepath.Join(SharedDir(), "cache-"+filepath.Base(os.Args[0]))
	return agentbin.New(environ.Parse(os.Environ()).With(map[string]string{"ALOFT_CACHE_DIR": cache}))
})

// Agents supplies real agents to a provider that runs inside the test's process.
func Agents(t testing.TB) provider.Agents { return agents{supply(), t} }

type agents struct {
	*agentbin.Supply
	t testing.TB
}

func (a agents) Native() (string, error) { return Binary(a.t), nil }

// Server returns the path of a program that lab/servers has installed under a name.
func Server(t testing.TB, name, program string) string {
	t.Helper()
	path := filepath.Join(cmp.Or(os.Getenv("ALOFT_TEST_SERVERS"), "/var/lib/aloft-test-servers"), name, "bin", program)
	_, err := os.Stat(path)
	Need(t, err == nil, "run lab/servers, which installs "+program)
	return path
}
