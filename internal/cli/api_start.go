package cli

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/server"
	"github.com/aloft-run/aloft/internal/server/client"
)

const (
	defaultPort = 46580 // SkyPilot's
	// privateIdleExit is how long a private server outlasts its last work.
	privateIdleExit = time.Minute
)

func (a *app) apiCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "api", Short: "Run an API server for a team, or work through one"}
	cmd.AddCommand(a.apiStartCommand(), a.apiStopCommand(), a.apiInfoCommand(), a.apiLoginCommand(), a.apiLogoutCommand(),
		a.apiStatusCommand(), a.apiLogsCommand(), a.apiCancelCommand(), a.usersCommand(), a.tokensCommand(), a.auditCommand(),
		a.rotateKeyCommand())
	return cmd
}

type apiStartOptions struct {
	server.Options
	port                        uint16
	foreground, deploy, private bool
	restWhenIdle                bool
}

func (a *app) apiStartCommand() *cobra.Command {
	var o apiStartOptions
	cmd := &cobra.Command{
		Use:   "start",
		Short: "Start an API server on this machine, and sign in to it as an admin",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.deploy {
				o.Host = "0.0.0.0"
			}
			if address := net.ParseIP(o.Host); o.SingleUser && o.Host != "localhost" && !address.IsLoopback() {
				return usagef("--single-user acts with all your rights, so it listens only on loopback")
			}
			if !o.private {
				if err := a.refusePlacement(); err != nil {
					return err
				}
			}
			if o.foreground {
				return controllerExit(cmd.Context(), &o, a.serve(cmd.Context(), &o))
			}
			return a.startInBackground(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Host, "host", "127.0.0.1", "the `ADDRESS` to listen on")
	flags.Uint16Var(&o.port, "port", defaultPort, "the `PORT` to listen on; 0 for any free one")
	flags.BoolVar(&o.deploy, "deploy", false, "listen on every interface")
	flags.BoolVar(&o.foreground, "foreground", false, "stay in the foreground, and log to the error stream")
	flags.StringVar(&o.CertFile, "tls-cert", "", "serve HTTPS with the certificate in this `FILE`")
	flags.StringVar(&o.KeyFile, "tls-key", "", "the `FILE` with the certificate's key")
	flags.DurationVar(&o.Grace, "grace", 30*time.Second, "how long running requests and removals get to finish when the server is stopped")
	flags.BoolVar(&o.SingleUser, "single-user", false, "serve only you, with your own credentials, and allow --infra local")
	flags.BoolVar(&o.private, "private", false, "be the server that aloft starts by itself")
	flags.StringVar(&o.ControllerOn, "controller-on", "", "be the controller that aloft has launched on this `PROVIDER`")
	flags.BoolVar(&o.restWhenIdle, "rest-when-idle", false, "let the controller's node become idle")
	for _, name := range []string{"private", "controller-on", "rest-when-idle"} {
		flags.Lookup(name).Hidden = true
	}
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	cmd.MarkFlagsMutuallyExclusive("host", "deploy")
	refuseFlag(cmd, "enable-basic-auth", false, "every server asks for a token or for single sign-on; `aloft api users add` lets someone in")
	return cmd
}

func (a *app) startInBackground(ctx context.Context) error {
	instance := server.Started(a.vars)
	if notice, running := instance.Find(); running {
		a.out.Printf("An API server is already running at %s; `%s api stop` stops it.\n", notice.Endpoint, a.program)
		return nil
	}
	notice, err := instance.Spawn(ctx, a.vars, append(slices.Clone(a.args), "--foreground")...)
	if err != nil {
		return err
	}
	a.out.Printf("The API server is running at %s, and logs to %s.\n", notice.Endpoint, instance.LogPath())
	if saved, _ := client.Saved(a.vars); saved.Endpoint != notice.Endpoint {
		a.out.Printf("You are still signed in to %s; `%s api logout` and a restart of the server change that.\n", saved.Endpoint, a.program)
		return nil
	}
	a.out.Printf("Your commands now go through it, until `%s api stop`.\n", a.program)
	if !notice.SingleUser {
		a.out.Printf("`%s api users add NAME` lets someone else in.\n", a.program)
	}
	return nil
}
