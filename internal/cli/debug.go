package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/api/listing"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/controller"
)

const debugHelp = "processes, Python stacks, GPUs and last lines. Like ranks share an entry, and the rarest come first. " +
	"The job is not paused."

// clusterReport is a running job, with the cluster that it runs on.
type clusterReport struct {
	Cluster string `json:"cluster"`
	api.JobReport
	// managedID is the ID of the managed job that this is a run of, if it was asked for as one.
	managedID int
}

func (a *app) debugCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "debug CLUSTER [JOB_ID]",
		Short:             "Show where each rank of a running job is",
		Long:              "Show, for each rank of a cluster's running jobs, its " + debugHelp,
		Args:              cobra.MatchAll(needArgs("CLUSTER"), cobra.MaximumNArgs(2)),
		ValidArgsFunction: a.completeClusters(1),
	}
	wantsJSON := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		id := 0
		if len(args) > 1 {
			if id, err = positiveID(args[1]); err != nil {
				return err
			}
		}
		call, err := a.call()
		if err != nil {
			return err
		}
		reports, err := examineCluster(cmd.Context(), a.api, call, args[0], id)
		if err != nil {
			return err
		} else if len(reports) == 0 {
			a.notes().Notef("No such job is running. `%s logs %s` shows how the last one ended.", a.program, args[0])
		}
		return a.printReports(reports, wantsJSON())
	}
	return cmd
}

func (a *app) jobsDebugCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "debug JOB_ID",
		Short: "Show where each rank of a running managed job is",
		Long:  "Show, for each rank of a managed job, its " + debugHelp,
		Args:  cobra.MatchAll(needArgs("JOB_ID"), cobra.MaximumNArgs(1)),
	}
	wantsJSON := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		id, err := positiveID(args[0])
		if err != nil {
			return err
		}
		call, err := a.call()
		if err != nil {
			return err
		}
		server, err := a.jobsServer(ctx, call, controller.StartIfStopped)
		if err != nil {
			return err
		}
		job, reports, err := examineManagedJob(ctx, server, call, id)
		if err != nil {
			return err
		} else if len(reports) == 0 {
			a.notes().Notef("Job %d is %s, so it has no processes. `%s jobs logs %[1]d` shows its output.", id, job.Status, a.program)
		}
		a.session.UpdateSSHConfig(ctx, call, a.notes())
		return a.printReports(reports, wantsJSON())
	}
	return cmd
}

func positiveID(text string) (int, error) {
	id, err := strconv.Atoi(text)
	if err != nil || id < 1 {
		return 0, usagef("%q is not a job ID", text)
	}
	return id, nil
}

func examineCluster(ctx context.Context, server *api.Client, call api.Call, cluster string, id int) (all []clusterReport, _ error) {
	reports, err := server.Debug(ctx, call, api.JobRequest{OnCluster: api.OnCluster{Cluster: cluster}, JobID: id}, nil)
	for _, report := range reports {
		all = append(all, clusterReport{Cluster: cluster, JobReport: report})
	}
	return all, err
}

// examineManagedJob has a report for each of the job's tasks that runs.
func examineManagedJob(ctx context.Context, server *api.Client, call api.Call, id int) (job api.ManagedJob, all []clusterReport, _ error) {
	queue, err := server.ManagedJobs(ctx, call, api.JobQueueRequest{JobPicker: api.JobPicker{IDs: []int{id}}, MustMatch: true}, nil)
	if err != nil || len(queue.Jobs) == 0 {
		return job, nil, err
	}
	job = queue.Jobs[0]
	for i := range job.Tasks {
		if last := listing.LastPlaced(&job.Tasks[i]); last.NodeJobID != 0 && last.Ended.IsZero() {
			reports, err := examineCluster(ctx, server, call, last.Placement.Cluster, last.NodeJobID)
			for _, report := range reports {
				report.managedID = id
				all = append(all, report)
			}
			if err != nil {
				return job, all, err
			}
		}
	}
	return job, all, nil
}

func (a *app) printReports(reports []clusterReport, asJSON bool) error {
	if asJSON {
		return printJSON(a.out, append([]clusterReport{}, reports...))
	}
	for _, r := range reports {
		a.out.Heading(r.title())
		for line := range strings.Lines(api.DescribeRanks(r.JobReport)) {
			a.out.Printf("%s\n", ui.Printable(strings.TrimSuffix(line, "\n")))
		}
	}
	return nil
}

func (r clusterReport) title() string {
	name := fmt.Sprint("Job ", r.Job.ID)
	if r.managedID != 0 {
		name = fmt.Sprint("Managed job ", r.managedID)
	}
	title := fmt.Sprintf("%s on %s: %s on %s", name, r.Cluster, r.Job.Status, ui.Count(len(r.Ranks), "node"))
	if since := r.Job.StalledSince; !since.IsZero() {
		title += ", " + possiblyHung(time.Since(since))
	}
	return title
}

func possiblyHung(stalledFor time.Duration) string {
	return "possibly hung: no output and no progress for " + ui.Rough(stalledFor)
}
