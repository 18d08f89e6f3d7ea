package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

// followTail is how many earlier lines a followed log starts with, unless --tail says.
const followTail = 1000

// latestHook is the value of a bare --hook.
const latestHook = "latest"

type logsOptions struct {
	follow, status, syncDown, provision bool
	tail, worker                        int
	hook                                string
}

func (a *app) logsCommand() *cobra.Command {
	var o logsOptions
	cmd := &cobra.Command{
		Use:   "logs CLUSTER [JOB_ID...]",
		Short: "Show a job's log; the latest job's by default",
		Long: "Show a job's log. The exit code is 0 if the job succeeded, 100 if it failed, 101 if it has not finished, " +
			"102 if it does not exist, and 103 if it was cancelled.",
		Args:              needArgs("CLUSTER"),
		ValidArgsFunction: a.completeClusters(1),
		RunE:              func(cmd *cobra.Command, args []string) error { return a.logs(cmd, args, &o) },
	}
	flags := cmd.Flags()
	toggleFlag(cmd, &o.follow, "follow", "", true, "keep streaming until the job ends")
	flags.IntVar(&o.tail, "tail", 0, "start with the last `N` lines; 0 for all (default 1000 when following)")
	flags.BoolVar(&o.status, "status", false, "print only the job's state")
	flags.BoolVarP(&o.syncDown, "sync-down", "s", false, "download the logs to ~/sky_logs; the ID '*' picks every job")
	flags.BoolVar(&o.provision, "provision", false, "show the cluster's history: its launch, and what has happened to it")
	flags.IntVarP(&o.worker, "worker", "w", 0, "with --provision, leave out what concerns only other nodes than worker `N`")
	choiceFlag(cmd, &o.hook, "hook", "", "show the output of an event's hooks", "stop", "preemption", "down", latestHook)
	flags.Lookup("hook").NoOptDefVal = latestHook
	flags.BoolFunc("autostop", "the same as --hook stop", func(string) error { return flags.Set("hook", "stop") })
	flags.Lookup("autostop").Hidden = true
	cmd.MarkFlagsMutuallyExclusive("status", "sync-down", "provision", "hook")
	return cmd
}

// parse returns the cluster and the job IDs, which are just 0 for the latest job, and none for every job.
func (o *logsOptions) parse(cmd *cobra.Command, args []string) (cluster string, ids []int, err error) {
	cluster, args = args[0], args[1:]
	// In `--hook down` the event reads as an argument, wherever the flag stands.
	if o.hook == latestHook && len(args) == 1 {
		if cmd.Flags().Set("hook", args[0]) != nil {
			if err := cmd.Flags().Set("hook", cluster); err != nil {
				return "", nil, usagef("--hook: %w", err)
			}
			cluster = args[0]
		}
		args = nil
	}
	if o.syncDown && slices.Equal(args, []string{"*"}) {
		return cluster, nil, nil
	}
	switch ids, err = parseJobIDs(args); {
	case err != nil && o.syncDown && areFiles(args):
		err = usagef("your shell has replaced the * with file names; put the * in quotes")
	case err != nil:
	case o.tail < 0:
		err = usagef("--tail cannot be negative")
	case cmd.Flags().Changed("worker") && !o.provision:
		err = usagef("--worker needs --provision")
	case cmd.Flags().Changed("worker") && o.worker < 1:
		err = usagef("--worker takes a number from 1")
	case len(ids) > 1 && !o.syncDown:
		err = usagef("only one job's log can be shown at a time; --sync-down downloads several")
	case len(ids) > 0 && (o.provision || o.hook != ""):
		err = usagef("--provision and --hook are about the cluster, and take no job ID")
	case len(ids) == 0:
		ids = []int{0}
	}
	return cluster, ids, err
}

func areFiles(args []string) bool {
	return !slices.ContainsFunc(args, func(arg string) bool {
		_, err := os.Lstat(arg)
		return err != nil
	})
}

func (a *app) logs(cmd *cobra.Command, args []string, o *logsOptions) error {
	ctx := cmd.Context()
	cluster, ids, err := o.parse(cmd, args)
	if err != nil {
		return err
	}
	call, err := a.call()
	if err != nil {
		return err
	}

	switch {
	case o.provision:
		return a.printHistory(ctx, call, cluster, o)
	case o.hook != "":
		req := api.HookLogRequest{OnCluster: api.OnCluster{Cluster: cluster}, Event: strings.TrimPrefix(o.hook, latestHook)}
		_, err := a.api.HookLog(ctx, call, req, a.out.Log(), nil)
		return err
	case o.syncDown:
		return a.downloadLogs(ctx, call, cluster, ids)
	case o.status:
		job, err := a.api.Job(ctx, call, api.JobRequest{OnCluster: api.OnCluster{Cluster: cluster}, JobID: ids[0]}, nil)
		if err != nil {
			return err
		}
		a.out.Printf("Job %d: %s\n", job.ID, job.Status)
		return jobResult(job)
	}
	if o.follow && !cmd.Flags().Changed("tail") {
		o.tail = followTail
	}
	job, err := a.streamLog(ctx, call, api.LogsRequest{Cluster: cluster, JobID: ids[0], Tail: o.tail, Follow: o.follow})
	if ctx.Err() != nil {
		a.console.Err.Printf("\nDetached. The job keeps running; `%s cancel %s` ends it.\n", a.program, cluster)
		return exitCode(exitJobUnended)
	} else if err != nil {
		return err
	}
	return jobResult(job)
}

func (a *app) streamLog(ctx context.Context, call api.Call, req api.LogsRequest) (api.Job, error) {
	log := &followedLog{out: a.out.Log()}
	job, err := a.api.Logs(ctx, call, req, log, a.notes())
	if err == nil && req.Follow && job.Status.Ended() {
		log.finish(string(job.Status))
	}
	return job, err
}

func (a *app) downloadLogs(ctx context.Context, call api.Call, cluster string, ids []int) error {
	if len(ids) == 0 {
		jobs, err := a.api.Queue(ctx, call, api.OnCluster{Cluster: cluster}, nil)
		if err != nil {
			return err
		}
		for _, job := range slices.Backward(jobs) {
			ids = append(ids, job.ID)
		}
	}
	for _, id := range ids {
		folder, err := a.api.DownloadLogs(ctx, call, cluster, id, filepath.Join(a.vars.Home(), "sky_logs", cluster), a.notes())
		if err != nil {
			return err
		}
		number, _, _ := strings.Cut(filepath.Base(folder), "-")
		a.out.Printf("Job %s logs: %s\n", number, folder)
	}
	return nil
}

var nodeName = regexp.MustCompile(`\b(head|worker\d+)\b`)

func (a *app) printHistory(ctx context.Context, call api.Call, cluster string, o *logsOptions) error {
	events, err := a.api.History(ctx, call, api.OnCluster{Cluster: cluster}, nil)
	if err != nil {
		return err
	}
	own := regexp.MustCompile(fmt.Sprintf(`\bworker%d\b`, o.worker))
	var shown []event.Event
	for _, e := range events {
		if o.worker == 0 || own.MatchString(e.Text) || !nodeName.MatchString(e.Text) {
			shown = append(shown, e)
		}
	}
	if o.tail > 0 {
		shown = shown[max(len(shown)-o.tail, 0):]
	}
	for _, e := range shown {
		a.out.Printf("%s  %-8s  %s\n", e.Time.Format("2006-01-02 15:04:05"), e.Kind, ui.Printable(e.Text))
	}
	return nil
}
