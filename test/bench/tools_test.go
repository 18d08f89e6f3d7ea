//go:build bench

package bench_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// TestSupply times a tool's first call on a bare image, which includes fetching micromamba, against a micromamba that is there already.
func TestSupply(t *testing.T) {
	const channel = "http://10.89.0.1:8099/conda"
	program := filepath.Join(testenv.Mirror(t), "conda", "micromamba")
	mamba, err := os.ReadFile(program)
	if err != nil {
		t.Fatal(err)
	}
	u := testenv.Kubernetes(t).NewUser("lab.test/debian:1")
	u.Write(".sky.yaml", fmt.Sprintf(`tools: {conda_channel: %q, micromamba_url: "%[1]s/micromamba#sha256=%x"}`,
		channel, sha256.Sum256(mamba)))
	u.Must("launch", "-y", "-c", "dev", u.Write("task.yaml", "file_mounts: {/opt/micromamba: "+program+"}"))
	onNode := func(command string) func(int) { return func(int) { succeed(t, u.Command("ssh", "dev", command)) } }
	forget := onNode("rm -rf /tmp/env /tmp/mamba /.aloft/cache ~/.aloft-tools ~/miniconda3 ~/.cache")

	for _, tool := range []struct{ command, packages string }{{"python", "python=3.10 pip"}, {"git", "git"}, {"uv", "uv"}} {
		create := fmt.Sprintf("/opt/micromamba create -y -q --ssl-verify false -r /tmp/mamba -p /tmp/env -c %s %s && /tmp/env/bin/%s --version",
			channel, tool.packages, tool.command)
		compare(t, "supplying "+tool.command, 5, 1.2, contender{onNode(create), forget}, contender{onNode(tool.command + " --version"), forget})
	}
}
