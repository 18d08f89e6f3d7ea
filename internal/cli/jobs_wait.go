package cli

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/controller"
)

func (a *app) jobsWaitCommand() *cobra.Command {
	var req api.WaitJobsRequest
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "wait [JOBS...]",
		Short: "Wait until managed jobs have ended; those of the latest launch by default",
		Long: "Wait until managed jobs have ended. " + selectionHelp + " A plain name picks the latest launch with that name. " +
			"The exit code is 0 if all succeeded, 100 if any failed, or else 103 if any was cancelled. " +
			"It is 101 if the wait was cut short, and 102 if there is no such job.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if timeout < 0 {
				return usagef("--timeout cannot be negative")
			} else if err := parseSelection(&req.JobPicker, args...); err != nil {
				return err
			}
			return a.waitForJobs(cmd.Context(), req, timeout)
		},
	}
	selectionFlags(cmd, &req.JobPicker)
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "stop waiting after this `DURATION`, such as 90s or 2h, and leave the jobs running")
	return cmd
}

func (a *app) waitForJobs(ctx context.Context, req api.WaitJobsRequest, timeout time.Duration) error {
	call, err := a.call()
	if err != nil {
		return err
	}
	server, err := a.jobsServer(ctx, call, controller.StartIfStopped)
	if err != nil {
		return err
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	results, err := server.WaitJobs(ctx, call, req, io.Discard, a.notes())
	switch {
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		a.console.Err.Printf("The jobs have not all ended after %s. They keep running.\n", timeout)
		return exitCode(exitJobUnended)
	case err != nil && ctx.Err() != nil:
		a.console.Err.Printf("\nStopped waiting. The jobs keep running.\n")
		return exitCode(exitJobUnended)
	case err != nil:
		return err
	}
	var statuses []api.JobStatus
	var succeeded []int
	for _, job := range results {
		statuses = append(statuses, job.Status)
		if job.Status == api.ManagedSucceeded {
			succeeded = append(succeeded, job.ID)
		} else {
			why := ui.Shorten(strings.Join(strings.Fields(ui.Printable(job.Details)), " "), 200)
			a.out.Printf("Job %d is %s%s\n", job.ID, job.Status, strings.TrimSuffix(": "+why, ": "))
		}
	}
	a.out.Printf("%d of %s succeeded%s.\n", len(succeeded), ui.Count(len(results), "managed job"),
		strings.TrimSuffix(": "+describeIDs(succeeded), ": "))
	return managedResult(statuses...)
}
