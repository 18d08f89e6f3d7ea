// Package agentbin supplies the agent's binary: from inside a release build of
// aloft, or else by compiling it once from the source that aloft was built from.
package agentbin

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/aloft-run/aloft/internal/base/environ"
)

// Supply implements provider.Agents.
type Supply struct {
	vars        environ.Vars
	buildDigest func() (string, error)
	embedded    fs.FS

	mu     sync.Mutex
	loaded map[string][]byte

	hashing sync.Mutex
	hashes  map[string]string
}

// New returns a supply that compiles, if it must, with the given environment.
func New(vars environ.Vars) *Supply {
	return &Supply{
		vars: vars, buildDigest: sync.OnceValues(ownDigest), embedded: embedded, loaded: map[string][]byte{}, hashes: map[string]string{},
	}
}

// BuildDigest identifies this build of aloft.
func (s *Supply) BuildDigest() (string, error) { return s.buildDigest() }

func (s *Supply) hasEmbedded() bool {
	inside, _ := fs.ReadDir(s.embedded, "embedded")
	return len(inside) > 0
}

// Native is aloft's own executable, which acts as the agent under the agent's name.
func (*Supply) Native() (string, error) {
	path, err := os.Executable()
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", fmt.Errorf("finding aloft's own executable: %w", err)
	}
	return path, nil
}

// Linux returns the gzipped agent for an architecture.
func (s *Supply) Linux(ctx context.Context, arch string) ([]byte, error) {
	if arch != "amd64" && arch != "arm64" {
		return nil, fmt.Errorf("the node's architecture is %s; aloft has agents for amd64 and arm64", arch)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if agent, ok := s.loaded[arch]; ok {
		return agent, nil
	}
	agent, err := fs.ReadFile(s.embedded, "embedded/linux-"+arch+".gz")
	if err != nil {
		if agent, err = s.compiled(ctx, arch); err != nil {
			return nil, err
		}
	}
	s.loaded[arch] = agent
	return agent, nil
}

// ownDigest hashes the start of the executable, where the linker puts a build
// ID that covers the rest.
func ownDigest() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("finding aloft's own executable: %w", err)
	}
	return digestOf(path)
}

func digestOf(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("reading aloft's executable: %w", err)
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, io.LimitReader(file, 64<<10)); err != nil {
		return "", fmt.Errorf("reading aloft's executable: %w", err)
	}
	return hex.EncodeToString(hash.Sum(nil)[:10]), nil
}
