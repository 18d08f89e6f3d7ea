package cli

import (
	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
)

func (a *app) stopCommand() *cobra.Command {
	var (
		which = selection{pending: true}
		grace graceFlags
	)
	cmd := &cobra.Command{
		Use:   "stop CLUSTER...",
		Short: "Turn clusters off, and keep their disks",
		RunE: func(cmd *cobra.Command, args []string) error {
			how, err := grace.options()
			if err != nil {
				return err
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			names, err := which.confirm(cmd.Context(), a, call, args, "Stopping")
			if err != nil || len(names) == 0 {
				return err
			}
			_, err = a.api.Stop(cmd.Context(), call, api.StopRequest{OnClusters: api.OnClusters{Clusters: names}, How: how}, a.progress())
			return err
		},
	}
	which.register(cmd, a)
	grace.register(cmd)
	return cmd
}
