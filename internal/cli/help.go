package cli

import (
	"strings"

	"github.com/spf13/cobra"
)

// wrapHelp has the help fit the terminal, as all other prose does.
func (a *app) wrapHelp(root *cobra.Command) {
	render := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		var help strings.Builder
		cmd.SetOut(&help)
		render(cmd, args)
		a.out.Printf("%s", help.String())
	})
}

// refuseUnknownSubcommands makes a mistyped one an error, where cobra would print the help and succeed.
func refuseUnknownSubcommands(cmd *cobra.Command) {
	if cmd.HasSubCommands() && !cmd.Runnable() {
		cmd.Args, cmd.RunE = noSuchSubcommand, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, child := range cmd.Commands() {
		refuseUnknownSubcommands(child)
	}
}
