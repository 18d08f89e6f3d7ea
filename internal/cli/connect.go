package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/server"
	"github.com/aloft-run/aloft/internal/server/client"
)

// connect decides where this command's operations run: on the server that the user is signed in to, or else here.
func (a *app) connect(settings *config.Config) error {
	if a.api != nil {
		return nil
	}
	a.service.UseDatabase(settings, a.vars)
	login, err := client.Current(a.vars, settings.Server)
	if err != nil || login.Endpoint == "" {
		a.api = api.NewClient(ownMachine{a.service, a})
		return err
	}
	if a.remote, err = a.dial(login); err != nil {
		return err
	}
	a.api = api.NewClient(a.remote)
	a.remote.Hosts = func(ctx context.Context, in api.Invocation) { a.service.MirrorHosts(ctx, a.api, in.Call, in.Events) }
	return nil
}

func (a *app) dial(login client.Login) (*client.Client, error) {
	c, err := client.New(login)
	if err == nil {
		a.clients = append(a.clients, c)
	}
	return c, err
}

// server returns a server for work that must outlive the command. If the user is signed
// in to none, it is a private one on this machine, which is started if need be. It needs a.call first.
func (a *app) server(ctx context.Context) (*client.Client, error) {
	if a.remote != nil {
		return a.remote, nil
	}
	for attempt := 1; ; attempt++ {
		notice, err := server.Private(a.vars).Spawn(ctx, a.vars, "api", "start", "--foreground", "--private")
		if err != nil {
			return nil, err
		}
		private, err := a.dial(notice.Login)
		if err != nil {
			return nil, err
		}
		// This puts off its exit, unless it has just begun.
		if _, err = api.NewClient(private).Hosts(ctx, api.Call{}, api.None{}, nil); err == nil || attempt == 3 {
			return private, err
		}
	}
}

// ownMachine runs operations in this process, but for those that the command will not wait for.
type ownMachine struct {
	*api.Service
	app *app
}

func (m ownMachine) Invoke(ctx context.Context, op *api.Operation, in api.Invocation) error {
	if !in.Call.Async || op.Effect != api.Works {
		return m.Service.Invoke(ctx, op, in)
	}
	private, err := m.app.server(ctx)
	if err != nil {
		return err
	}
	return private.Invoke(ctx, op, in)
}

// callerID is the ID by which operations know the user, which on a server is not that of this machine.
func (a *app) callerID(ctx context.Context, call api.Call) (string, error) {
	if a.remote == nil {
		return call.Caller.ID, nil
	}
	me, err := a.api.WhoAmI(ctx, call, api.None{}, nil)
	return me.ID, err
}

// noteAccepted says how to follow the requests that --async has handed over. It returns err unless that is all that it is.
func (a *app) noteAccepted(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		var rest []error
		for _, part := range joined.Unwrap() {
			rest = append(rest, a.noteAccepted(part))
		}
		return errors.Join(rest...)
	}
	accepted, ok := errors.AsType[*api.AcceptedError](err)
	if !ok {
		return err
	}
	a.out.Printf("Submitted request %s\n", accepted.RequestID)
	a.printHints(hint{"Follow it", fmt.Sprintf("api logs %.8s", accepted.RequestID)}, hint{"Cancel it", fmt.Sprintf("api cancel %.8s", accepted.RequestID)})
	return nil
}

// accountCall is a call that sends a server no config, so that it works for a user whose config the server refuses.
func (a *app) accountCall() (api.Call, error) {
	call, err := a.call()
	if a.remote != nil {
		call.Config = nil
	}
	return call, err
}
