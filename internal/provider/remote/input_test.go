package remote_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/provider/remote"
)

func TestAScriptGoesOnOnlyWithItsWholeInput(t *testing.T) {
	const cut = "the script's input was cut short\n"
	for input, want := range map[string]string{"café\n": "café\n", "caf": cut, "": cut} {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", remote.SaveInput+"set -e; save_input 'a file' 6; cat 'a file'")
		cmd.Dir, cmd.Stdin = t.TempDir(), strings.NewReader(input)
		if got, err := cmd.CombinedOutput(); string(got) != want || (err != nil) != (want == cut) {
			t.Errorf("with the input %q: got %q and %v", input, got, err)
		}
	}
}
