package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/ui"
	"github.com/aloft-run/aloft/internal/yamlfile"
)

func (a *app) serveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "serve", Short: "Keep replicas of a task behind one endpoint"}
	cmd.AddCommand(a.serveUpCommand(), a.serveUpdateCommand(), a.serveRollbackCommand(), a.serveStatusCommand(), a.serveLogsCommand(), a.serveDownCommand())
	cmd.AddCommand(a.pageCommand(api.ServeController, "/services", "Open the dashboard's page of services in a browser"))
	return cmd
}

// serviceController returns the operations of the server that keeps services, or pools, and starts that if need be. It needs a.call first.
func (a *app) serviceController(ctx context.Context, call api.Call, pool bool) (*api.Client, serviceHost, error) {
	placed, err := a.findController(ctx, call, keeperOf(pool), api.Wake)
	if err != nil {
		return nil, serviceHost{}, err
	}
	return a.placedOrServer(ctx, call, placed)
}

// controllerForService is serviceController for a new task. It first launches the controller, if the config asks for one.
func (a *app) controllerForService(ctx context.Context, call api.Call, pool bool, agreed *confirmation) (*api.Client, serviceHost, error) {
	placed, err := a.readyController(ctx, call, keeperOf(pool), agreed)
	if err != nil {
		return nil, serviceHost{}, err
	}
	return a.placedOrServer(ctx, call, placed)
}

func keeperOf(pools bool) api.ControllerKind {
	if pools {
		return api.JobsController
	}
	return api.ServeController
}

func (a *app) placedOrServer(ctx context.Context, call api.Call, placed *placedController) (*api.Client, serviceHost, error) {
	if placed != nil {
		return placed.Client, a.hostOn(ctx, call, placed.name, addressWait), nil
	}
	server, err := a.server(ctx)
	if err != nil {
		return nil, serviceHost{}, err
	}
	return api.NewClient(server), hostOf(server.Endpoint()), nil
}

// applyOptions are those of the commands that give a service, or a pool, a task.
type applyOptions struct {
	confirmation
	task    taskFlags
	request api.ServiceRequest
	dryRun  bool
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
	return cmd
}

func (a *app) applyService(cmd *cobra.Command, entrypoint []string, o *applyOptions) error {
	ctx, req, files := cmd.Context(), o.request, api.LocalFiles{Vars: a.vars}
	loaded, err := a.loadOneTask(cmd, entrypoint, &o.task)
	if err != nil {
		return err
	}
	if loaded.Autostop != nil && !loaded.Autostop.Off {
		a.asides().Warnf("%s ignores autostop, as the controller decides when a cluster goes.", cmd.Name())
	}
	if service := loaded.Service; service != nil && service.CertFile != "" {
		if req.Certificate, req.Key, err = a.readKeyPair(service); err != nil {
			return err
		}
	}
	call, err := a.call(loaded.Config)
	if err != nil {
		return err
	}
	req.Launch = api.LaunchRequest{Task: loaded.Task, YAML: loaded.yaml, Source: loaded.source, GitCommit: lookUpCommit(ctx, loaded.Workdir.Path)()}

	ops, host := a.api, serviceHost{}
	if !o.dryRun {
		if ops, host, err = a.controllerForService(ctx, call, req.Pool, &o.confirmation); err != nil {
			return err
		}
	}
	plan, err := ops.PlanService(ctx, call, req, files, a.progress())
	if err != nil {
		return err
	}
	if a.printPlan(plan, o.dryRun); o.dryRun {
		a.out.Printf("Dry run: nothing was changed.\n")
		return nil
	}
	doing := "Launching a new service"
	if req.Name = plan.Cluster; req.Pool {
		doing = "Applying the task to the pool"
	} else if req.Update {
		doing = "Updating the service"
	}
	if err := o.ask(ctx, a, "%s '%s'.", doing, req.Name); err != nil {
		return err
	}
	state, err := ops.ApplyService(ctx, call, req, files, a.progress())
	if err == nil {
		a.printApplied(&state, host)
	}
	return err
}

