package tools_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/agent/tools"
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
		"if true; then timeout 10m python3 -m pip install x; fi": "pip python",
		`bash -lc "uvx ruff" | v=$(curl x)`:                      "curl uv",
		"uv venv; source .venv/bin/activate; python x.py":        "uv",
		"python -m venv e; . e/bin/activate; pip install x":      "python",
		"apt-get install -y git; git clone x":                    "",
		"source ~/miniconda3/etc/profile.d/conda.sh":             "conda",
		"~/sky_templates/ray/start_cluster":                      "pip ray-templates",
		"sh install.sh":                                          "conda",
		"./train --fast":                                         "python",
	} {
		if got := strings.Join(tools.Needed(script, func(path string) string { return filepath.Join(dir, path) }), " "); got != want {
			t.Errorf("%q needs %q, want %q", script, got, want)
		}
	}
}
