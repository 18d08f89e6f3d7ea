package cli

import (
	"context"
	"fmt"
	"net"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/duplex"
	"github.com/aloft-run/aloft/internal/session"
)

// openControllerPage shows a page of a controller's own dashboard, through a port on loopback, until ctx ends.
func (a *app) openControllerPage(ctx context.Context, call api.Call, placed *session.Server, page string, inBrowser bool) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("opening a port for the dashboard: %w", err)
	}
	defer listener.Close()
	if err := a.showLink(ctx, call, placed.Client, "http://"+listener.Addr().String(), page, inBrowser); err != nil {
		return err
	}
	warnings := a.notes()
	warnings.Notef("The page comes from %s, for as long as this command runs.", placed.Controller)
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		socket, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		go func() {
			defer socket.Close()
			if server, err := placed.Dial(ctx); err == nil {
				duplex.Join(ctx, socket, server)
			} else if ctx.Err() == nil {
				warnings.Warnf("%v", err)
			}
		}()
	}
}

// noteControllers says which work this machine's own dashboard does not show.
func (a *app) noteControllers(ctx context.Context, call api.Call) {
	clusters, _ := a.api.Status(ctx, call, api.StatusRequest{}, nil) // it is only a hint
	for i := range clusters {
		if name := clusters[i].Name; api.IsController(name) {
			a.notes().Notef("`%s %s dashboard` shows the work of %s.", a.program, kindOfController(name), name)
		}
	}
}

// launching shows the plan of a controller's cluster, and asks whether to launch it.
func (a *app) launching(ctx context.Context, agreed *confirmation) session.LaunchPrompts {
	return session.LaunchPrompts{Progress: a.progress, Agree: func(plan api.Plan) (*float64, error) {
		a.out.Heading("Controller")
		ceiling := agreed.ceiling(plan)
		a.printPlan(plan, ceiling, false)
		return ceiling, agreed.ask(ctx, a, "Launching the controller '%s', which stays until `%s down %[1]s`.", plan.Cluster, a.program)
	}}
}
