package cli

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/api/listing"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

type queueOptions struct {
	skipFinished, allUsers bool
	wantsJSON              func() bool
}

func (a *app) queueCommand() *cobra.Command {
	var o queueOptions
	cmd := &cobra.Command{
		Use:               "queue [CLUSTER...]",
		Short:             "List the jobs on clusters",
		ValidArgsFunction: a.completeClusters(anyNumber),
		RunE:              func(cmd *cobra.Command, args []string) error { return a.queue(cmd.Context(), args, &o) },
	}
	cmd.Flags().BoolVarP(&o.skipFinished, "skip-finished", "s", false, "show only jobs that are waiting or running")
	cmd.Flags().BoolVarP(&o.allUsers, "all-users", "u", false, "include other users' jobs")
	o.wantsJSON = outputFlag(cmd)
	return cmd
}

func (a *app) queue(ctx context.Context, patterns []string, o *queueOptions) error {
	call, err := a.call()
	if err != nil {
		return err
	}
	me, err := a.session.CallerID(ctx, call)
	if err != nil {
		return err
	}
	asides := a.notes()
	clusters, err := a.findClusters(ctx, call, api.StatusRequest{Patterns: patterns, AllUsers: o.allUsers})
	if err != nil {
		return err
	}
	queues, errs := make([][]api.Job, len(clusters)), make([]error, len(clusters))
	for batch := range slices.Chunk(indices(len(clusters)), 32) {
		var fetches sync.WaitGroup
		for _, i := range batch {
			fetches.Go(func() { queues[i], errs[i] = a.api.Queue(ctx, call, api.OnCluster{Cluster: clusters[i].Name}, nil) })
		}
		fetches.Wait()
	}

	byCluster := map[string][]listing.Job{}
	for i, name := range clusterNames(clusters) {
		jobs := slices.DeleteFunc(queues[i], func(job api.Job) bool {
			return o.skipFinished && job.Status.Ended() || !o.allUsers && job.UserID != me
		})
		switch {
		case errs[i] != nil:
			asides.Warnf("Could not read the queue of %s: %v", name, errs[i])
		case o.wantsJSON():
			byCluster[name] = listing.Jobs(jobs)
		default:
			if i > 0 {
				a.out.Printf("\n")
			}
			a.out.Heading("Job queue of cluster " + name)
			a.printJobs(jobs)
			for _, job := range jobs {
				if !job.StalledSince.IsZero() {
					a.out.Printf("Job %d: %s; `%s debug %s %[1]d` shows where\n", job.ID, possiblyHung(time.Since(job.StalledSince)), a.program, name)
				}
			}
		}
	}
	if o.wantsJSON() {
		return printJSON(a.out, byCluster)
	}
	if len(clusters)+len(patterns) == 0 {
		a.out.Printf("No existing clusters.\n")
	}
	return nil
}

func indices(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

func (a *app) printJobs(jobs []api.Job) {
	now := time.Now()
	table := ui.NewTable(ui.Texts("ID", "NAME", "USER", "SUBMITTED", "STARTED", "DURATION", "RESOURCES", "STATUS", "LOG", "GIT COMMIT")...)
	table.Spare("GIT COMMIT", "LOG", "STARTED", "USER")
	for _, job := range jobs {
		duration, style := "", ui.Yellow
		if !job.Started.IsZero() {
			duration = ui.Duration(cmp.Or(job.Ended, now).Sub(job.Started))
		}
		if job.Status == api.JobSucceeded {
			style = ui.Green
		} else if job.Status.Ended() {
			style = ui.Red
		}
		cells := ui.Texts(strconv.Itoa(job.ID), job.Name, job.User, ui.Ago(job.Submitted, now), ui.Ago(job.Started, now), duration, job.Resources)
		table.Add(append(cells, ui.Cell{Text: string(job.Status), Style: style}, ui.Text(job.LogDir),
			ui.Text(job.GitCommit[:min(len(job.GitCommit), 12)]))...)
	}
	a.out.Table(table)
}
