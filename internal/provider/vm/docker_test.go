package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// Nothing real is on the script's PATH, and its sudo only prints what it is asked.
func TestTheToolkitIsInstalledOnlyWhereADriverLacksIt(t *testing.T) {
	for _, test := range []struct {
		programs []string
		want     string
	}{
		{nil, `^$`},
		{[]string{"nvidia-smi", "nvidia-container-runtime-hook"}, `^$`},
		{
			[]string{"nvidia-smi"}, `(?s)curl .*gpgkey\n.*tee /etc/apt/.*\ndeb \[signed-by=\S+\] \S+/deb/\$\(ARCH\) /\n` +
				`.* update\n.* install -y nvidia-container-toolkit\n.*restart docker\n$`,
		},
	} {
		dir := t.TempDir()
		scripts := map[string]string{"id": "echo 1000", "sudo": `shift; echo "$@"; if read -r line; then echo "$line"; fi`}
		for _, name := range test.programs {
			scripts[name] = ""
		}
		for name, script := range scripts {
			if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
				t.Fatal(err)
			}
		}
		cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", asRoot+provideToolkit)
		cmd.Env = []string{"PATH=" + dir}
		if out, err := cmd.CombinedOutput(); err != nil || !regexp.MustCompile(test.want).Match(out) {
			t.Errorf("with %q: %v\n%s", test.programs, err, out)
		}
	}
}
