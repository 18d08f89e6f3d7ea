package tools_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/agent/tools"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestNeeded(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"install.sh": "bash install.sh\n. ./inner.sh", "inner.sh": "conda env create", "train": "#!/usr/bin/env python3\nsudo = 1", "binary": "\x7fELF\npip x",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for script, want := range map[string]string{
		"echo use pip or conda # then sudo\n# uv too":            "",
		"./mypip install; pipx run x; ./binary":                  "",
		"cd x && FOO=1 sudo -E pip3 install \\\n git":            "pip sudo",
		"if true; then timeout 10m python3 -m pip install x; fi": "pip python3",
		`bash -lc "uvx ruff" | v=$(curl x)`:                      "curl uv",
		"uv venv; source .venv/bin/activate; python x.py":        "uv",
		"python -m venv e; . e/bin/activate; pip install x":      "python",
		"apt-get install -y git; git clone x":                    "",
		"source ~/miniconda3/etc/profile.d/conda.sh":             "conda",
		"~/sky_templates/ray/start_cluster":                      "pip ray-templates",
		"sh install.sh":                                          "conda",
		"./train --fast":                                         "python3",
		"apt-get install -y python3; python3 a.py; python b.py":  "python",
	} {
		if got := strings.Join(tools.Needed(script, func(path string) string { return filepath.Join(dir, path) }), " "); got != want {
			t.Errorf("%q needs %q, want %q", script, got, want)
		}
	}
}

func TestAnImagesPython3NeedsNoWord(t *testing.T) {
	image := t.TempDir()
	if err := os.Symlink("/bin/sh", filepath.Join(image, "python3")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", image)
	for _, off := range []bool{false, true} {
		for script, isTold := range map[string]bool{"python3 a.py": false, "python a.py": true} {
			var log strings.Builder
			node := tools.Node{Home: t.TempDir(), Cache: t.TempDir(), Settings: wire.Tools{Off: off}, Log: &log}
			if node.Supply(t.Context(), tools.Needed(script, filepath.Clean)); (log.Len() > 0) != isTold {
				t.Errorf("%q, with supply off=%t, was told %q", script, off, &log)
			}
		}
	}
}
