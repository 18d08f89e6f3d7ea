package cli

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/mask"
	"github.com/aloft-run/aloft/internal/controller"
)

// mostDumped bounds the clusters, and the jobs, that --recent-minutes picks.
const mostDumped = 50

type dumpOptions struct {
	clusters, requests []string
	jobs               []int
	recentMinutes      float64
	output             string
}

func (a *app) debugDumpCommand() *cobra.Command {
	var o dumpOptions
	cmd := &cobra.Command{
		Use:   "debug-dump",
		Short: "Write what is known of clusters and jobs to a zip file",
		Long: "Write to a zip file the history of clusters, managed jobs and requests, and what `debug` shows of the jobs that run. " +
			"The file holds no task, config or whole log, and secrets are masked.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.debugDump(cmd.Context(), o) },
	}
	flags := cmd.Flags()
	flags.StringSliceVarP(&o.clusters, "cluster-names", "c", nil, "the `CLUSTERS` to include (repeatable)")
	flags.IntSliceVarP(&o.jobs, "job-ids", "j", nil, "the `IDS` of managed jobs to include (repeatable)")
	flags.StringSliceVarP(&o.requests, "request-ids", "r", nil, "the `IDS` of requests to include (repeatable)")
	flags.Float64Var(&o.recentMinutes, "recent-minutes", 0, "include your clusters, and your jobs that were active in the last `N` minutes")
	flags.StringVar(&o.output, "output", "", "the `FILE` to write (default aloft-debug-TIME.zip)")
	cmd.MarkFlagsOneRequired("cluster-names", "job-ids", "request-ids", "recent-minutes")
	return cmd
}

// dump is an archive that is being gathered. What cannot be had is noted in it, as a dump is for when things are broken.
type dump struct {
	archive  *zip.Writer
	hide     func(string) string
	problems []string
}

func (d *dump) note(about string, err error) {
	if err != nil {
		d.problems = append(d.problems, about+": "+err.Error())
	}
}

func (d *dump) addText(name, text string) {
	file, err := d.archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Now()})
	if err == nil {
		_, err = file.Write([]byte(d.hide(text)))
	}
	d.note(name, err)
}

func addJSON[T any](d *dump, name string, value T, err error) {
	d.note(name, err)
	if err == nil {
		var text strings.Builder
		encoder := json.NewEncoder(&text)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		d.note(name, encoder.Encode(value))
		d.addText(name, text.String())
	}
}

func (d *dump) addReports(folder string, reports []clusterReport, err error) {
	d.note(folder, err)
	if len(reports) == 0 {
		return
	}
	var text strings.Builder
	for _, r := range reports {
		for _, rank := range r.Ranks { // before they are cut short, which could leave a part of a secret
			for i := range rank.LastLines {
				rank.LastLines[i] = d.hide(rank.LastLines[i])
			}
			for i := range rank.Processes {
				rank.Processes[i].Command = d.hide(rank.Processes[i].Command)
			}
		}
		text.WriteString(r.title() + "\n" + api.DescribeRanks(r.JobReport))
	}
	d.addText(folder+"/ranks.txt", text.String())
	addJSON(d, folder+"/ranks.json", reports, nil)
}

func (a *app) debugDump(ctx context.Context, o dumpOptions) error {
	if o.recentMinutes < 0 {
		return usagef("--recent-minutes cannot be negative")
	}
	call, err := a.call()
	if err != nil {
		return err
	}
	var content bytes.Buffer
	d := &dump{archive: zip.NewWriter(&content), hide: mask.Thoroughly(credentialsIn(a.vars)...)}
	a.dumpClusters(ctx, call, d, o)
	if len(o.jobs) > 0 || o.recentMinutes > 0 {
		a.dumpJobs(ctx, call, d, o)
	}
	for _, id := range o.requests {
		a.dumpRequest(ctx, call, d, id)
	}
	nodes, err := a.badNodes(ctx, call)
	addJSON(d, "bad-nodes.json", nodes, err)
	for _, problem := range d.problems {
		a.notes().Warnf("Left out of the dump: %s", problem)
	}
	if len(d.problems) > 0 {
		d.addText("left-out.txt", strings.Join(d.problems, "\n")+"\n")
	}
	path := cmp.Or(o.output, time.Now().Format("aloft-debug-20060102-150405.zip"))
	if err := cmp.Or(ctx.Err(), d.archive.Close()); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("writing the dump: %w; name another file with --output", err)
	}
	_, err = content.WriteTo(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("writing the dump: %w", err)
	}
	a.out.Printf("Wrote %s.\n", path)
	return nil
}

// inArchive keeps a name from leading out of its folder.
func inArchive(folder, name string) string {
	return folder + "/" + strings.NewReplacer("/", "_", `\`, "_", "..", "_").Replace(name)
}

func (a *app) dumpClusters(ctx context.Context, call api.Call, d *dump, o dumpOptions) {
	names := slices.Clone(o.clusters)
	if o.recentMinutes > 0 {
		own, err := a.api.Status(ctx, call, api.StatusRequest{}, nil)
		d.note("clusters", err)
		names = append(names, clusterNames(own[:min(len(own), mostDumped)])...)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		folder, on := inArchive("clusters", name), api.OnCluster{Cluster: name}
		history, err := a.api.History(ctx, call, on, nil)
		addJSON(d, folder+"/history.json", history, err)
		jobs, err := a.api.Queue(ctx, call, on, nil)
		addJSON(d, folder+"/queue.json", jobs, err)
		if err != nil {
			continue
		}
		metrics, err := a.api.Metrics(ctx, call, api.MetricsRequest{Patterns: []string{name}, History: time.Hour, Points: 60}, nil)
		addJSON(d, folder+"/metrics.json", metrics, err)
		reports, err := examineCluster(ctx, a.api, call, name, 0)
		d.addReports(folder, reports, err)
	}
}

func (a *app) dumpJobs(ctx context.Context, call api.Call, d *dump, o dumpOptions) {
	server, err := a.jobsServer(ctx, call, controller.IfRunning)
	d.note("jobs", err)
	if err != nil {
		return
	}
	ids := slices.Clone(o.jobs)
	if o.recentMinutes > 0 {
		queue, err := server.ManagedJobs(ctx, call, api.JobQueueRequest{Limit: mostDumped}, nil)
		d.note("jobs", err)
		for _, job := range queue.Jobs {
			if job.Done.IsZero() || time.Since(job.Done).Minutes() <= o.recentMinutes {
				ids = append(ids, job.ID)
			}
		}
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		folder := fmt.Sprint("jobs/", id)
		job, reports, err := examineManagedJob(ctx, server, call, id)
		d.addReports(folder, reports, err)
		if job.ID == 0 {
			continue
		}
		for i := range job.Tasks {
			job.Tasks[i].YAML = "" // a script may hold a key that nothing marks as one
		}
		addJSON(d, folder+"/job.json", job, nil)
		var log strings.Builder
		_, err = server.JobLogs(ctx, call, api.JobLogsRequest{ID: id, Controller: true}, &log, nil)
		d.note(folder, err)
		d.addText(folder+"/controller.log", log.String())
	}
}

func (a *app) dumpRequest(ctx context.Context, call api.Call, d *dump, id string) {
	var events []event.Event
	req := api.RequestLogRequest{OnRequest: api.OnRequest{ID: id}}
	_, err := a.api.RequestLog(ctx, call, req, func(e event.Event) { events = append(events, e) })
	addJSON(d, inArchive("requests", id)+".json", events, err)
}
