package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/session"
)

func (a *app) serveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "serve", Short: "Keep replicas of a task behind one endpoint"}
	cmd.AddCommand(a.serveUpCommand(), a.serveUpdateCommand(), a.serveRollbackCommand(), a.serveStatusCommand(), a.serveLogsCommand(),
		a.serveDownCommand())
	cmd.AddCommand(a.pageCommand(controller.Serve, "/services", "Open the dashboard's page of services in a browser"))
	return cmd
}

// servicesServer returns the operations of the server that keeps services, or pools, and where their endpoints are.
func (a *app) servicesServer(ctx context.Context, call api.Call, pool bool) (*api.Client, session.ServiceHost, error) {
	server, err := a.session.Services(ctx, call, pool)
	if err != nil {
		return nil, session.ServiceHost{}, err
	}
	return server.Client, a.session.ServiceHostOf(ctx, call, server, session.AddressWait), nil
}

// serverForService is servicesServer for a new task.
func (a *app) serverForService(
	ctx context.Context, call api.Call, pool bool, agreed *confirmation,
) (*api.Client, session.ServiceHost, error) {
	server, err := a.session.ForNewWork(ctx, call, session.KindFor(pool), a.launching(ctx, agreed))
	if err != nil {
		return nil, session.ServiceHost{}, err
	}
	return server.Client, a.session.ServiceHostOf(ctx, call, server, session.AddressWait), nil
}

// serviceWords are how the commands of services, or of pools, are typed and what they talk about.
type serviceWords struct{ command, noun, member string }

func wordsFor(pool bool) serviceWords {
	if pool {
		return serviceWords{"jobs pool", "pool", "worker"}
	}
	return serviceWords{"serve", "service", "replica"}
}
