package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/session"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/upload"
)

type jobsLaunchOptions struct {
	confirmation
	task           taskFlags
	request        api.LaunchJobRequest
	recovery       string
	sweep, after   []string
	detach, dryRun bool
}

func (a *app) jobsLaunchCommand() *cobra.Command {
	var o jobsLaunchOptions
	cmd := &cobra.Command{
		Use:   "launch TASK.yaml | COMMAND...",
		Short: "Run a task, a pipeline or a job group to its end, on machines that are made and removed for it",
		Example: fmt.Sprintf(`  %[1]s jobs launch --use-spot train.yaml
  %[1]s jobs launch --deadline 'fri 18:00' --duration 36h --budget 900 train.yaml
  %[1]s jobs launch --pool eval --num-jobs 100 shard.yaml`, a.program),
		Args: needArgs("TASK.yaml or COMMAND"),
		RunE: func(cmd *cobra.Command, args []string) error { return a.jobsLaunch(cmd, args, &o) },
	}
	flags := cmd.Flags()
	o.register(cmd)
	o.task.register(cmd)
	flags.StringVarP(&o.task.Name, "cluster", "c", "", "the same as --name")
	flags.Lookup("cluster").Hidden = true
	toggleFlag(cmd, &o.detach, "detach-run", "d", false, "return once the job is submitted")
	flags.BoolVar(&o.dryRun, "dryrun", false, "show the plan and submit nothing")
	flags.StringVar(&o.recovery, "job-recovery", "", "the `STRATEGY` after a loss: EAGER_NEXT_REGION or FAILOVER")
	flags.StringVar(&o.task.priority, "priority", "",
		"the `PRIORITY`: from -1000 to 1000, where higher jobs start first, or a class on Kubernetes")
	flags.StringVarP(&o.request.Pool, "pool", "p", "", "run on a worker of the pool `NAME`")
	flags.IntVar(&o.request.NumJobs, "num-jobs", 1, "submit `N` jobs, each with its own SKYPILOT_JOB_RANK")
	flags.StringArrayVar(&o.sweep, "sweep", nil,
		"submit a job for each value of a variable, as `NAME=VALUE,VALUE`; several of these flags make a grid")
	flags.IntVar(&o.request.MaxParallel, "max-parallel", 0, "run at most `N` of the jobs at a time")
	flags.StringArrayVar(&o.after, "after", nil, "start once these `JOBS` have succeeded, such as 3 or 3,5-9")
	flags.String("keep-failed", "", "if the job fails, leave its machines up for ssh for this `DURATION`, such as 30m")
	flags.String("deadline", "", "finish by this `TIME` at the least cost, such as 'fri 18:00', or 48h from now")
	flags.String("duration", "", "how long the work takes without interruptions, as a `DURATION` such as 36h")
	flags.String("budget", "", "stop the job before it costs more than this many `USD`")
	asyncFlag(cmd)
	workspaceFlag(cmd)
	return cmd
}

