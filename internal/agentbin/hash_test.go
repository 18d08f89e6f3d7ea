package agentbin

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/aloft-run/aloft/internal/base/environ"
)

// client is a build of aloft that has compiled an agent into its cache. It also returns that file.
func client(t *testing.T, cache, build, agent string, level int) (*Supply, string) {
	s := New(environ.Vars{"ALOFT_CACHE_DIR": cache})
	s.buildDigest, s.embedded = func() (string, error) { return build, nil }, fstest.MapFS{}
	var packed bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&packed, level)
	_, _ = zipper.Write([]byte(agent))
	_ = zipper.Close()
	file := filepath.Join(cache, "agents", "amd64-"+build+".gz")
	_ = os.MkdirAll(filepath.Dir(file), 0o700)
	if err := os.WriteFile(file, packed.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	return s, file
}

func TestAnAgentIsNamedByItsContents(t *testing.T) {
	cache, hash := t.TempDir(), fmt.Sprintf("%x", sha256.Sum256([]byte("agent")))
	mac, _ := client(t, cache, "mac", "agent", gzip.BestCompression)
	linux, _ := client(t, cache, "linux", "agent", gzip.NoCompression)
	release := New(environ.Vars{"ALOFT_CACHE_DIR": t.TempDir()})
	release.embedded = fstest.MapFS{"embedded/linux-amd64.sha256": {Data: []byte(hash + "  -\n")}}
	for name, s := range map[string]*Supply{"mac": mac, "linux": linux, "release": release} {
		if digest, err := s.Digest(t.Context()); err != nil || digest != hash[:digestLength] {
			t.Errorf("the %s build names the agent %q (%v)", name, digest, err)
		}
	}
	next, _ := client(t, cache, "next", "another agent", gzip.BestCompression)
	if digest, err := next.Digest(t.Context()); err != nil || digest == hash[:digestLength] {
		t.Errorf("another agent is named %q (%v)", digest, err)
	}

	// A later command does not read the agent.
	later, file := client(t, cache, "mac", "agent", gzip.BestCompression)
	if err := os.Truncate(file, 1); err != nil {
		t.Fatal(err)
	}
	if got, err := later.SHA256(t.Context(), "amd64"); err != nil || got != hash {
		t.Errorf("a later command has the hash %q (%v)", got, err)
	}
}
