package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/controller"
)

func (a *app) jobsRetryCommand() *cobra.Command {
	var req api.RetryJobsRequest
	var consent confirmation
	cmd := &cobra.Command{
		Use:   "retry [JOBS...]",
		Short: "Run managed jobs that did not succeed again, as new jobs with the same files and values",
		Long: "Run managed jobs that failed or were cancelled again, as new jobs with the same files and values. " +
			"A job that has a retry already is left out. " + selectionHelp,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := parseSelection(&req.JobPicker, args...); err != nil {
				return err
			} else if !req.IsSpecific() && !req.Failed {
				return usagef("give job IDs, --name or --failed")
			}
			return a.retryJobs(cmd.Context(), req, &consent)
		},
	}
	selectionFlags(cmd, &req.JobPicker)
	cmd.Flags().BoolVar(&req.Failed, "failed", false, "leave out the jobs that someone cancelled; by itself, all your failed jobs")
	cmd.Flags().BoolVar(&req.DryRun, "dryrun", false, "say which jobs would be retried, and retry none")
	consent.register(cmd)
	return cmd
}

func (a *app) retryJobs(ctx context.Context, req api.RetryJobsRequest, consent *confirmation) error {
	call, err := a.call()
	if err != nil {
		return err
	}
	server, err := a.session.Jobs(ctx, call, controller.StartAndUpgrade)
	if err != nil {
		return err
	}
	planned, err := server.RetryJobs(ctx, call, api.RetryJobsRequest{JobPicker: req.JobPicker, Failed: req.Failed, DryRun: true}, a.notes())
	if err != nil {
		return err
	}
	ids, _ := splitRetries(planned)
	if req.DryRun {
		a.out.Printf("Dry run: %s would be retried: %s.\n", ui.Count(len(ids), "managed job"), describeIDs(ids))
		return nil
	} else if err := consent.ask(ctx, a, "Retrying %s: %s.", ui.Count(len(ids), "managed job"), describeIDs(ids)); err != nil {
		return err
	}
	if server.Controller == "" { // the private server may not be running, as no job needed it
		if server, err = a.session.Background(ctx); err != nil {
			return err
		}
	}
	// Only the jobs that were agreed to are retried, though more may have failed since.
	retries, err := server.RetryJobs(ctx, call, api.RetryJobsRequest{JobPicker: api.JobPicker{IDs: ids}}, a.notes())
	if err != nil {
		return err
	}
	ids, made := splitRetries(retries)
	a.out.Printf("Retrying %s as %s.\n", describeIDs(ids), describeIDs(made))
	a.printJobHints(describeIDs(made))
	return nil
}

func splitRetries(retries []api.JobRetry) (old, made []int) {
	for _, retry := range retries {
		old, made = append(old, retry.ID), append(made, retry.NewID)
	}
	return old, made
}
