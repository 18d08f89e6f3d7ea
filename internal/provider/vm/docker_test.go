package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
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

func TestDockerIsTakenOffSystemdsCgroupsUnlessItIsInUse(t *testing.T) {
	testenv.NeedPrograms(t, "python3")
	const before = `{"runtimes": {"nvidia": {}}, "exec-opts": ["native.cgroupdriver=systemd"]}`
	for _, test := range []struct{ before, docker, systemctl, want string }{
		{before, `[ $1 = ps ] || echo systemd`, "", `(?s)"nvidia".*"exec-opts": \[\s*"native.cgroupdriver=cgroupfs"\s*\]`},
		{"", `[ $1 = ps ] || echo systemd`, "", "cgroupfs"},
		{before, `echo systemd`, "exit 1", "=systemd"},
		{before, `[ $1 = ps ] || echo systemd`, `[ $1 != restart ] || ! grep -q cgroupfs "${0%/*}/daemon.json"`, "=systemd"},
	} {
		dir := t.TempDir()
		files := map[string]string{"daemon.json": test.before}
		for name, script := range map[string]string{"id": "echo 0", "nvidia-smi": "", "docker": test.docker, "systemctl": test.systemctl} {
			files[name] = "#!/bin/sh\n" + script
		}
		for name, text := range files {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755); err != nil {
				t.Fatal(err)
			}
		}
		cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", asRoot+strings.Replace(keepGPUs, "/etc/docker", dir, 1))
		cmd.Env = []string{"PATH=" + dir + ":/usr/bin:" + os.Getenv("PATH")}
		out, err := cmd.CombinedOutput()
		if after, _ := os.ReadFile(filepath.Join(dir, "daemon.json")); err != nil || !regexp.MustCompile(test.want).Match(after) {
			t.Errorf("%+v left %s: %v\n%s", test, after, err, out)
		}
	}
}
