package cli

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/cli/ui"
)

// outputFlag adds -o, and returns a function that reports whether it asked for JSON.
func outputFlag(cmd *cobra.Command) (wantsJSON func() bool) {
	format := "table"
	choiceFlag(cmd, &format, "output", "o", "the form of the output", "table", "json")
	return func() bool { return format == "json" }
}

func printJSON[T any](out *ui.Stream, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// orNull is a JSON value that is null when it is unknown.
func orNull[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

func printList[T any](a *app, asJSON bool, items []T, table *ui.Table, none string) error {
	switch {
	case asJSON:
		return printJSON(a.out, append([]T{}, items...))
	case len(items) == 0:
		a.out.Printf("%s\n", none)
	default:
		a.out.Table(table)
	}
	return nil
}

// hint is something to do next, and the command for it without the program's name.
type hint struct{ purpose, command string }

func (a *app) printHints(hints ...hint) {
	for _, h := range hints {
		a.out.Printf("  %-16s  %s\n", h.purpose, a.out.Styled(ui.Bold, a.program+" "+ui.Printable(h.command)))
	}
}
