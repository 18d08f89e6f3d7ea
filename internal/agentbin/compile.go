package agentbin

import (
	"bytes"
	"compress/gzip"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/filelock"
)

const compileTimeout = 10 * time.Minute

// MustCompile reports whether there is no agent yet, inside aloft or in the cache.
func (s *Supply) MustCompile() bool {
	digest, _ := s.buildDigest()
	cached, _ := filepath.Glob(filepath.Join(s.vars.CacheDir(), "agents", "*-"+digest+".gz"))
	return len(cached) == 0 && !s.hasEmbedded()
}

// compiled returns the agent from the cache, compiling it first if it is not there.
func (s *Supply) compiled(ctx context.Context, arch string) ([]byte, error) {
	digest, err := s.buildDigest()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(s.vars.CacheDir(), "agents")
	path := filepath.Join(dir, arch+"-"+digest+".gz")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the agents' cache: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, compileTimeout)
	defer cancel()
	lock, err := filelock.Acquire(ctx, filepath.Join(dir, "lock"))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if agent, err := os.ReadFile(path); err == nil {
		return agent, nil
	}

	agent, err := s.compile(ctx, arch, filepath.Join(dir, "building"))
	if err != nil {
		return nil, fmt.Errorf("this build of aloft has no agents inside, and compiling one failed "+
			"(a release, or `make`, needs no compiler): %w", err)
	}
	older, _ := filepath.Glob(filepath.Join(dir, arch+"-*"))
	for _, stale := range older {
		_ = os.Remove(stale)
	}
	return agent, atomicfile.Write(path, agent, 0o600)
}

func (s *Supply) compile(ctx context.Context, arch, scratch string) ([]byte, error) {
	source, err := s.sourceDir(ctx)
	if err != nil {
		return nil, err
	}
	defer os.Remove(scratch)
	if err := s.build(ctx, source, arch, append(agentFlags(), "-o", scratch, "./cmd/aloft-agent")...); err != nil {
		return nil, err
	}
	binary, err := os.ReadFile(scratch)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, err = zipper.Write(binary)
	err = errors.Join(err, zipper.Close())
	return packed.Bytes(), err
}

// buildFlags is the one place for the flags of the agent's build, one on each line.
// The Makefile reads the same file, and GoReleaser and the Dockerfile run make.
// Every launch uploads the agent, so packages that move no bulk data are compiled without inlining.
//
//go:embed buildflags
var buildFlags string

func agentFlags() []string {
	return strings.Split(strings.ReplaceAll(strings.TrimSpace(buildFlags), "'", ""), "\n")
}

// build compiles a static program for Linux.
func (s *Supply) build(ctx context.Context, source, arch string, args ...string) error {
	env := map[string]string{"GOOS": "linux", "GOARCH": arch, "CGO_ENABLED": "0"}
	_, err := s.goTool(ctx, source, env, append([]string{"build"}, args...)...)
	return err
}

// sourceDir finds the checkout that aloft was built from, or downloads its module version.
func (s *Supply) sourceDir(ctx context.Context) (string, error) {
	if _, file, _, ok := runtime.Caller(0); ok && filepath.IsAbs(file) {
		root := filepath.Join(filepath.Dir(file), "..", "..")
		if _, err := os.Stat(filepath.Join(root, "cmd", "aloft-agent")); err == nil {
			return root, nil
		}
	}
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Main.Sum == "" {
		return "", errors.New("the source it was built from is gone")
	}
	module := info.Main.Path + "@" + info.Main.Version
	if _, err := s.goTool(ctx, os.TempDir(), nil, "mod", "download", module); err != nil {
		return "", err
	}
	return s.goTool(ctx, os.TempDir(), nil, "list", "-m", "-f", "{{.Dir}}", module)
}

func (s *Supply) goTool(ctx context.Context, dir string, env map[string]string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, s.vars.With(env).With(map[string]string{"GOWORK": "off"}).List(), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(out)), nil
}
