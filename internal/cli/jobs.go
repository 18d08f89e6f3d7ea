package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/session"
)

func (a *app) jobsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "jobs", Short: "Run jobs that recover by themselves when their machines are lost"}
	cmd.AddCommand(a.jobsLaunchCommand(), a.jobsQueueCommand(), a.jobsLogsCommand(), a.jobsCancelCommand(), a.poolCommand())
	cmd.AddCommand(a.jobsWaitCommand(), a.jobsRetryCommand(), a.jobsDebugCommand())
	cmd.AddCommand(a.jobsCopyCommand(), a.jobsSimulateCommand())
	cmd.AddCommand(a.pageCommand(controller.Jobs, "/jobs", "Open the dashboard's page of managed jobs in a browser"))
	return cmd
}

// serverForJob returns the server that a new job goes to.
func (a *app) serverForJob(ctx context.Context, call api.Call, agreed *confirmation) (*session.Server, error) {
	server, err := a.session.ForNewWork(ctx, call, controller.Jobs, a.launching(ctx, agreed))
	if err != nil || a.session.Remote != nil || server.Controller != "" {
		return server, err
	}
	if earlier, err := server.ManagedJobs(ctx, call, api.JobQueueRequest{Limit: 1}, nil); err == nil && len(earlier.Jobs) == 0 {
		a.notes().Notef("Jobs are watched by a background server on this machine, and so only while it is on. " +
			"They keep running while it is off, and are recovered once a `jobs` command has started it again. " +
			"With jobs.controller.resources in the config, a cluster watches them instead.")
	}
	return server, nil
}

// jobsServer returns the operations of the server that has the user's managed jobs.
func (a *app) jobsServer(ctx context.Context, call api.Call, mode controller.ConnectMode) (*api.Client, error) {
	server, err := a.session.Jobs(ctx, call, mode)
	if err != nil {
		return nil, err
	}
	return server.Client, nil
}

// managedResult is the exit of a command that reports on managed jobs. A failure counts first, and then a cancellation.
func managedResult(statuses ...api.JobStatus) error {
	switch {
	case slices.ContainsFunc(statuses, api.JobStatus.Failed):
		return exitCode(exitJobFailed)
	case slices.Contains(statuses, api.ManagedCancelled):
		return exitCode(exitJobCancelled)
	case slices.ContainsFunc(statuses, func(status api.JobStatus) bool { return !status.Ended() }):
		return exitCode(exitJobUnended)
	}
	return nil
}
