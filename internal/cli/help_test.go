package cli

import (
	"testing"

	"github.com/spf13/cobra"
)

func TestAMistypedSubcommandIsAnError(t *testing.T) {
	eachCommand(newRoot(), func(cmd *cobra.Command) {
		// ssh takes the name of a cluster, and cobra itself checks the root.
		if !cmd.HasSubCommands() || !cmd.HasParent() || cmd.Name() == "ssh" {
			return
		}
		if !cmd.Runnable() || cmd.ValidateArgs([]string{"stauts"}) == nil {
			t.Errorf("`%s stauts` succeeds", cmd.CommandPath())
		}
	})
}
