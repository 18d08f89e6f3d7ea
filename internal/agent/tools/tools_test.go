package tools

import (
	"errors"
	"io"
	"os"
	"os/exec"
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
	return Node{
		Dir: nodedir.Dir(t.TempDir()), Home: t.TempDir(), Cache: t.TempDir(), Settings: settings,
		Env: environ.Vars{"PATH": image}, Log: io.Discard,
	}, image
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

func TestANodeOnASharedMachineLeavesTheSystemAlone(t *testing.T) {
	n, image := newNode(t, map[string]string{"apt-get": `: >"${0%/*}/called"`})
	n.SharesMachine = true
	n.Prepare()
	n.fetchAptLists(t.Context(), "sudo", []string{"apt", "install", "bc"})
	if _, err := n.resolve(t.Context(), "gcc", nil); err == nil || exists(filepath.Join(image, "called")) {
		t.Errorf("apt was used: %v", err)
	}
	if exists(filepath.Join(n.Dir.Bin(), "sudo")) || exists(filepath.Join(n.shims(), "nc")) || !exists(filepath.Join(n.shims(), "gcc")) {
		t.Error("a node that shares its machine should have shims only for what conda-forge has")
	}
}

func TestASuppliedPythonOutlastsTheDistributions(t *testing.T) {
	n, image := newNode(t, map[string]string{})
	for _, name := range []string{"python", "python3"} {
		if err := writeStub(n.base("bin", name), "#!/bin/sh\necho $0\n"); err != nil {
			t.Fatal(err)
		}
	}
	n.Prepare()
	if err := writeStub(filepath.Join(image, "python3"), "#!/bin/sh\n"); err != nil { // as many apt packages do
		t.Fatal(err)
	}
	n.Prepare()
	argv, err := n.resolve(t.Context(), "python", nil)
	if err != nil {
		t.Fatal(err)
	}
	if ran, err := exec.CommandContext(t.Context(), argv[0]).Output(); string(ran) != n.base("bin", "python")+"\n" {
		t.Errorf("python ran %q: %v", ran, err)
	}
}

func TestLookingForALibraryInstallsNoCompiler(t *testing.T) {
	n, image := newNode(t, map[string]string{"apk": `: >"${0%/*}/called"`})
	for _, line := range []string{"gcc -Wl,-t -o /tmp/x -labsent", "ld -t -L /lib -o /dev/null -labsent"} {
		words := strings.Fields(line)
		if _, err := n.resolve(t.Context(), words[0], words[1:]); !errors.Is(err, errProbe) || exists(filepath.Join(image, "called")) {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func TestANodeOnASharedMachineKeepsTheLockOnAPythonThatItsUserCouldChange(t *testing.T) {
	n, image := newNode(t, map[string]string{})
	prefix := t.TempDir()
	python := filepath.Join(prefix, "bin", "python3.12")
	err := errors.Join(writeStub(python, ""), os.MkdirAll(filepath.Join(prefix, "lib", "python3.12"), 0o755))
	if err = errors.Join(err, link(python, filepath.Join(image, "python3"))); err != nil {
		t.Fatal(err)
	}
	for shares, want := range map[bool]string{true: "", false: "1"} {
		n.SharesMachine = shares
		if got := n.Environment()["PIP_BREAK_SYSTEM_PACKAGES"]; got != want {
			t.Errorf("with SharesMachine %v: got %q", shares, got)
		}
	}
}

func TestCachesStayOnTheNodeIfTheVolumeCannotBeWritten(t *testing.T) {
	n, image := newNode(t, map[string]string{})
	n.Settings.CacheVolume = filepath.Join(image, "sudo") // not even root can make a folder in a file
	if cache := n.Environment()["PIP_CACHE_DIR"]; cache != "" || n.Installer().Shared != "" {
		t.Errorf("the volume is used, as in %s", cache)
	}
	if err := n.LinkCaches(); err == nil || !strings.Contains(err.Error(), "downloads stay on this node") {
		t.Errorf("got %v", err)
	}
}

func TestWhichCallsOfAptNeedItsLists(t *testing.T) {
	for line, want := range map[string]bool{
		"apt install bc": true, "apt-get -y -q install bc": true, "sudo -E A=b /usr/bin/apt-get install": true,
		"sudo sh -c cd /; apt install bc":         true,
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
		if err := atomicfile.WriteJSON(dir.ClusterConfigFile(), wire.ClusterConfig{Tools: wire.Tools{CacheVolume: volume}}); err != nil {
			t.Fatal(err)
		}
		nodes.Go(func() {
			if err := SharePackages(dir, func(string) {}); err != nil {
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
