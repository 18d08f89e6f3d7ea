package cli

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/controller"
)

func (a *app) jobsLogsCommand() *cobra.Command {
	var req api.JobLogsRequest
	var picker api.JobPicker
	var syncDown bool
	cmd := &cobra.Command{
		Use:   "logs [JOBS] [TASK]",
		Short: "Show a managed job's log, across its recoveries; the latest job's by default",
		Long: "Show the logs of managed jobs, one job after another. " + selectionHelp +
			" A plain name picks the latest job with that name. TASK is an index or a name. " +
			"The exit code is 0 if the job succeeded, 100 if it failed, 101 " +
			"if it has not finished, 102 if it does not exist, and 103 if it was cancelled.",
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if picker.Name == "" && len(args) > 0 {
				if err := parseSelection(&picker, args[0]); err != nil {
					return err
				}
				args = args[1:]
			}
			switch {
			case req.Tail < 0:
				return usagef("--tail cannot be negative")
			case len(args) > 1:
				return usagef("give a job's ID or --name, not both")
			case len(args) == 1:
				req.Task = args[0]
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			server, err := a.jobsServer(cmd.Context(), call, controller.StartIfStopped)
			if err != nil {
				return err
			}
			ids, err := jobsToShow(cmd.Context(), server, call, picker)
			if err != nil {
				return err
			} else if syncDown {
				for i := 0; i < len(ids) && err == nil; i++ {
					req.ID = ids[i]
					err = a.downloadJobLogs(cmd.Context(), server, call, req)
				}
				return err
			}
			if req.Follow && !cmd.Flags().Changed("tail") {
				req.Tail = followTail
			}
			return a.streamJobs(cmd.Context(), server, call, req, ids...)
		},
	}
	flags := cmd.Flags()
	selectionFlags(cmd, &picker)
	toggleFlag(cmd, &req.Follow, "follow", "", true, "keep streaming until the job ends")
	flags.IntVar(&req.Tail, "tail", 0, "start with the last `N` lines; 0 for all (default 1000 when following)")
	flags.BoolVar(&req.Controller, "controller", false, "show what the controller has done: launches, losses and recoveries")
	flags.BoolVarP(&syncDown, "sync-down", "s", false, "download the logs to ~/sky_logs")
	refreshFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("sync-down", "tail")
	return cmd
}

// refreshFlag is SkyPilot's way to ask for what every jobs command does here.
func refreshFlag(cmd *cobra.Command) {
	cmd.Flags().BoolP("refresh", "r", false, "restart the controller if it has stopped, which happens in any case")
}

// jobsToShow returns the IDs of the picked jobs, oldest first. The ID 0 stands for the caller's latest job.
func jobsToShow(ctx context.Context, server *api.Client, call api.Call, p api.JobPicker) (ids []int, _ error) {
	req := api.JobQueueRequest{JobPicker: p, MustMatch: true}
	switch {
	case len(p.IDs) == 1 && len(p.Ranges) == 0:
		return p.IDs, nil
	case !p.IsSpecific() && !p.AllUsers:
		return []int{0}, nil
	case !p.HasIDs() && !p.HasGlob():
		req.Limit = 1
	}
	queue, err := server.ManagedJobs(ctx, call, req, nil)
	if err != nil {
		return nil, err
	}
	for _, job := range slices.Backward(queue.Jobs) {
		if job.Schedule == nil || len(queue.Jobs) == 1 { // its log would repeat its latest run's
			ids = append(ids, job.ID)
		}
	}
	if len(ids) == 0 {
		return nil, errcode.Errorf(errcode.NoSuchJob, "no such job has a log yet; `aloft jobs queue` lists the jobs")
	}
	return ids, nil
}

func (a *app) streamJobs(ctx context.Context, server *api.Client, call api.Call, req api.JobLogsRequest, ids ...int) error {
	var statuses []api.JobStatus
	for _, req.ID = range ids {
		if len(ids) > 1 {
			a.out.Heading(fmt.Sprint("Job ", req.ID))
		}
		log := &followedLog{out: a.out.Log()}
		job, err := server.JobLogs(ctx, call, req, log, a.notes())
		if ctx.Err() != nil {
			a.console.Err.Printf("\nDetached. The job keeps running; `%s jobs queue` lists it, and `%[1]s jobs cancel` ends it.\n", a.program)
			return exitCode(exitJobUnended)
		} else if err != nil {
			return err
		}
		if req.Follow && !req.Controller && req.Task == "" && job.Status.Ended() {
			log.finish(string(job.Status))
		}
		a.printEnding(job, req)
		statuses = append(statuses, job.Status)
	}
	return managedResult(statuses...)
}

func (a *app) printEnding(job api.ManagedJob, req api.JobLogsRequest) {
	for _, t := range job.Tasks {
		if t.Status.Ended() && t.Status != api.ManagedSucceeded && t.Details != "" && !req.Controller {
			a.console.Err.Printf("%s is %s: %s\n", ui.Printable(t.Name), t.Status, ui.Printable(t.Details))
		}
	}
	if job.Status.Ended() && req.Task == "" {
		var usage *api.Usage
		for _, t := range job.Tasks {
			usage = usage.With(t.Usage)
		}
		a.console.Err.Printf("%s", describeUsage(usage, job.Cost))
		a.console.Err.Printf("Managed job finished: %d (status: %s).\n", job.ID, job.Status)
	}
	a.printLeftovers(job)
}

func (a *app) downloadJobLogs(ctx context.Context, server *api.Client, call api.Call, req api.JobLogsRequest) error {
	id, folder, err := server.DownloadJobLogs(ctx, call, req, filepath.Join(a.vars.Home(), "sky_logs"))
	if err == nil && req.Controller {
		a.out.Printf("Job %d logs (controller): %s\n", id, folder)
	} else if err == nil {
		a.out.Printf("Job %d logs: %s\n", id, folder)
	}
	return err
}
