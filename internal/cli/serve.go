package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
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

// serviceWords are how the commands of services, or of pools, are typed and what they talk about.
type serviceWords struct{ command, noun, member string }

func wordsFor(pool bool) serviceWords {
	if pool {
		return serviceWords{"jobs pool", "pool", "worker"}
	}
	return serviceWords{"serve", "service", "replica"}
}
