package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
)

func (a *app) cancelCommand() *cobra.Command {
	var (
		sure confirmation
		req  api.JobChoice
	)
	cmd := &cobra.Command{
		Use:               "cancel CLUSTER [JOB_ID...]",
		Short:             "Cancel jobs; your latest running job by default",
		Args:              needArgs("CLUSTER"),
		ValidArgsFunction: a.completeClusters(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.IDs, err = parseJobIDs(args[1:]); err != nil {
				return err
			}
			return a.cancel(cmd.Context(), args[0], req, sure)
		},
	}
	cmd.Flags().BoolVarP(&req.All, "all", "a", false, "all your jobs")
	cmd.Flags().BoolVarP(&req.AllUsers, "all-users", "u", false, "all jobs, whoever submitted them")
	sure.register(cmd)
	asyncFlag(cmd)
	return cmd
}

func (a *app) cancel(ctx context.Context, pattern string, req api.JobChoice, sure confirmation) error {
	call, err := a.call()
	if err != nil {
		return err
	}
	clusters, err := a.api.Status(ctx, call, api.StatusRequest{Patterns: []string{pattern}}, nil)
	names := clusterNames(clusters)
	switch {
	case err != nil:
		return err
	case len(names) == 0:
		return errcode.WithKind(errcode.NoSuchCluster,
			fmt.Errorf("there is no cluster %q; `%s status` lists those there are", pattern, a.program))
	case len(names) > 1 && len(req.IDs) > 0:
		return usagef("job IDs need one cluster, but %q matches %s", pattern, strings.Join(names, ", "))
	}
	if err := sure.ask(ctx, a, "Cancelling %s on %s.", describeCancel(req), strings.Join(names, ", ")); err != nil {
		return err
	}
	var errs []error
	for _, name := range names {
		jobs, err := a.api.Cancel(ctx, call, api.CancelRequest{OnCluster: api.OnCluster{Cluster: name}, JobChoice: req}, nil)
		errs = append(errs, err)
		if err == nil && len(jobs) == 0 {
			a.out.Printf("Nothing to cancel on %s. `%s queue %[1]s` lists its jobs.\n", name, a.program)
		}
		for _, job := range jobs {
			a.out.Printf("Cancelled job %d on %s.\n", job.ID, name)
		}
	}
	return errors.Join(errs...)
}

func describeCancel(req api.JobChoice) string {
	var what []string
	if req.All {
		what = append(what, "all your jobs")
	}
	for _, id := range req.IDs {
		what = append(what, "job "+strconv.Itoa(id))
	}
	switch {
	case req.AllUsers:
		return "all users' jobs"
	case len(what) == 0:
		return "your latest running job"
	}
	return strings.Join(what, ", ")
}
