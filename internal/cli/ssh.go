package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/duplex"
	"github.com/aloft-run/aloft/internal/base/terminal"
	"github.com/aloft-run/aloft/internal/sshentry"
)

func (a *app) sshCommand() *cobra.Command {
	var force, forbid bool
	cmd := &cobra.Command{
		Use:   "ssh CLUSTER[-workerN] [COMMAND...]",
		Short: "Open a shell on a node, or run a command there",
		Long: `Open a shell on a node, or run a command there, outside the job queue.
It needs no OpenSSH, though plain ssh, scp, sftp and rsync know the same names.`,
		Args:              needArgs("CLUSTER"),
		ValidArgsFunction: a.completeClusters(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			call, err := a.call()
			if err != nil {
				return err
			}
			// As for ssh, flags may also stand between the host and the command.
			if err := cmd.Flags().Parse(args[1:]); err != nil {
				return usageError{err}
			}
			command := cmd.Flags().Args()
			session := terminal.Session{
				Command: strings.Join(command, " "), Term: a.vars["TERM"],
				TTY:   force || !forbid && len(command) == 0 && terminal.Is(a.console.In),
				Stdin: a.console.In, Stdout: a.out, Stderr: a.console.Err,
			}
			code := terminal.ExitFailure
			owner, err := a.clusterOwner(cmd.Context(), call, args[0])
			var node api.Node
			if err == nil {
				node, err = owner.Connect(cmd.Context(), call, args[0])
			}
			if err == nil {
				code, err = session.Run(cmd.Context(), node.Client)
			}
			a.report(cmd.Context(), cmd, err)
			return exitCode(code)
		},
	}
	cmd.Flags().SetInterspersed(false) // what follows the cluster is the command's
	cmd.Flags().BoolVarP(&force, "tty", "t", false, "give the command a terminal")
	cmd.Flags().BoolVarP(&forbid, "no-tty", "T", false, "give the shell no terminal")
	cmd.AddCommand(a.sshPoolCommands()...)
	return cmd
}

// sshProxyCommand is the ProxyCommand of the generated SSH entries.
func (a *app) sshProxyCommand() *cobra.Command {
	return &cobra.Command{
		Use:    sshentry.ProxyCommand + " HOST",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			call, err := a.call()
			if err != nil {
				return err
			}
			stream, err := a.api.Dial(cmd.Context(), call, args[0])
			if err != nil {
				return err
			}
			defer stream.Close()
			// SSH has no use for a half-closed transport, so either end ends both.
			ended := make(chan struct{}, 2)
			pass := func(to io.Writer, from io.Reader) {
				_ = duplex.Copy(to, from)
				ended <- struct{}{}
			}
			go pass(stream, a.console.In)
			go pass(a.out, stream)
			select {
			case <-ended:
			case <-cmd.Context().Done():
			}
			return nil
		},
	}
}
