package cli

import (
	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/session"
)

func (a *app) poolCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pool", Short: "Keep workers that are set up once, and run many jobs"}
	down := a.downServicesCommand(&api.DownServicesRequest{Pool: true})
	down.Short = "Remove pools with their workers, and cancel their jobs"
	cmd.AddCommand(a.poolApplyCommand(), a.poolStatusCommand(), a.serviceLogsCommand(true), down)
	return cmd
}

func (a *app) poolApplyCommand() *cobra.Command {
	var workers int
	o := applyOptions{request: api.ServiceRequest{OnService: api.OnService{Pool: true}}}
	cmd := &cobra.Command{
		Use: "apply [TASK.yaml]", Short: "Make a pool, give it a new version, or resize it",
		RunE: func(cmd *cobra.Command, args []string) error {
			switch resizing := cmd.Flags().Changed("workers"); {
			case resizing && len(args) > 0:
				return usagef("Cannot specify both --workers and POOL_YAML, the task file; set pool.workers in the file instead")
			case !resizing && len(args) == 0:
				return usagef("give a task file with a pool section, or --workers to resize a pool")
			case !resizing:
				return a.applyService(cmd, args, &o)
			case o.request.Name == "":
				return usagef("A pool name must be provided to update the number of workers. Add --pool NAME")
			case workers < 0:
				return usagef("--workers takes a number from 0")
			case o.dryRun:
				return usagef("--workers has no dry run")
			}
			req := api.ReviseRequest{OnService: o.request.OnService, Workers: &workers, Mode: o.request.Mode}
			return a.reviseService(cmd.Context(), req, &o.confirmation, "Resizing the pool")
		},
	}
	cmd.Flags().StringVarP(&o.request.Name, "pool", "p", "", "the pool's `NAME`")
	cmd.Flags().IntVar(&workers, "workers", 0, "keep `N` workers, and change nothing else")
	modeFlag(cmd, &o.request.Mode)
	o.register(cmd)
	return cmd
}

func (a *app) poolStatusCommand() *cobra.Command {
	var verbose, all bool
	cmd := a.listServicesCommand(true, func(states []api.ServiceState, host session.ServiceHost) error {
		a.printServices(states, host, true, verbose, all)
		return nil
	})
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "show more columns")
	cmd.Flags().BoolVarP(&all, "all", "a", false, "show every worker")
	return cmd
}