func (a *app) readKeyPair(service *task.Service) (certificate string, key task.Secret, _ error) {
	var texts [2][]byte
	for i, path := range []string{service.CertFile, service.KeyFile} {
		var err error
		if texts[i], err = yamlfile.ReadFile(a.vars.ExpandHome(path)); err != nil {
			return "", "", fmt.Errorf("service.tls: %w", err)
		}
	}
	return strings.TrimPrefix(string(texts[0]), "\ufeff"), task.Secret(strings.TrimPrefix(string(texts[1]), "\ufeff")), nil
}

// serviceWords are how the commands of services, or of pools, are typed and what they talk about.
type serviceWords struct{ command, noun, member string }

func wordsFor(pool bool) serviceWords {
	if pool {
		return serviceWords{"jobs pool", "pool", "worker"}
	}
	return serviceWords{"serve", "service", "replica"}
}

func (a *app) printApplied(state *api.ServiceState, host serviceHost) {
	words := wordsFor(state.Pool)
	a.out.Printf("The %s %s has version %d.\n", words.noun, state.Name, state.Version)
	if endpoint := endpointOf(state, host); endpoint != "" {
		a.out.Printf("Endpoint: %s\n", a.out.Styled(ui.Bold, endpoint))
	}
	if state.Version == 1 && a.remote == nil && host.name == "127.0.0.1" {
		a.out.Printf("It is kept by a process on this machine, and so only while this machine is on.\n")
	}
	for _, hint := range [][2]string{{"See its " + words.member + "s", "status " + state.Name}, {"Follow it", "logs --controller " + state.Name}, {"Tear it down", "down " + state.Name}} {
		a.out.Printf("  %-18s%s\n", hint[0], a.out.Styled(ui.Bold, a.program+" "+words.command+" "+hint[1]))
	}
}

func (a *app) serveRollbackCommand() *cobra.Command {
	var (
		agreed confirmation
		req    api.ReviseRequest
	)
	cmd := &cobra.Command{
		Use: "rollback SERVICE", Short: "Go back to an earlier version of a service", Args: cobra.MatchAll(needArgs("SERVICE"), cobra.MaximumNArgs(1)),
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
	ops, host, err := a.serviceController(ctx, call, req.Pool)
	if err != nil {
		return err
	}
	state, err := ops.ReviseService(ctx, call, req, a.progress())
	if err == nil {
		a.printApplied(&state, host)
	}
	return err
}

func (a *app) serveDownCommand() *cobra.Command {
	req := &api.DownServicesRequest{}
	cmd := a.downServicesCommand(req)
	cmd.Flags().IntVar(&req.Replica, "replica-id", 0, "remove only the replica with this `ID`, which is then replaced")
	return cmd
}

func (a *app) downServicesCommand(req *api.DownServicesRequest) *cobra.Command {
	var which deletion
	words := wordsFor(req.Pool)
	cmd := &cobra.Command{
		Use: "down " + strings.ToUpper(words.noun) + "...", Short: "Remove " + words.noun + "s, with their " + words.member + "s",
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Replica != 0 && len(args) != 1 {
				return usagef("--replica-id needs exactly one service")
			}
			ctx, noun := cmd.Context(), words.noun
			if req.Replica != 0 {
				noun = fmt.Sprintf("replica (ID %d) of", req.Replica)
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			req.Names, err = which.confirm(ctx, a, noun, args, func(patterns []string) (names []string, _ error) {
				states, _, err := a.listServices(ctx, call, api.ServicesRequest{Patterns: patterns, Pools: req.Pool})
				for i := range states {
					names = append(names, states[i].Name)
				}
				return names, err
			})
			if err != nil || len(req.Names) == 0 {
				return err
			}
			ops, _, err := a.serviceController(ctx, call, req.Pool)
			if err == nil {
				_, err = ops.DownServices(ctx, call, *req, a.progress())
			}
			return err
		},
	}
	which.register(cmd, "all your "+words.noun+"s")
	cmd.Flags().BoolVarP(&req.Purge, "purge", "p", false, "forget the clusters whose removal cannot be confirmed")
	return cmd
}
