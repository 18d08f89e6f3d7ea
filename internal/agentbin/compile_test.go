//go:build embedagents

package agentbin

import (
	"os"
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/aloft-run/aloft/internal/base/environ"
)

// The other tests run the embedded agent, so this one vouches for what a build with no agents inside gives to nodes.
func TestACompiledAgentIsTheEmbeddedOne(t *testing.T) {
	vars := environ.Parse(os.Environ()).With(environ.Vars{"ALOFT_CACHE_DIR": t.TempDir()})
	release, bare := New(vars), New(vars)
	bare.embedded = fstest.MapFS{}
	if release.MustCompile() || !bare.MustCompile() {
		t.Fatal("only a build with no agents inside must compile one")
	}
	want, err := release.SHA256(t.Context(), runtime.GOARCH)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := bare.SHA256(t.Context(), runtime.GOARCH); err != nil || got != want {
		t.Errorf("the compiled agent has the hash %q (%v), and the one that `make` last embedded has %q", got, err, want)
	}
}
