package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/server"
	"github.com/aloft-run/aloft/internal/server/client"
	"github.com/aloft-run/aloft/internal/session"
)

func (a *app) apiStopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "stop",
		Short: "Stop the API server on this machine; clusters run on",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.apiStop(cmd.Context()) },
	}
}

func (a *app) apiStop(ctx context.Context) error {
	notes := a.notes()
	slow := time.AfterFunc(2*time.Second, func() { notes.Notef("Waiting for the server to finish its requests and removals...") })
	started, err := server.Started(a.vars).Stop(ctx)
	private, privateErr := server.Private(a.vars).Stop(ctx)
	slow.Stop()
	if saved, _ := client.Saved(a.vars); saved.Started && err == nil {
		err = client.Forget(a.vars)
	}
	switch err = cmp.Or(err, privateErr); {
	case err != nil:
		return err
	case started || private:
		a.out.Printf("The API server has stopped.\n")
	default:
		a.out.Printf("No API server is running on this machine.\n")
	}
	if private {
		a.warnOfUnwatchedWork(ctx)
	}
	return nil
}

// warnOfUnwatchedWork names what the private server has left. The server has stopped all the same if that cannot be read.
func (a *app) warnOfUnwatchedWork(ctx context.Context) {
	call, err := a.call()
	if err != nil || a.session.Remote != nil {
		return
	}
	for _, kind := range []controller.Kind{controller.Jobs, controller.Serve} {
		if work, _ := session.LiveWork(ctx, call, a.session.API, kind); work != "" {
			a.notes().Warnf("It leaves %s, whose machines stay up. The next command about them starts it again.", work)
		}
	}
}
