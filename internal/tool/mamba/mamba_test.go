package mamba_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/tool/mamba"
)

// micromamba stands in for the real one. It writes its arguments and its channel into the environment that it makes.
const micromamba = `#!/bin/sh
mkdir -p "$3/bin"
echo "$@" >"$3/bin/arguments"
echo "$CONDA_CHANNELS" >"$3/channel"
case "$*" in *absent*) seq 100; echo "nothing provides absent"; exit 1; esac
`

func newInstaller(t *testing.T) (in mamba.Installer, downloads *atomic.Int32) {
	downloads = new(atomic.Int32)
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/micromamba-") || strings.Contains(r.URL.Path, "{") {
			http.NotFound(w, r)
			return
		}
		downloads.Add(1)
		_, _ = fmt.Fprint(w, micromamba)
	}))
	t.Cleanup(mirror.Close)
	base := strings.Replace(mirror.URL, "//", "//me:hunter2@", 1)
	program := fmt.Sprintf("%s/micromamba-{platform}#sha256=%x", base, sha256.Sum256([]byte(micromamba)))
	return mamba.Installer{Cache: t.TempDir(), Channel: base + "/channel", URL: program}, downloads
}

func TestCreateKeepsWhatTheFolderHoldsAndDownloadsOnce(t *testing.T) {
	in, downloads := newInstaller(t)
	prefix := t.TempDir()
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(prefix, name))
		return string(text)
	}
	err := errors.Join(os.Mkdir(filepath.Join(prefix, "bin"), 0o700), os.WriteFile(filepath.Join(prefix, "bin", "own"), []byte("mine"), 0o600))
	if err := errors.Join(err, in.Create(t.Context(), prefix, "git"), in.Create(t.Context(), prefix, "jq")); err != nil {
		t.Fatal(err)
	}
	testenv.Match(t, read("bin/arguments"), "^create .* jq --yes", "!hunter2")
	if read("channel") != in.Channel+"\n" || read("bin/own") != "mine" || downloads.Load() != 1 {
		t.Errorf("the channel is %q and the folder's own file %q, after %d downloads", read("channel"), read("bin/own"), downloads.Load())
	}
}

func TestAFailureNamesItsCauseAndLeavesNoPrograms(t *testing.T) {
	closed := httptest.NewServer(nil)
	closed.Close()
	for want, change := range map[string]func(*mamba.Installer){
		`\Aexit status 1\n82\n.*nothing provides absent\z`: func(*mamba.Installer) {},

		"nothing can be downloaded":           func(in *mamba.Installer) { in.Off = true },
		"has the checksum .*, not 00":         func(in *mamba.Installer) { in.URL = strings.Replace(in.URL, "sha256=", "sha256=00", 1) },
		"downloading .*: 404":                 func(in *mamba.Installer) { in.URL = strings.Replace(in.URL, "/micromamba-", "/other-", 1) },
		"the conda channel cannot be reached": func(in *mamba.Installer) { in.Channel = closed.URL },
	} {
		in, _ := newInstaller(t)
		change(&in)
		prefix := t.TempDir()
		testenv.Match(t, fmt.Sprint(in.Create(t.Context(), prefix, "absent")), want, "!hunter2")
		if left, _ := os.ReadDir(prefix); len(left) > 0 {
			t.Errorf("after %q the folder holds %v", want, left)
		}
	}
}
