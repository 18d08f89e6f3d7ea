package openssh

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/testenv"
)

func TestScriptsSurviveEveryLoginShell(t *testing.T) {
	var text []byte
	for b := 1; b < 256; b++ {
		text = append(text, byte(b), '\\', byte(b), '1')
	}
	for _, shell := range []string{"sh", "bash", "tcsh", "fish"} {
		t.Run(shell, func(t *testing.T) {
			testenv.NeedPrograms(t, shell)
			cmd := exec.CommandContext(t.Context(), shell, "-c", forAnyShell("printf %s "+shellquote.Word(string(text))))
			cmd.Env = append(cmd.Environ(), "HOME="+t.TempDir())
			if got, err := cmd.Output(); err != nil || !bytes.Equal(got, text) {
				t.Errorf("got %q, %v", got, err)
			}
		})
	}
}

func TestBannersAreDroppedHoweverOutputIsSplit(t *testing.T) {
	output := strings.Repeat("banner ", 2000) + marker + "data " + marker
	for _, size := range []int{1, 7, len(output)} {
		var got strings.Builder
		w := &afterMarker{next: &got}
		for rest := output; rest != ""; rest = rest[min(size, len(rest)):] {
			if _, err := w.Write([]byte(rest[:min(size, len(rest))])); err != nil {
				t.Fatal(err)
			}
		}
		if got.String() != "data "+marker {
			t.Errorf("in pieces of %d: got %q", size, got.String())
		}
	}
}
