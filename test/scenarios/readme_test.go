package scenarios_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestTheREADMEsCommandsRun(t *testing.T) {
	t.Parallel()
	_, bash, _ := testenv.Images()
	user := testenv.Kubernetes(t).NewUser(bash)
	t.Cleanup(func() { user.Run("api", "stop") })
	readme, err := os.ReadFile(filepath.Join(testenv.Root(), "README.md"))
	if err == nil {
		err = os.CopyFS(filepath.Join(user.Dir, "examples"), os.DirFS(filepath.Join(testenv.Root(), "examples")))
	}
	commands := regexp.MustCompile(`(?m)^    ((?:aloft|ssh) .*)`).FindAllStringSubmatch(string(readme), -1)
	if err != nil || len(commands) < 10 {
		t.Fatalf("found %d commands: %v", len(commands), err)
	}
	// OpenSSH would not look in the scratch home, and the lab has no GPU driver.
	adapt := strings.NewReplacer("ssh dev", "ssh -F ~/.ssh/config dev true", "nvidia-smi", "true")
	for _, command := range commands {
		cmd := user.Program("sh", "-c", adapt.Replace(command[1]))
		cmd.Stdin = strings.NewReader("y\n")
		if result := testenv.Capture(t, cmd); result.Code != 0 {
			t.Fatalf("%s exited with %d:\n%s", command[1], result.Code, result.Output())
		}
	}
}
