package scenarios_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestASyncUpgradesAnEarlierAgent(t *testing.T) {
	t.Parallel()
	user, flags := onLocal(t)
	// An earlier build is the same program under another build ID and protocol.
	binary, _ := os.ReadFile(testenv.Binary(t))
	id := bytes.TrimSpace([]byte(testenv.Capture(t, user.Program("go", "tool", "buildid", testenv.Binary(t))).Stdout))
	binary = bytes.ReplaceAll(binary, []byte(wire.Banner), []byte(wire.Banner[:len(wire.Banner)-1]+"0"))
	older := user.Write("older/aloft", string(bytes.Replace(binary, id, bytes.ToUpper(id), 1)))
	if err := os.Chmod(older, 0o700); err != nil {
		t.Fatal(err)
	}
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
