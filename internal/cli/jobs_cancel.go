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
		Use:   "cancel [JOBS...]",
		Long:  "Cancel managed jobs, and remove their machines. " + selectionHelp,
		Short: "Cancel managed jobs, and remove their machines",
		RunE: func(cmd *cobra.Command, args []string) error {
			how, err := grace.options()
			if err != nil {
				return err
			}
			req.Graceful, req.Timeout = how.Graceful, how.GracefulTimeout
			if err := parseSelection(&req.JobPicker, args...); err != nil {
				return err
			}
			which, err := describeCancelled(req.JobPicker, args, all)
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
				a.out.Printf("Cancelling %s: %s.\n", ui.Count(len(ids), "managed job"), describeIDs(ids))
			} else if err == nil {
				a.out.Printf("No job to cancel.\n")
			}
			return err
		},
	}
	flags := cmd.Flags()
	selectionFlags(cmd, &req.JobPicker)
	flags.StringVarP(&req.Pool, "pool", "p", "", "your jobs on the pool `NAME`")
	flags.BoolVarP(&all, "all", "a", false, "all your jobs")
	flags.Lookup("all-users").Usage = "include other users' jobs; by itself, all jobs"
	grace.register(cmd)
	flags.Lookup("graceful").Usage = "keep the machines until the job's processes have ended and their uploads are done"
	consent.register(cmd)
	return cmd
}

func describeCancelled(p api.JobPicker, ids []string, all bool) (string, error) {
	var given []string
	for text, isGiven := range map[string]bool{
		"managed jobs " + strings.Join(ids, ", "): p.HasIDs(), fmt.Sprintf("the managed jobs named '%s'", p.Name): p.Name != "",
		fmt.Sprintf("your jobs on the pool '%s'", p.Pool): p.Pool != "", "all your managed jobs": all,
	} {
		if isGiven {
			given = append(given, text)
		}
	}
	switch {
	case len(given) == 0 && p.AllUsers:
		return "every user's managed jobs", nil
	case len(given) != 1 || p.AllUsers && !p.IsSpecific():
		return "", usagef("give exactly one of job IDs, --name, --pool, --all and --all-users")
	case p.AllUsers:
		return given[0] + ", whoever launched them", nil
	}
	return given[0], nil
}
