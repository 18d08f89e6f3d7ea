package tools

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/wire"
)

// newNode makes a node whose image has only the given scripts. It has a sudo, so the tests do not depend on who runs them.
func newNode(t *testing.T, programs map[string]string) (n Node, image string) {
	image = t.TempDir()
	programs["sudo"] = `shift; exec "$@"`
	for name, text := range programs {
		if err := writeProgram(filepath.Join(image, name), "#!/bin/sh\n"+text+"\n"); err != nil {
			t.Fatal(err)
		}
	}
	settings := wire.Tools{MicromambaURL: "http://127.0.0.1:1/micromamba#sha256=0"}
	return Node{Dir: nodedir.Dir(t.TempDir()), Home: t.TempDir(), Cache: t.TempDir(), Settings: settings, Env: environ.Vars{"PATH": image}, Log: io.Discard}, image
}

func TestTheSystemsPackagesServeWhenCondaForgeFails(t *testing.T) {
	n, image := newNode(t, map[string]string{"apk": `[ "$3" = jq ] || { echo "no such package: $3"; exit 1; }; /bin/cp "$0" "${0%/*}/jq"`})
	argv, err := n.resolve(t.Context(), "jq", []string{"."})
	if want := []string{filepath.Join(image, "jq"), "."}; err != nil || !slices.Equal(argv, want) {
		t.Errorf("got %q and %v, want %q", argv, err, want)
	}
	_, err = n.resolve(t.Context(), "git", nil)
	if err == nil || !strings.Contains(err.Error(), "connection refused") || !strings.Contains(err.Error(), "no such package: git") {
		t.Errorf("the error should give both causes: %v", err)
	}
}

func TestAGuestLeavesTheSystemAlone(t *testing.T) {
	n, image := newNode(t, map[string]string{"apt-get": `: >"${0%/*}/called"`})
	n.IsGuest = true
	n.Prepare()
	n.fetchAptLists(t.Context(), "sudo", []string{"apt", "install", "bc"})
	if _, err := n.resolve(t.Context(), "gcc", nil); err == nil || exists(filepath.Join(image, "called")) {
		t.Errorf("apt was used: %v", err)
	}
	if exists(filepath.Join(n.Dir.Bin(), "sudo")) || exists(filepath.Join(n.shims(), "nc")) || !exists(filepath.Join(n.shims(), "gcc")) {
		t.Error("a guest should have shims only for what conda-forge has")
	}
}

func TestWhichCallsOfAptNeedItsLists(t *testing.T) {
	for line, want := range map[string]bool{
		"apt install bc": true, "apt-get -y -q install bc": true, "sudo -E A=b /usr/bin/apt-get install": true, "sudo sh -c cd /; apt install bc": true,
		"sudo sh -c apt update && apt install bc": false, "apt remove bc": false, "sudo pip install adapt": false, "apt list": false,
		"apt install update-notifier": true, "apt install libupdate": true,
	} {
		if got := needsAptLists(strings.Fields(line)); got != want {
			t.Errorf("%q: got %v", line, got)
		}
	}
}

func TestNodesShareAPackageOnlyWhole(t *testing.T) {
	volume := t.TempDir()
	var nodes sync.WaitGroup
	for range 8 {
		dir := nodedir.Dir(t.TempDir())
		n := Open(dir, "")
		for _, name := range []string{"whole/info/repodata_record.json", "whole/bin/tool", "unpacking/bin/tool"} {
			if err := writeStub(filepath.Join(n.condaPackages(), name), name); err != nil {
				t.Fatal(err)
			}
		}
		if err := atomicfile.WriteJSON(dir.RosterFile(), wire.Roster{Tools: wire.Tools{CacheVolume: volume}}); err != nil {
			t.Fatal(err)
		}
		nodes.Go(func() {
			if err := SharePackages(dir); err != nil {
				t.Error(err)
			}
		})
	}
	nodes.Wait()
	n := Node{Settings: wire.Tools{CacheVolume: volume}}
	shared, _ := os.ReadDir(n.sharedPackages())
	drafts, _ := os.ReadDir(n.volume("conda-drafts"))
	if len(shared) != 1 || len(drafts) != 0 || !isProgram(filepath.Join(n.sharedPackages(), "whole", "bin", "tool")) {
		t.Errorf("the volume has %v, and the drafts %v", shared, drafts)
	}
}