// loadJob reads the tasks of a job, and returns the config section that goes with the call.
func (a *app) loadJob(
	cmd *cobra.Command, args []string, o *jobsLaunchOptions,
) (req api.LaunchJobRequest, layers []config.Layer, err error) {
	req = o.request
	sweep, err := task.ParseSweep(o.sweep)
	switch {
	case err != nil:
		return req, nil, usageError{err}
	case req.NumJobs < 1 || req.NumJobs > api.MaxNumJobs:
		return req, nil, usagef("--num-jobs takes a number from 1 to %d", api.MaxNumJobs)
	case req.NumJobs > 1 && len(sweep) > 0:
		return req, nil, usagef("--num-jobs cannot go with --sweep; to repeat each job, add a variable such as --sweep TRIAL=1,2")
	case cmd.Flags().Changed("max-parallel") && req.MaxParallel < 1:
		return req, nil, usagef("--max-parallel takes a number from 1")
	}
	if err := parseSelection(&req.After, o.after...); err != nil {
		return req, nil, usagef("--after takes job IDs and rising ranges, such as 3,5-9, and not %q", strings.Join(o.after, ","))
	}
	overrides, err := a.overrides(cmd, &o.task)
	if err != nil {
		return req, nil, err
	}
	if cmd.Flags().Changed("job-recovery") {
		overrides.Fields = append(overrides.Fields, task.Field{Flag: "--job-recovery", Key: "job_recovery", Value: o.recovery})
	}
	for _, name := range []string{"keep-failed", "deadline", "duration", "budget"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed {
			field := task.Field{Flag: "--" + name, Key: strings.ReplaceAll(name, "-", "_"), Value: flag.Value.String()}
			overrides.Fields = append(overrides.Fields, field)
		}
	}
	options := a.session.TaskOptions(overrides)
	options.Sweep = sweep
	file, err := a.parseEntrypoint(args, options)
	if err != nil {
		return req, nil, asUsageError(err)
	}
	for _, document := range file.Tasks {
		if err := sweep.CheckTask(document.Task); err != nil {
			return req, nil, usageError{err}
		}
	}
	for _, axis := range sweep {
		for _, value := range axis.Values {
			a.hideCredentials(map[string]string{axis.Name: value})
		}
	}
	a.printRemarks(file)
	a.hideSecrets(file)
	if err := a.session.AddCredentials(cmd.Context(), file); err != nil {
		return req, nil, err
	}
	req.Name, req.Group = file.Name, file.Group
	req.SetTasks(file)
	for _, entry := range req.Tasks {
		if err := req.CheckDeadline(entry.Task); err != nil {
			return req, nil, err
		}
	}
	if len(file.Tasks) == 1 {
		req.Name, layers = cmp.Or(o.task.Name, req.Name), []config.Layer{file.Tasks[0].Config}
	}
	return req, layers, nil
}

func (a *app) jobsLaunch(cmd *cobra.Command, args []string, o *jobsLaunchOptions) error {
	ctx := cmd.Context()
	req, layers, err := a.loadJob(cmd, args, o)
	if err != nil {
		return err
	}
	call, err := a.call(layers...)
	if err != nil {
		return err
	}
	if o.dryRun {
		if err = a.planJob(ctx, a.api, req, &o.confirmation); err == nil {
			a.out.Printf("Dry run: nothing was submitted.\n")
		}
		return err
	}
	commit := session.LookUpCommit(ctx, req.Tasks[0].Task.Workdir.Path)
	server, err := a.serverForJob(ctx, call, &o.confirmation)
	if err != nil {
		return err
	}
	question := "Launching a managed job."
	if req.Pool != "" {
		question = fmt.Sprintf("Submitting %s to the pool '%s'.", ui.Count(req.Size(), "managed job"), req.Pool)
	} else if req.Size() > 1 {
		question = fmt.Sprintf("Launching %d managed jobs.", req.Size())
	}
	if req.Pool != "" {
		a.out.Printf("%s", describeSubmission(req, jobPrice{}, time.Now()))
	} else if err := a.planJob(ctx, server.Client, req, &o.confirmation); err != nil {
		return err
	}
	a.session.WarnOfDeadline(server, req.Tasks[0].Task, a.notes())
	if err := o.ask(ctx, a, "%s", question); err != nil {
		return err
	}
	req.GitCommit = commit()
	if a.session.Remote != nil {
		req.Endpoint = a.session.Remote.Endpoint()
	}
	ids, err := server.LaunchJob(ctx, call, api.JobSubmission{LaunchJobRequest: req}, upload.LocalFiles{Vars: a.vars}, a.progress())
	if err != nil {
		return err
	}
	a.printSubmitted(ids...)
	switch first := req.Tasks[0].Task; {
	case len(ids) > 1:
		a.printManagedHints(ids, false)
		if len(first.Artifacts) > 0 {
			a.printHints(hint{"Fetch results", "jobs cp --wait " + describeIDs(ids) + ": results"})
		}
	case first.Schedule != nil:
		a.printHintsHeading()
		a.out.Printf("Managed Job ID: %d\n", ids[0])
		a.printHints(hint{"List its runs", "jobs queue"}, hint{"End the schedule", fmt.Sprint("jobs cancel ", ids[0])})
	case o.detach:
		a.printManagedHints(ids, false)
	default:
		err = a.streamJobs(ctx, server.Client, call, api.JobLogsRequest{Follow: true}, ids[0])
		a.printManagedHints(ids, err == nil || errors.Is(err, exitCode(exitJobFailed)) || errors.Is(err, exitCode(exitJobCancelled)))
	}
	return err
}
