package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/session"
	"github.com/aloft-run/aloft/internal/upload"
)

// applyOptions are those of the commands that give a service, or a pool, a task.
type applyOptions struct {
	confirmation
	task    taskFlags
	request api.ServiceRequest
	dryRun  bool
	wait    rolloutWait
}

func (o *applyOptions) register(cmd *cobra.Command) {
	o.confirmation.register(cmd)
	o.task.register(cmd)
	cmd.Flags().BoolVar(&o.dryRun, "dryrun", false, "show the plan and change nothing")
	asyncFlag(cmd)
	workspaceFlag(cmd)
}

func modeFlag(cmd *cobra.Command, mode *string) {
	choiceFlag(cmd, mode, "mode", "", "how the new version takes over (default rolling)", "rolling", "blue_green")
}

func (a *app) serveUpCommand() *cobra.Command {
	var o applyOptions
	cmd := &cobra.Command{
		Use: "up TASK.yaml", Short: "Start a service", Args: needArgs("TASK.yaml"),
		RunE: func(cmd *cobra.Command, args []string) error { return a.applyService(cmd, args, &o) },
	}
	cmd.Flags().StringVarP(&o.request.Name, "service-name", "n", "", "the service's `NAME`")
	o.register(cmd)
	o.wait.register(cmd)
	return cmd
}

func (a *app) serveUpdateCommand() *cobra.Command {
	o := applyOptions{request: api.ServiceRequest{Update: true}}
	cmd := &cobra.Command{
		Use: "update SERVICE TASK.yaml", Short: "Give a service a new version", Args: needArgs("SERVICE", "TASK.yaml"),
		RunE: func(cmd *cobra.Command, args []string) error {
			o.request.Name = args[0]
			return a.applyService(cmd, args[1:], &o)
		},
	}
	modeFlag(cmd, &o.request.Mode)
	o.register(cmd)
	o.wait.register(cmd)
	return cmd
}

func (a *app) applyService(cmd *cobra.Command, entrypoint []string, o *applyOptions) error {
	ctx, req, files := cmd.Context(), o.request, upload.LocalFiles{Vars: a.vars}
	if err := o.wait.check(a.async); err != nil {
		return err
	}
	loaded, err := a.loadOneTask(cmd, entrypoint, &o.task)
	if err != nil {
		return err
	}
	if service := loaded.Service; service != nil && service.CertFile != "" {
		if req.Certificate, req.Key, err = a.session.ReadKeyPair(service); err != nil {
			return err
		}
	}
	call, err := a.call(loaded.Config)
	if err != nil {
		return err
	}
	req.Launch = api.LaunchRequest{
		Task: loaded.Task, YAML: loaded.yaml, Source: loaded.source, GitCommit: session.LookUpCommit(ctx, loaded.Workdir.Path)(),
	}

	ops, host := a.api, session.ServiceHost{}
	if !o.dryRun {
		if ops, host, err = a.serverForService(ctx, call, req.Pool, &o.confirmation); err != nil {
			return err
		}
	}
	plan, err := ops.PlanService(ctx, call, req, files, a.progress())
	if err != nil {
		return err
	}
	req.Launch.Task.PriceCeiling = o.ceiling(plan)
	a.printPlan(plan, req.Launch.Task.PriceCeiling, o.dryRun)
	if o.dryRun {
		a.out.Printf("Dry run: nothing was changed.\n")
		return nil
	}
	doing := "Launching a new service"
	req.Name = plan.Cluster
	if req.Pool {
		doing = "Applying the task to the pool"
	} else if req.Update {
		doing = "Updating the service"
	}
	if err := o.ask(ctx, a, "%s '%s'.", doing, req.Name); err != nil {
		return err
	}
	state, err := ops.ApplyService(ctx, call, req, files, a.progress())
	if err != nil {
		return err
	}
	if err := a.printApplied(ctx, ops, call, &state, host, state.Version == 1); err != nil || !o.wait.wanted {
		return err
	}
	return a.awaitRollout(ctx, ops, call, state, o.wait.timeout)
}

func (a *app) printApplied(
	ctx context.Context, ops *api.Client, call api.Call, state *api.ServiceState, host session.ServiceHost, isNew bool,
) error {
	words, done := wordsFor(state.Pool), "updated"
	if isNew {
		done = "created"
	}
	a.out.Printf("Successfully %s %s '%s'. It has version %d.\n", done, words.noun, state.Name, state.Version)
	endpoint := session.EndpointOf(state, host)
	if endpoint != "" {
		a.out.Printf("Endpoint: %s\n", a.out.Styled(ui.Bold, endpoint))
	}
	if state.HasToken {
		token, err := ops.ServiceToken(ctx, call, api.OnService{Name: state.Name}, nil)
		if err != nil {
			return fmt.Errorf("reading the service's token: %w", err)
		}
		a.out.Printf("Other machines can reach it, so requests need its token (`public: true` under service opens it to all):\n")
		a.out.Printf("  curl -H 'Authorization: Bearer %s' %s\n", string(token),
			cmp.Or(endpoint, fmt.Sprintf(`"$(%s serve status %s --endpoint)"`, a.program, state.Name)))
	}
	if state.Version == 1 && a.session.Remote == nil && host.Name == "127.0.0.1" {
		a.out.Printf("It is kept by a process on this machine, and so only while this machine is on.\n")
	}
	a.printHints(
		hint{"See its " + words.member + "s", words.command + " status " + state.Name},
		hint{"Follow it", words.command + " logs --controller " + state.Name},
		hint{"Tear it down", words.command + " down " + state.Name})
	return nil
}

func (a *app) serveRollbackCommand() *cobra.Command {
	var (
		agreed confirmation
		req    api.ReviseRequest
	)
	cmd := &cobra.Command{
		Use: "rollback SERVICE", Short: "Go back to an earlier version of a service",
		Args: cobra.MatchAll(needArgs("SERVICE"), cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Name = args[0]
			return a.reviseService(cmd.Context(), req, &agreed, "Rolling back the service")
		},
	}
	cmd.Flags().IntVar(&req.Version, "to", 0, "the `VERSION` (default: the last that worked before the latest)")
	modeFlag(cmd, &req.Mode)
	agreed.register(cmd)
	return cmd
}

func (a *app) reviseService(ctx context.Context, req api.ReviseRequest, agreed *confirmation, doing string) error {
	call, err := a.call()
	if err != nil {
		return err
	}
	if err := agreed.ask(ctx, a, "%s '%s'.", doing, req.Name); err != nil {
		return err
	}
	ops, host, err := a.servicesServer(ctx, call, req.Pool)
	if err != nil {
		return err
	}
	state, err := ops.ReviseService(ctx, call, req, a.progress())
	if err != nil {
		return err
	}
	return a.printApplied(ctx, ops, call, &state, host, false)
}
