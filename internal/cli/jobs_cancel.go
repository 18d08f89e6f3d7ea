package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/controller"
)

func (a *app) jobsCancelCommand() *cobra.Command {
	var (
		req     api.CancelJobsRequest
		consent confirmation
		grace   graceFlags
		all     bool
	)
	cmd := &cobra.Command{
		Use:   "cancel [JOB_ID...]",
		Short: "Cancel managed jobs, and remove their machines",
		RunE: func(cmd *cobra.Command, args []string) error {
			how, err := grace.options()
			if err != nil {
				return err
			}
			req.Graceful, req.Timeout = how.Graceful, how.GracefulTimeout
			if req.IDs, err = parseJobIDs(args); err != nil {
				return err
			}
			which, err := describeCancelled(req.JobPicker, all)
			if err != nil {
				return err
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			server, err := a.jobsServer(cmd.Context(), call, controller.StartIfStopped)
			if err == nil {
				err = consent.ask(cmd.Context(), a, "Cancelling %s.", which)
			}
			if err != nil {
				return err
			}
			ids, err := server.CancelJobs(cmd.Context(), call, req, a.notes())
			if len(ids) > 0 {
				a.out.Printf("Cancelling %s: %s.\n", ui.Count(len(ids), "managed job"), ui.Shorten(joinIDs(ids), 200))
			} else if err == nil {
				a.out.Printf("No job to cancel.\n")
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&req.Name, "name", "n", "", "your unfinished jobs with this `NAME`")
	flags.StringVarP(&req.Pool, "pool", "p", "", "your jobs on the pool `NAME`")
	flags.BoolVarP(&all, "all", "a", false, "all your jobs")
	flags.BoolVarP(&req.AllUsers, "all-users", "u", false, "all jobs, whoever launched them")
	grace.register(cmd)
	flags.Lookup("graceful").Usage = "keep the machines until the job's processes have ended and their uploads are done"
	consent.register(cmd)
	return cmd
}

func describeCancelled(p api.JobPicker, all bool) (string, error) {
	var given []string
	for text, isGiven := range map[string]bool{
		"managed jobs " + joinIDs(p.IDs): len(p.IDs) > 0, fmt.Sprintf("the managed jobs named '%s'", p.Name): p.Name != "",
		fmt.Sprintf("your jobs on the pool '%s'", p.Pool): p.Pool != "", "all your managed jobs": all, "every user's managed jobs": p.AllUsers,
	} {
		if isGiven {
			given = append(given, text)
		}
	}
	if len(given) != 1 {
		return "", usagef("give exactly one of job IDs, --name, --pool, --all and --all-users")
	}
	return given[0], nil
}

func joinIDs(ids []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ", ")
}
