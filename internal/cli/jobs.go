package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
)

func (a *app) jobsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "jobs", Short: "Run jobs that recover by themselves when their machines are lost"}
	cmd.AddCommand(a.jobsLaunchCommand(), a.jobsQueueCommand(), a.jobsLogsCommand(), a.jobsCancelCommand(), a.poolCommand())
	cmd.AddCommand(a.pageCommand(api.JobsController, "/jobs", "Open the dashboard's page of managed jobs in a browser"))
	return cmd
}

// controllerUse is what a command wants of the controller.
type controllerUse int

const (
	// toLook reads or changes the jobs that there are, and needs no controller if there is none.
	toLook controllerUse = iota
	// toGlance is toLook for `status`, which starts no machine.
	toGlance
	// toSubmit gives it new work.
	toSubmit
)

func (u controllerUse) effort() api.ControllerEffort {
	if u == toGlance {
		return api.Glance
	}
	return api.Wake
}

// controllerForJob is jobsController for a new job. It first launches the controller, if the config asks for one.
func (a *app) controllerForJob(ctx context.Context, call api.Call, agreed *confirmation) (*api.Client, error) {
	if placed, err := a.readyController(ctx, call, api.JobsController, agreed); err != nil {
		return nil, err
	} else if placed != nil {
		return placed.Client, nil
	}
	return a.jobsController(ctx, call, toSubmit)
}

// jobsController returns the operations of whatever runs the user's managed jobs. Every command about
// them goes through here, which also brings back a private server that has died. It needs a.call first.
func (a *app) jobsController(ctx context.Context, call api.Call, use controllerUse) (*api.Client, error) {
	if a.remote != nil {
		return a.api, nil
	}
	if use != toSubmit {
		if placed, err := a.findController(ctx, call, api.JobsController, use.effort()); err != nil {
			return nil, err
		} else if placed != nil {
			return placed.Client, nil
		}
		if open, err := a.api.HasOpenJobs(ctx, call, api.None{}, nil); !open || err != nil {
			return a.api, err
		}
	}
	private, err := a.server(ctx)
	if err != nil {
		return nil, err
	}
	controller := api.NewClient(private)
	if use == toSubmit {
		earlier, err := controller.ManagedJobs(ctx, call, api.JobQueueRequest{Limit: 1}, nil)
		if err == nil && len(earlier.Jobs) == 0 {
			a.asides().Notef("Jobs are watched by a background server on this machine, and so only while it is on. " +
				"They keep running while it is off, and are recovered once a `jobs` command has started it again. " +
				"With jobs.controller.resources in the config, a cluster watches them instead.")
		}
	}
	return controller, nil
}

// managedResult is the exit of a command that reports on a managed job.
func managedResult(status api.JobStatus) error {
	switch {
	case status == api.ManagedSucceeded:
		return nil
	case status == api.ManagedCancelled:
		return exitCode(exitJobCancelled)
	case status.Ended():
		return exitCode(exitJobFailed)
	}
	return exitCode(exitJobUnended)
}
