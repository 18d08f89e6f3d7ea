package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/api/listing"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/controller"
)

func (a *app) jobsCopyCommand() *cobra.Command {
	var picker api.JobPicker
	var fetch api.Fetch
	cmd := &cobra.Command{
		Use:   "cp {JOBS:[PATH] | --name NAME [PATH]} DESTINATION",
		Short: "Fetch the artifacts of managed jobs",
		Long: "Fetch the files that a task's `artifacts:` has kept. PATH may be a quoted glob; without one, all are fetched. " + selectionHelp +
			" A single ID is copied as cp would. With anything else, each job gets a folder in DESTINATION, named by its ID. " +
			"The exit code is 1 if some job has nothing at PATH.",
		Args: cobra.MatchAll(needArgs("DESTINATION"), cobra.MaximumNArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			fetch.Destination, args = args[len(args)-1], args[:len(args)-1]
			source := strings.Join(args, "")
			selection, path, hasColon := strings.Cut(source, ":")
			switch {
			case fetch.Destination == "":
				return usagef("the destination is empty; write . for this folder")
			case picker.Name != "":
				fetch.Path = strings.TrimPrefix(source, ":")
			case !hasColon:
				return usagef("give a source and a destination, as in `%s jobs cp 7:model.pt .`; 7: means all of job 7's artifacts", a.program)
			default:
				if err := parseSelection(&picker, selection); err != nil {
					return err
				}
				fetch.Path = path
			}
			return a.fetchArtifacts(cmd.Context(), picker, fetch)
		},
	}
	selectionFlags(cmd, &picker)
	cmd.Flags().BoolVar(&fetch.Wait, "wait", false, "wait for the jobs that have not ended, and fetch each one's in turn")
	return cmd
}

func (a *app) fetchArtifacts(ctx context.Context, picker api.JobPicker, fetch api.Fetch) error {
	call, err := a.call()
	if err != nil {
		return err
	}
	server, err := a.jobsServer(ctx, call, controller.StartIfStopped)
	if err != nil {
		return err
	}
	ids, isOne := picker.IDs, len(picker.IDs) == 1 && len(picker.Ranges) == 0
	if !isOne {
		if ids, err = server.JobsToFetch(ctx, call, picker); err != nil {
			return err
		}
	}
	var total api.Fetched
	var lacking []int
	progress := a.progress()
	err = progress.Step("Fetching the artifacts of "+ui.Count(len(ids), "job"), func() error {
		for _, fetch.ID = range ids {
			if !isOne {
				fetch.Folder = strconv.Itoa(fetch.ID)
			}
			got, err := server.FetchArtifacts(ctx, call, fetch, progress)
			if errcode.Is(err, errcode.NotFound) && !isOne {
				progress.Warnf("%v", err)
				lacking = append(lacking, fetch.ID)
			} else if err != nil {
				return err
			}
			total.Files, total.Bytes = total.Files+got.Files, total.Bytes+got.Bytes
		}
		return nil
	})
	if err != nil {
		return err
	}
	a.out.Printf("Fetched %s (%s) of %s.\n", ui.Count(total.Files, "file"), ui.Bytes(total.Bytes), ui.Count(len(ids)-len(lacking), "job"))
	if len(lacking) > 0 {
		return fmt.Errorf("nothing was fetched of %s: %s", ui.Count(len(lacking), "job"), describeIDs(lacking))
	}
	return nil
}

// printLeftovers says how to get at what a job that has ended leaves: its artifacts, and the machines that keep_failed holds.
func (a *app) printLeftovers(job api.ManagedJob) {
	for _, t := range job.Tasks {
		if kept := describeKept(&t); kept != "" {
			a.console.Err.Printf("%s: %s; `%s jobs cancel %d` ends them now.\n", ui.Printable(t.Name), kept, a.program, job.ID)
		}
	}
	if slices.ContainsFunc(job.Tasks, func(t api.JobTask) bool {
		return t.Artifacts != nil && (!t.Artifacts.Collected || t.Artifacts.Files > 0)
	}) {
		a.console.Err.Printf("`%s jobs cp %d: FOLDER` fetches its artifacts.\n", a.program, job.ID)
	}
}

// describeKept is empty unless keep_failed holds the task's machines.
func describeKept(t *api.JobTask) string {
	left := time.Until(t.KeptUntil).Round(time.Second)
	if left <= 0 {
		return ""
	}
	cluster := listing.LastPlaced(t).Placement.Cluster
	return fmt.Sprintf("its machines stay for %s, for `aloft ssh %s`", ui.Duration(left), ui.Printable(cluster))
}

// noteArtifactsWait tells of a bill that a laptop's sleep can cause, before the user agrees to the job.
func (a *app) noteArtifactsWait(req api.LaunchJobRequest, price jobPrice) {
	waits := func(entry api.JobTaskRequest) bool {
		return len(entry.Task.Artifacts) > 0 && entry.Task.Autostop == nil
	}
	if a.session.Remote == nil && price.dearest > 0 && slices.ContainsFunc(req.Tasks, waits) {
		a.notes().Notef("If the job ends while its controller is off, machines that cannot stop stay up for %s with its artifacts. "+
			"The task's autostop sets another time.", ui.Duration(api.ArtifactsWait))
	}
}
