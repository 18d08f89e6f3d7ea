package scenarios_test

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

// otherBuild writes the same program under another build ID, and with another last digit in its protocol's number.
func otherBuild(t *testing.T, user *testenv.User, digit string) string {
	binary, _ := os.ReadFile(testenv.Binary(t))
	id := bytes.TrimSpace([]byte(testenv.Capture(t, user.Program("go", "tool", "buildid", testenv.Binary(t))).Stdout))
	binary = bytes.ReplaceAll(binary, []byte(wire.Banner), []byte(wire.Banner[:len(wire.Banner)-1]+digit))
	path := filepath.Join(t.TempDir(), "aloft")
	// A child that another test forks while the file is open for writing would make running it fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(path, bytes.Replace(binary, id, bytes.ToUpper(id), 1), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestASyncUpgradesAnEarlierAgent(t *testing.T) {
	t.Parallel()
	user, flags := onLocal(t)
	older := otherBuild(t, user, "0")
	user.Write("work/go", "")
	const job = "echo before; until [ -e go ]; do sleep 0.1; done; echo after"
	for name, sync := range map[string][]string{
		"a": {"exec", "a", "--workdir", "work", "true"},
		"b": {"cp", "work/go", "b:go"},
		"c": append([]string{"launch", "-y", "--fast", "-c", "c", "--workdir", "work", "true"}, flags...),
	} {
		launch := append([]string{"launch", "-y", "-d", "-c", name, job}, flags...)
		if result := testenv.Capture(t, user.Program(older, launch...)); result.Code != 0 {
			t.Fatal(result.Output())
		}
		user.Must(sync...)
		testenv.Match(t, user.Must("logs", name, "1"), `\) before\n.*\) after\n`)
	}
}
