package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aloft-run/aloft/internal/ui"
)

func TestReferenceNamesEveryCommandAndFlag(t *testing.T) {
	reference, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	need := func(text string) {
		if !strings.Contains(string(reference), text) {
			t.Errorf("docs/cli.md does not mention %s", text)
		}
	}
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		if cmd.Hidden {
			return
		}
		need(cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden {
				need("--" + flag.Name)
			}
		})
		for _, child := range cmd.Commands() {
			walk(child)
		}
	}
	walk((&app{program: "aloft", console: ui.NewConsole(nil, nil, nil, nil)}).root())
}
