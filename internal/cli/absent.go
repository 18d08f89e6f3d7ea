package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

// absentCommands are SkyPilot's commands that aloft lacks. Each says so, and what to use instead.
func absentCommands() []*cobra.Command {
	var commands []*cobra.Command
	for name, why := range map[string]string{
		"local": "`--infra local` runs tasks on this machine, with no cluster to set up",
	} {
		commands = append(commands, &cobra.Command{
			Use: name, Hidden: true, DisableFlagParsing: true,
			RunE: func(*cobra.Command, []string) error {
				return fmt.Errorf("this version of aloft has no `%s`: %s", name, why)
			},
		})
	}
	return commands
}
