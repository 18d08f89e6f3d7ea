package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
)

func (a *app) downCommand() *cobra.Command {
	var (
		which   selection
		how     api.DownOptions
		seconds uint
	)
	cmd := &cobra.Command{
		Use:   "down CLUSTER...",
		Short: "Remove clusters, with their jobs and files",
		RunE: func(cmd *cobra.Command, args []string) error {
			if how.GracefulTimeout = time.Duration(seconds) * time.Second; seconds > 0 && !how.Graceful {
				return usagef("--graceful-timeout needs --graceful")
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			names, err := which.confirm(cmd.Context(), a, call, args, "Terminating")
			if err != nil || len(names) == 0 {
				return err
			}
			_, err = a.api.Down(cmd.Context(), call, api.DownRequest{OnClusters: api.OnClusters{Clusters: names}, DownOptions: how}, a.progress())
			return err
		},
	}
	which.register(cmd, a)
	cmd.Flags().BoolVarP(&how.Purge, "purge", "p", false, "forget the cluster even if its removal cannot be confirmed")
	cmd.Flags().BoolVar(&how.Graceful, "graceful", false, "cancel its jobs first, and wait for them to end")
	cmd.Flags().UintVar(&seconds, "graceful-timeout", 0, "wait at most this many `SECONDS`")
	return cmd
}
