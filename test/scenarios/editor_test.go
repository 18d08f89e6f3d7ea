package scenarios_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// pastReplyGrace is longer than the two seconds that an idle head leaves a client to hear its answer.
const pastReplyGrace = 4 * time.Second

func TestAnEditorHoldsOffAutodown(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "ssh", "script")
	for name, editor := range map[string]struct{ command, input string }{
		"a shell that is fed a script":   {"bash", `touch "$READY"` + "\n"},
		"a server that opens a terminal": {`script -qc 'sleep 4; touch "$READY"; sleep 600' /dev/null`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			user, flags := onLocal(t)
			user.Must(append([]string{"launch", "-y", "-c", "dev", "true"}, flags...)...)
			ready := filepath.Join(t.TempDir(), "ready")
			cmd := openSSH{user}.command("ssh", "-T", "dev", strings.ReplaceAll(editor.command, "$READY", ready))
			stdin, _ := cmd.StdinPipe()
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			_, _ = io.WriteString(stdin, strings.ReplaceAll(editor.input, "$READY", ready))
			testenv.Eventually(t, time.Minute, func() error { _, err := os.Stat(ready); return err })

			user.Must("autostop", "-y", "dev", "-i", "0", "--down")
			time.Sleep(pastReplyGrace)
			if status := user.Must("status", "--refresh"); !strings.Contains(status, " UP ") {
				t.Errorf("with an editor connected:\n%s", status)
			}
			_, _ = cmd.Process.Kill(), cmd.Wait()
			testenv.Eventually(t, time.Minute, func() error {
				if status := user.Must("status", "--refresh"); !strings.Contains(status, "No existing clusters") {
					return errors.New(status)
				}
				return nil
			})
		})
	}
}
