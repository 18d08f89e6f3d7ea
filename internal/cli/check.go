package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

func (a *app) checkCommand() *cobra.Command {
	var verbose bool
	var launch trialOptions
	cmd := &cobra.Command{
		Use:   "check [INFRA...]",
		Short: "Test access to each kind of infrastructure",
		Example: fmt.Sprintf(`  %[1]s check
  %[1]s check --launch CLOUD --gpus L4:1`, a.program),
	}
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "also list each region that works and has nothing to note")
	launch.register(cmd)
	wantsJSON := outputFlag(cmd)
	workspaceFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case launch.wanted && len(args) != 1:
			return usagef("--launch takes one cloud, as CLOUD or CLOUD/REGION")
		case launch.wanted && wantsJSON():
			return usagef("--launch has no JSON output")
		case !launch.wanted && launch.gpus+launch.report != "":
			return usagef("--gpus and --report go with --launch")
		}
		call, err := a.call()
		if err != nil {
			return err
		} else if launch.wanted {
			return a.checkByLaunch(cmd.Context(), call, args[0], &launch)
		}
		checks, err := a.api.Check(cmd.Context(), call, api.CheckRequest{Clouds: args}, nil)
		if err != nil {
			return err
		}
		if wantsJSON() {
			enabled := map[string][]string{}
			for _, check := range checks {
				if check.Enabled {
					enabled[check.Title] = []string{"compute"}
				}
			}
			var me api.Identity
			if me, err = a.api.WhoAmI(cmd.Context(), call, api.None{}, nil); err == nil {
				err = printJSON(a.out, map[string]map[string][]string{me.Workspace: enabled})
			}
		} else {
			a.printChecks(checks, verbose)
		}
		if err == nil && !slices.ContainsFunc(checks, func(c api.InfraCheck) bool { return c.Enabled }) {
			return exitCode(exitFailure)
		}
		return err
	}
	return cmd
}

// printChecks ends a long list with what matters in it.
func (a *app) printChecks(checks []api.InfraCheck, verbose bool) {
	var enabled []string
	for _, check := range checks {
		a.printCheck(check, verbose)
		if check.Enabled {
			enabled = append(enabled, check.Title)
		}
	}
	if len(checks) > 1 {
		a.out.Printf("\n%s %s\n", a.out.Styled(ui.Cyan, "Enabled infra:"), cmp.Or(strings.Join(enabled, ", "), "none"))
	}
}

func (a *app) printCheck(check api.InfraCheck, verbose bool) {
	verdict := a.out.Styled(ui.Red, "disabled")
	if check.Enabled {
		verdict = a.out.Styled(ui.Green, "enabled") + " [compute]"
	}
	a.out.Printf("%s: %s\n", a.out.Styled(ui.Bold, check.Title), verdict)
	for _, region := range check.Regions {
		lines := region.Notes
		if region.Problem != "" {
			lines = append([]string{region.Problem}, lines...)
		} else if region.Region != "" && (verbose || len(check.Regions) > 1 || len(lines) == 0) {
			lines = append([]string{"ok"}, lines...)
		}
		for _, line := range lines {
			if region.Region != "" {
				line = region.Region + ": " + line
			}
			a.out.Printf("  %s\n", ui.Printable(line))
		}
	}
}
