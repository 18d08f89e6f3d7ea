package cli

import (
	"strings"
	"testing"
)

func TestMaskedCommand(t *testing.T) {
	for line, want := range map[string]string{
		"launch --env A=secret --secret=B=secret --env C x.yaml": "aloft launch --env 'A=<redacted>' '--secret=B=<redacted>' --env C x.yaml",
		"launch --git-url=https://me:secret@host/a@b":            "aloft launch '--git-url=https://<redacted>@host/a@b'",
		"launch --git-url ssh://git@host/r":                      "aloft launch --git-url ssh://git@host/r",
		"exec c echo $HOME;":                                     "aloft exec c echo '$HOME;'",
	} {
		if got := maskedCommand("aloft", strings.Fields(line)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
