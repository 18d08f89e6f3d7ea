package agentbin

import (
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
)

const (
	// BinaryVar names an aloft for Linux to send to a controller, in place of this one.
	BinaryVar = "ALOFT_CONTROLLER_BINARY"
	// KitProgram is where a kit has aloft.
	KitProgram = "aloft"
	// KitCache is the folder for that program's ALOFT_CACHE_DIR.
	KitCache = "cache"
)

// Kit is what a Linux machine needs to run aloft with no compiler. It maps each file's path there to its path here.
type Kit map[string]string

// Kit returns the kit for a GOARCH.
func (s *Supply) Kit(ctx context.Context, arch string) (Kit, error) {
	program, err := s.linuxProgram(ctx, arch)
	if err != nil {
		return nil, fmt.Errorf("finding a static aloft for linux/%s (%s can name one): %w", arch, BinaryVar, err)
	}
	digest, err := digestOf(program)
	if err != nil {
		return nil, err
	}
	kit := Kit{KitProgram: program}
	// The program may have no agents inside. It then finds them in its cache, as if it had compiled them.
	arches := slices.Compact([]string{namingArch, arch})
	if s.hasEmbedded() {
		arches = []string{"amd64", "arm64"}
	}
	for _, arch := range arches {
		agent, err := s.Linux(ctx, arch)
		if err != nil {
			return nil, err
		}
		file := filepath.Join(s.kitDir(), "agent-"+arch+".gz")
		if err := errors.Join(os.MkdirAll(s.kitDir(), 0o700), atomicfile.Write(file, agent, 0o600)); err != nil {
			return nil, fmt.Errorf("writing the agent for the controller: %w", err)
		}
		kit[path.Join(KitCache, "agents", arch+"-"+digest+".gz")] = file
	}
	return kit, nil
}

func (s *Supply) kitDir() string { return filepath.Join(s.vars.CacheDir(), "controller") }

func (s *Supply) linuxProgram(ctx context.Context, arch string) (string, error) {
	if named := s.vars[BinaryVar]; named != "" {
		return named, checkProgram(named, arch)
	}
	if own, err := s.Native(); err == nil && checkProgram(own, arch) == nil {
		return own, nil
	}
	source, err := s.sourceDir(ctx)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, compileTimeout)
	defer cancel()
	// Go's own cache makes a second build quick, and it replaces the file whole.
	program := filepath.Join(s.kitDir(), "aloft-"+arch)
	return program, s.build(ctx, source, arch, "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "./cmd/aloft")
}

// checkProgram says why a file would not run on any Linux image of a GOARCH.
func checkProgram(file, arch string) error {
	info, err := buildinfo.ReadFile(file)
	if err != nil {
		return err
	}
	for _, want := range []debug.BuildSetting{{Key: "GOOS", Value: "linux"}, {Key: "GOARCH", Value: arch}, {Key: "CGO_ENABLED", Value: "0"}} {
		if !slices.Contains(info.Settings, want) {
			return fmt.Errorf("%s was not built with %s=%s", file, want.Key, want.Value)
		}
	}
	return nil
}
