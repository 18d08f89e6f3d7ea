package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/task"
)

func (a *app) autostopCommand() *cobra.Command {
	var (
		which   selection
		setting task.Autostop
		cancel  bool
	)
	cmd := &cobra.Command{
		Use:     "autostop CLUSTER...",
		Short:   "Have clusters stop or remove themselves when idle",
		Example: "  " + a.program + " autostop dev -i 30 --down",
		RunE: func(cmd *cobra.Command, args []string) error {
			if setting.IdleMinutes < 0 || setting.IdleMinutes > api.MaxIdleMinutes {
				return usagef("--idle-minutes must be from 0 to %d; --cancel turns autostop off", api.MaxIdleMinutes)
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			autostop, doing, done := &setting, "Scheduling autodown on", "will be removed after "+ui.Count(setting.IdleMinutes, "idle minute")
			if cancel {
				autostop, doing, done = nil, "Cancelling autostop on", "will stay up however idle"
			} else if !setting.Down {
				doing, done = "Scheduling autostop on", "will be stopped after "+ui.Count(setting.IdleMinutes, "idle minute")
			}
			names, err := which.confirm(cmd.Context(), a, call, args, doing)
			if err != nil || len(names) == 0 {
				return err
			}
			req := api.AutostopRequest{OnClusters: api.OnClusters{Clusters: names}, Autostop: autostop}
			if _, err := a.api.Autostop(cmd.Context(), call, req, a.progress()); err != nil {
				return err
			}
			a.out.Printf("%s %s.\n", strings.Join(names, ", "), done)
			return nil
		},
	}
	which.register(cmd, a)
	cmd.Flags().IntVarP(&setting.IdleMinutes, "idle-minutes", "i", 5, "act after this many idle `MINUTES`")
	cmd.Flags().BoolVar(&setting.Down, "down", false, "remove the cluster instead of stopping it")
	cmd.Flags().BoolVar(&cancel, "cancel", false, "turn autostop off")
	choiceFlag(cmd, &setting.WaitFor, "wait-for", "", "what keeps a cluster busy (default jobs_and_ssh)", task.WaitForValues()...)
	cmd.MarkFlagsMutuallyExclusive("idle-minutes", "cancel")
	return cmd
}
