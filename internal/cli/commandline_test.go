package cli

import (
	"strings"
	"testing"
)

func TestMaskedCommand(t *testing.T) {
	for line, want := range map[string]string{
		"launch --env A_KEY=s --secret=B=s --env C x.yaml": "aloft launch --env 'A_KEY=<redacted>' '--secret=B=<redacted>' --env C x.yaml",
		"launch --env LR=0.01":                             "aloft launch --env LR=0.01",
		"launch --env A=s --env-file f":                    "aloft launch --env 'A=<redacted>' --env-file f",
		"launch --git-url=https://me:secret@host/a@b":      "aloft launch '--git-url=https://<redacted>@host/a@b'",
		"launch --git-url ssh://git@host/r":                "aloft launch --git-url ssh://git@host/r",
		"exec c echo $HOME;":                               "aloft exec c echo '$HOME;'",
	} {
		if got := maskedCommand("aloft", strings.Fields(line)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
