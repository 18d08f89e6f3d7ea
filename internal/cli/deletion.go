package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/ui"
)

// deletion is the volumes or buckets that a command deletes: patterns, or -a.
type deletion struct {
	confirmation
	all bool
}

func (d *deletion) register(cmd *cobra.Command, everything string) {
	cmd.Flags().BoolVarP(&d.all, "all", "a", false, everything)
	d.confirmation.register(cmd)
	asyncFlag(cmd)
}

// confirm returns the names that were picked and agreed to, which may be none.
func (d *deletion) confirm(ctx context.Context, a *app, noun string, patterns []string, list func(patterns []string) ([]string, error)) ([]string, error) {
	if d.all == (len(patterns) > 0) {
		return nil, usagef("name the %ss or pass --all, but not both", noun)
	}
	names, err := list(patterns)
	if err != nil || len(names) == 0 {
		if err == nil && d.all {
			a.out.Printf("No existing %ss.\n", noun)
		}
		return nil, err
	}
	return names, d.ask(ctx, a, "Deleting %s: %s.", ui.Count(len(names), noun), strings.Join(names, ", "))
}
