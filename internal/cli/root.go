// Package cli is aloft's command line: one file for each command.
package cli

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/calllog"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/prompt"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/session"
)

// Process is all that a command knows about the world.
type Process struct {
	// Args starts with the program's name.
	Args           []string
	Vars           environ.Vars
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Service        *api.Service
}

// app is the state that the commands of one run share.
type app struct {
	// program is the name that the user typed: aloft, or sky.
	program string
	args    []string
	vars    environ.Vars
	console *ui.Console
	out     *ui.Stream
	session *session.Session
	// api is the session's operations, once a.call has connected it.
	api *api.Client
	// debug is nil unless calls are logged.
	debug *calllog.Log

	// These hold the values of --config, --workspace and --async.
	configFlags []string
	workspace   string
	async       bool
}

// Main runs a command line and returns its exit code.
func Main(ctx context.Context, p Process) int {
	console := ui.NewConsole(p.Stdin, p.Stdout, p.Stderr, p.Vars)
	a := &app{program: programName(p.Args[0]), args: p.Args[1:], vars: p.Vars, console: console, out: console.Out}
	a.session = &session.Session{Local: p.Service, Vars: p.Vars, Program: a.program, Notes: a.notes}
	defer a.session.Close()
	root := a.root()
	root.SetArgs(rewriteSkyFlags(a.args))
	root.SetIn(p.Stdin)
	root.SetOut(p.Stdout)
	root.SetErr(p.Stderr)
	// Whatever cobra rejects before a command's own code runs is a usage error.
	running := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		running = err == nil
		a.workspace, _ = cmd.Flags().GetString("workspace") // few commands have them
		a.async, _ = cmd.Flags().GetBool("async")
		a.startDebugLog(cmd)
		return err
	}
	cmd, err := root.ExecuteContextC(prompt.With(ctx, console.Pause))
	if err != nil && !running {
		err = usageError{err}
	}
	return a.report(ctx, cmd, err)
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:           a.program,
		Short:         "Run AI jobs on any infrastructure",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringArrayVar(&a.configFlags, "config", nil, "a config `FILE`, or KEY.PATH=VALUE (repeatable)")
	root.PersistentFlags().Bool("debug", false, "log each call to a provider, with secrets masked")
	a.addRootFlags(root)
	a.wrapHelp(root)
	root.SetFlagErrorFunc(explainFlagError)
	root.AddCommand(a.sshProxyCommand(), a.gatewayCommand(), a.showGPUsCommand(), a.statusKubernetesCommand())
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Clusters:", []*cobra.Command{
			a.launchCommand(),
			a.statusCommand(),
			a.topCommand(),
			a.stopCommand(),
			a.startCommand(),
			a.autostopCommand(),
			a.downCommand(),
			a.costReportCommand(),
			a.dashboardCommand(),
		}},
		{"Jobs on a cluster:", []*cobra.Command{
			a.execCommand(),
			a.queueCommand(),
			a.logsCommand(),
			a.cancelCommand(),
			a.debugCommand(),
			a.debugDumpCommand(),
		}},
		{"Work that outlives its machines:", []*cobra.Command{
			a.jobsCommand(),
			a.serveCommand(),
		}},
		{"Working on a node:", []*cobra.Command{
			a.sshCommand(),
			a.cpCommand(),
			a.portForwardCommand(),
		}},
		{"Data:", []*cobra.Command{
			a.storageCommand(),
			a.volumesCommand(),
		}},
		{"Task files and infrastructure:", []*cobra.Command{
			a.validateCommand(),
			a.checkCommand(),
			a.gpusCommand(),
			a.nodesCommand(),
			a.localCommand(),
		}},
		{"Teams:", []*cobra.Command{
			a.apiCommand(),
			a.workspaceCommand(),
		}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
			refuseUnknownSubcommands(cmd)
		}
	}
	return root
}

// progress draws events as the command's own output.
func (a *app) progress() event.Sink { return a.console.NewProgress(a.out).Show }

// notes draws events on the error stream, for a command whose output is data.
func (a *app) notes() event.Sink { return a.console.NewProgress(a.console.Err).Show }
