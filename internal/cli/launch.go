package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/api/listing"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/session"
	"github.com/aloft-run/aloft/internal/upload"
)

type launchOptions struct {
	confirmation
	task           taskFlags
	request        api.LaunchRequest
	detach, dryRun bool
}

func (a *app) launchCommand() *cobra.Command {
	var o launchOptions
	cmd := &cobra.Command{
		Use:   "launch [TASK.yaml | COMMAND...]",
		Short: "Launch a cluster, or reuse one, and run a task on it",
		Example: fmt.Sprintf(`  %[1]s launch -c dev task.yaml
  %[1]s launch --gpus H100:8 --workdir . --down -- python train.py`, a.program),
		RunE: func(cmd *cobra.Command, args []string) error { return a.launch(cmd, args, &o) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.request.Cluster, "cluster", "c", "", "the cluster's `NAME`; one that exists is reused")
	_ = cmd.RegisterFlagCompletionFunc("cluster", a.completeClusters(anyNumber))
	toggleFlag(cmd, &o.detach, "detach-run", "d", false, "return once the job is queued")
	flags.BoolVar(&o.dryRun, "dryrun", false, "show the plan and create nothing")
	flags.BoolVarP(&o.request.RetryUntilUp, "retry-until-up", "r", false, "keep trying until some place has room")
	flags.BoolVar(&o.request.NoSetup, "no-setup", false, "skip the task's setup")
	flags.BoolVar(&o.request.Fast, "fast", false, "on a running cluster, skip provisioning and setup if they have not changed")
	o.register(cmd)
	o.task.register(cmd)
	o.task.registerLaunch(cmd)
	asyncFlag(cmd)
	workspaceFlag(cmd)
	refuseFlag(cmd, "clone-disk-from", true, "disks cannot be cloned")
	refuseFlag(cmd, "clone", true, "disks cannot be cloned")
	refuseFlag(cmd, "docker", false, "use --infra local to run on this machine")
	return cmd
}

func (a *app) launch(cmd *cobra.Command, args []string, o *launchOptions) error {
	ctx := cmd.Context()
	loaded, err := a.loadTask(cmd, args, &o.task)
	if err != nil {
		return err
	}
	call, err := a.call(loaded.Config)
	if err != nil {
		return err
	}
	req := o.request
	req.Task, req.YAML, req.Source = loaded.Task, loaded.yaml, loaded.source
	commit := session.LookUpCommit(ctx, loaded.Workdir.Path)

	progress := a.progress()
	plan, err := a.api.Plan(ctx, call, req, upload.LocalFiles{Vars: a.vars}, progress)
	if err != nil {
		return err
	}
	req.Task.PriceCeiling = o.ceiling(plan)
	a.printPlan(plan, req.Task.PriceCeiling, o.dryRun)
	switch existing := plan.Existing; {
	case o.dryRun:
		a.out.Printf("Dry run: nothing was launched.\n")
		return nil
	case existing == nil && o.yes && req.Cluster == "":
		a.out.Printf("The new cluster is named %s.\n", plan.Cluster)
	case existing == nil:
		err = o.ask(ctx, a, "Launching a new cluster '%s'.", plan.Cluster)
	case plan.Emptied:
		err = o.ask(ctx, a, "All nodes of '%s' are gone. Making them again: %s on %s.",
			plan.Cluster, listing.DescribeResources(existing, false), existing.Infra)
	case existing.IsStopped():
		err = o.ask(ctx, a, "Restarting the stopped cluster '%s'.", plan.Cluster)
	default:
		var me string
		if me, err = a.session.CallerID(ctx, call); err == nil && existing.Owner.ID != me {
			err = o.ask(ctx, a, "Cluster '%s' belongs to %s.", plan.Cluster, ui.Printable(existing.Owner.Name))
		}
	}
	if err != nil {
		return err
	}

	req.Cluster, req.Options, req.GitCommit = plan.Cluster, plan.Options, commit()
	job, err := a.api.Launch(ctx, call, req, upload.LocalFiles{Vars: a.vars}, progress)
	if err != nil {
		return err
	}
	return a.followJob(ctx, call, req.Cluster, job, o.detach)
}

// followJob streams a job that was just submitted, unless detached, and then says how to go on.
func (a *app) followJob(ctx context.Context, call api.Call, cluster string, job *api.Job, detach bool) error {
	var result error
	if job != nil {
		a.printSubmitted(job.ID)
	}
	if job != nil && !detach {
		final, err := a.streamLog(ctx, call, api.LogsRequest{Cluster: cluster, JobID: job.ID, Follow: true})
		switch {
		case ctx.Err() != nil:
			a.out.Printf("\nDetached. Job %d keeps running.\n", job.ID)
			result = exitCode(exitJobUnended)
		case err != nil:
			return err
		default:
			job, result = &final, jobResult(final)
			a.printUsage(ctx, call, cluster, final)
		}
	}
	a.printClusterHints(cluster, job)
	return result
}
