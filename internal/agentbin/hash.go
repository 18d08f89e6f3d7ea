package agentbin

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
)

const (
	// namingArch is the architecture whose agent gives its name to both. They are built from one source
	// by one compiler, and a client needs the name before it knows a node's architecture.
	namingArch   = "amd64"
	digestLength = 20
	hashLength   = 2 * sha256.Size
)

// Digest names the agents by their contents.
func (s *Supply) Digest(ctx context.Context) (string, error) {
	hash, err := s.SHA256(ctx, namingArch)
	if err != nil {
		return "", err
	}
	return hash[:digestLength], nil
}

// SHA256 returns the hash of the unpacked agent for an architecture. It is kept beside the agent, so that commands do not wait for it.
func (s *Supply) SHA256(ctx context.Context, arch string) (string, error) {
	s.hashing.Lock()
	defer s.hashing.Unlock()
	if hash, ok := s.hashes[arch]; ok {
		return hash, nil
	}
	hash, err := fs.ReadFile(s.embedded, "embedded/linux-"+arch+".sha256")
	if err != nil {
		if hash, err = s.cachedHash(ctx, arch); err != nil {
			return "", err
		}
	}
	s.hashes[arch] = string(hash[:hashLength])
	return s.hashes[arch], nil
}

func (s *Supply) cachedHash(ctx context.Context, arch string) ([]byte, error) {
	build, err := s.buildDigest()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(s.vars.CacheDir(), "agents", arch+"-"+build+".sha256")
	if hash, err := os.ReadFile(path); err == nil && len(hash) == hashLength {
		return hash, nil
	}
	packed, err := s.Linux(ctx, arch)
	if err != nil {
		return nil, err
	}
	sum := sha256.New()
	agent, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		_, err = io.Copy(sum, agent)
	}
	if err != nil {
		return nil, fmt.Errorf("unpacking the agent; delete %s to have it compiled again: %w", filepath.Dir(path), err)
	}
	hash := hex.AppendEncode(nil, sum.Sum(nil))
	_ = atomicfile.Write(path, hash, 0o600) // the next command can work it out again
	return hash, nil
}
