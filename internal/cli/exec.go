package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/session"
	"github.com/aloft-run/aloft/internal/upload"
)

func (a *app) execCommand() *cobra.Command {
	var (
		flags   taskFlags
		cluster string
		detach  bool
	)
	cmd := &cobra.Command{
		Use:   "exec CLUSTER {TASK.yaml | COMMAND...}",
		Short: "Sync the workdir and run a task on a running cluster, skipping setup",
		Example: fmt.Sprintf(`  %[1]s exec dev task.yaml
  %[1]s exec dev --gpus H100:1 -- python eval.py`, a.program),
		ValidArgsFunction: a.completeClusters(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cluster == "" && len(args) > 0 {
				cluster, args = args[0], args[1:]
			}
			if len(args) == 0 {
				return usagef("exec needs a cluster, and then a task file or a command")
			}
			loaded, err := a.loadTask(cmd, args, &flags)
			if err != nil {
				return err
			}
			call, err := a.call(loaded.Config)
			if err != nil {
				return err
			}
			ctx := cmd.Context()
			req := api.LaunchRequest{Cluster: cluster, Task: loaded.Task, Source: loaded.source}
			if loaded.HasJob() { // only a job records it
				req.GitCommit = session.LookUpCommit(ctx, loaded.Workdir.Path)()
			}
			job, err := a.api.Exec(ctx, call, api.ExecRequest{LaunchRequest: req}, upload.LocalFiles{Vars: a.vars}, a.progress())
			if err != nil {
				return err
			}
			if job == nil {
				a.out.Printf("The task has no run script, so no job was submitted.\n")
			}
			return a.followJob(ctx, call, cluster, job, detach)
		},
	}
	cmd.Flags().StringVarP(&cluster, "cluster", "c", "", "the cluster, instead of the first argument")
	cmd.Flags().Lookup("cluster").Hidden = true
	toggleFlag(cmd, &detach, "detach-run", "d", false, "return once the job is queued")
	flags.register(cmd)
	asyncFlag(cmd)
	return cmd
}
