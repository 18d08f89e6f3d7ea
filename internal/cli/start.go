package cli

import (
	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/task"
)

func (a *app) startCommand() *cobra.Command {
	var (
		which    selection
		how      api.StartOptions
		autostop task.Autostop
	)
	cmd := &cobra.Command{
		Use:   "start [CLUSTER...]",
		Short: "Start stopped clusters again, or repair damaged ones",
		RunE: func(cmd *cobra.Command, args []string) error {
			switch timed := cmd.Flags().Changed("idle-minutes-to-autostop"); {
			case autostop.IdleMinutes < 0 || autostop.IdleMinutes > api.MaxIdleMinutes:
				return usagef("--idle-minutes-to-autostop must be from 0 to %d", api.MaxIdleMinutes)
			case timed:
				how.Autostop = &autostop
			case autostop.Down || autostop.WaitFor != "":
				return usagef("--down and --wait-for need --idle-minutes-to-autostop")
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			if len(args) == 0 && !which.all && !which.allUsers {
				own, err := a.api.Status(cmd.Context(), call, api.StatusRequest{}, a.notes())
				if err != nil {
					return err
				}
				which.all = len(own) <= 1
			}
			names, err := which.confirm(cmd.Context(), a, call, args, "Starting")
			if err != nil || len(names) == 0 {
				return err
			}
			_, err = a.api.Start(cmd.Context(), call, api.StartRequest{OnClusters: api.OnClusters{Clusters: names}, How: how}, a.progress())
			return err
		},
	}
	which.register(cmd, a)
	flags := cmd.Flags()
	flags.BoolVarP(&how.RetryUntilUp, "retry-until-up", "r", false, "keep trying until its place has room")
	flags.BoolVarP(&how.Force, "force", "f", false, "also check and repair a cluster that is up")
	flags.IntVarP(&autostop.IdleMinutes, "idle-minutes-to-autostop", "i",
		0, "stop, or with --down remove, the cluster after this many idle `MINUTES`")
	flags.BoolVar(&autostop.Down, "down", false, "remove the cluster once it is idle")
	choiceFlag(cmd, &autostop.WaitFor, "wait-for", "", "what keeps the cluster busy (default jobs_and_ssh)", task.WaitForValues()...)
	return cmd
}
