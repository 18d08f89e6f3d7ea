package cli

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
)

func (a *app) downCommand() *cobra.Command {
	var (
		which = selection{pending: true}
		grace graceFlags
		purge bool
	)
	cmd := &cobra.Command{
		Use:   "down CLUSTER...",
		Short: "Remove clusters, with their jobs and files",
		RunE: func(cmd *cobra.Command, args []string) error {
			how, err := grace.options()
			how.Purge = purge
			if err != nil {
				return err
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			if len(args) == 1 && !which.all && !which.allUsers && api.IsController(args[0]) && !strings.ContainsAny(args[0], "*?[") {
				return a.downController(cmd.Context(), call, args[0], how)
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
	cmd.Flags().BoolVarP(&purge, "purge", "p", false,
		"give up writes that have not reached a bucket, and forget the cluster even if its removal cannot be confirmed")
	grace.register(cmd)
	return cmd
}

// graceFlags is --graceful and its time limit.
type graceFlags struct {
	graceful bool
	seconds  uint
}

func (g *graceFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&g.graceful, "graceful", false, "cancel its jobs first, and wait for them to end")
	cmd.Flags().UintVar(&g.seconds, "graceful-timeout", 0, "wait at most this many `SECONDS`; a script is killed after 30 in any case")
}

func (g *graceFlags) options() (api.DownOptions, error) {
	if g.seconds > 0 && !g.graceful {
		return api.DownOptions{}, usagef("--graceful-timeout needs --graceful")
	}
	return api.DownOptions{Graceful: g.graceful, GracefulTimeout: time.Duration(g.seconds) * time.Second}, nil
}
