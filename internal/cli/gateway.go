package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/gateway"
)

// gatewayCommand is what the Python SDK starts. It prints the path of its socket, and serves until its input ends.
func (a *app) gatewayCommand() *cobra.Command {
	return &cobra.Command{
		Use: "sdk-gateway PROGRAM", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			go func() {
				defer cancel()
				_, _ = io.Copy(io.Discard, cmd.InOrStdin()) // however it ends, the program is gone
			}()
			g := &gateway.Gateway{Service: a.session.Local, Vars: a.vars, Command: args[0]}
			g.Version, g.Commit = buildVersion()
			return g.Serve(ctx, func(socket string) { a.out.Printf("%s\n", socket) })
		},
	}
}
