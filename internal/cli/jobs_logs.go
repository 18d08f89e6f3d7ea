package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/controller"
)

func (a *app) jobsLogsCommand() *cobra.Command {
	var req api.JobLogsRequest
	var syncDown bool
	cmd := &cobra.Command{
		Use:   "logs [JOB_ID] [TASK]",
		Short: "Show a managed job's log, across its recoveries; the latest job's by default",
		Long: "Show a managed job's log. TASK is an index or a name. The exit code is 0 if the job succeeded, 100 if it failed, 101 " +
			"if it has not finished, 102 if it does not exist, and 103 if it was cancelled.",
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Name == "" && len(args) > 0 {
				ids, err := parseJobIDs(args[:1])
				if err != nil {
					return err
				}
				req.ID, args = ids[0], args[1:]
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
			} else if syncDown {
				return a.downloadJobLogs(cmd.Context(), server, call, req)
			}
			if req.Follow && !cmd.Flags().Changed("tail") {
				req.Tail = followTail
			}
			return a.streamJob(cmd.Context(), server, call, req)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&req.Name, "name", "n", "", "the latest job with this `NAME`")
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

func (a *app) streamJob(ctx context.Context, server *api.Client, call api.Call, req api.JobLogsRequest) error {
	job, err := server.JobLogs(ctx, call, req, a.out.Log(), a.notes())
	if ctx.Err() != nil {
		a.console.Err.Printf("\nDetached. The job keeps running; `%s jobs queue` lists it, and `%[1]s jobs cancel` ends it.\n", a.program)
		return exitCode(exitJobUnended)
	} else if err != nil {
		return err
	}
	for _, t := range job.Tasks {
		if t.Status.Ended() && t.Status != api.ManagedSucceeded && t.Details != "" && !req.Controller {
			a.console.Err.Printf("%s is %s: %s\n", ui.Printable(t.Name), t.Status, ui.Printable(t.Details))
		}
	}
	if job.Status.Ended() && req.Task == "" {
		a.console.Err.Printf("Managed job finished: %d (status: %s).\n", job.ID, job.Status)
	}
	return managedResult(job.Status)
}

// downloadJobLogs writes a file for each task, or the controller's log.
func (a *app) downloadJobLogs(ctx context.Context, server *api.Client, call api.Call, req api.JobLogsRequest) error {
	req.Follow = false
	probe := req
	probe.Tail = 1
	job, err := server.JobLogs(ctx, call, probe, io.Discard, nil)
	if err != nil {
		return err
	}
	folder := filepath.Join(a.vars.Home(), "sky_logs", "managed_jobs", strconv.Itoa(job.ID))
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	files := map[string]string{"run.log": req.Task}
	if req.Controller {
		files = map[string]string{"controller.log": ""}
	} else if req.Task == "" && len(job.Tasks) > 1 {
		clear(files)
		for index := range job.Tasks {
			files[fmt.Sprintf("task-%d.log", index)] = strconv.Itoa(index)
		}
	}
	for name, task := range files {
		file, err := os.Create(filepath.Join(folder, name))
		if err != nil {
			return err
		}
		req.ID, req.Task = job.ID, task
		_, err = server.JobLogs(ctx, call, req, file, nil)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	a.out.Printf("Job %d logs: %s\n", job.ID, folder)
	return nil
}
