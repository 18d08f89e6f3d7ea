//go:build bench

// Package install_test installs the last commit in each way that the docs give, and trains the README's example with each.
// It types the pages' own commands, as a user who is not root, on the lab's network, which has no way out. `make test-install` runs it.
package install_test

import (
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

const (
	// image has Python and apt.
	image = "lab.test/debian-python:1"
	// compiling is what a launch prints if the binary has no agent inside.
	compiling = "Compiling the agent"
)

func TestInstalling(t *testing.T) {
	m := newMachine(t)
	install := read(t, "docs/install.md")
	t.Run("make", func(t *testing.T) {
		s := m.newStranger(t)
		s.install(`cd "$CHECKOUT"`, block(t, read(t, "README.md"), "make install"))
		s.trainEverywhere("!" + compiling)
	})
	t.Run("wheel", func(t *testing.T) {
		s := m.newStranger(t)
		// There is no index here, so hatchling and PyYAML are those of the Python that makes the environment.
		s.Vars["PIP_NO_INDEX"] = "1"
		s.install(`cd "$CHECKOUT"`, replace(t, block(t, install, "make wheel"), "python3 -m venv", m.python+" -m venv --system-site-packages"))
		testenv.Match(t, s.sh("sky --version", `python -c 'import sky; print(sky.Task(name="imported").name)'`), m.commit, "^imported$")
		s.trainEverywhere("!" + compiling)
	})
	t.Run("archive", func(t *testing.T) {
		maker := m.newStranger(t)
		// Other platforms, or -trimpath, would compile every dependency again.
		maker.Vars["CONFIG"] = replace(t, read(t, ".goreleaser.yaml"),
			"-trimpath, ", "", "[linux, darwin]", "[linux]", "[amd64, arm64]", "["+runtime.GOARCH+"]")
		maker.sh(`cd "$CHECKOUT"`, `echo "$CONFIG" >~/config.yaml`, "$(make --silent --dry-run release) --config ~/config.yaml",
			"cd dist", "sha256sum --check checksums.txt")

		s := m.newStranger(t)
		s.install(`mkdir downloads && cd downloads && cp "$CHECKOUT"/dist/*.tar.gz .`,
			replace(t, block(t, install, "tar -xzf"), "amd64", runtime.GOARCH))
		s.sh(`rm -r examples && cp -r downloads/*/examples .`, "test -s downloads/*/completions/aloft.bash")
		s.trainEverywhere("!" + compiling)
	})
	t.Run("go", func(t *testing.T) {
		s := m.newStranger(t)
		s.Vars["REPOSITORY"] = "file://" + filepath.Join(shared, "aloft.git")
		s.install(block(t, install, "@latest"))
		s.Vars["PATH"] += ":" + m.goBin
		s.trainEverywhere(compiling)
	})
	t.Run("image", m.testImage)
}

// block returns the first block of commands on a page that holds a text.
func block(t *testing.T, page, text string) string {
	t.Helper()
	for paragraph := range strings.SplitSeq(page, "\n\n") {
		commands, fenced := strings.CutPrefix(paragraph, "```sh\n")
		if (fenced || strings.HasPrefix(commands, "    ")) && strings.Contains(commands, text) {
			return strings.TrimSuffix(commands, "```")
		}
	}
	t.Fatalf("no command has %q in:\n%s", text, page)
	return ""
}

// replace takes pairs of an old text, which must be there, and a new one.
func replace(t *testing.T, text string, pairs ...string) string {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			t.Fatalf("want %q in:\n%s", pairs[i], text)
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
