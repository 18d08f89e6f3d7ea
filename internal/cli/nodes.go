package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/controller"
)

func (a *app) nodesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "nodes", Short: "List the machines that are avoided for a faulty GPU", Args: cobra.NoArgs}
	wantsJSON := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		call, err := a.call()
		if err != nil {
			return err
		}
		nodes, err := a.badNodes(cmd.Context(), call)
		if err != nil {
			return err
		}
		now := time.Now()
		table := ui.NewTable(ui.Texts("MACHINE", "INFRA", "AVOIDED BY", "FOUND", "ENDS IN", "FAULT")...)
		for _, n := range nodes {
			who := n.Reporter
			if n.ForEveryone {
				who = "everyone"
			}
			table.Add(ui.Texts(n.Machine, n.Infra, who, ui.Ago(n.Found, now), ui.Rough(n.Expires.Sub(now)), n.Fault)...)
		}
		return printList(a, wantsJSON(), nodes, table, "No machine is avoided.")
	}
	cmd.AddCommand(a.nodesClearCommand())
	return cmd
}

func (a *app) nodesClearCommand() *cobra.Command {
	var req api.ClearNodesRequest
	cmd := &cobra.Command{
		Use:   "clear [MACHINE...]",
		Short: "Use machines again that have been repaired",
		Long:  "Withdraw your reports of a faulty GPU on some machines. An admin withdraws everyone's.",
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Machines = args
			if req.All == (len(args) > 0) {
				return usagef("name some machines, or give --all")
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			var names []string
			for _, server := range a.keepersOfBadNodes(cmd.Context(), call) {
				cleared, err := server.ClearNodes(cmd.Context(), call, req, nil)
				if err != nil {
					return err
				}
				names = append(names, machinesOf(cleared)...)
			}
			if len(names) > 0 {
				a.out.Printf("Cleared %s.\n", ui.Printable(strings.Join(names, ", ")))
			}
			if rest := slices.DeleteFunc(args, func(name string) bool { return slices.Contains(names, name) }); len(rest) > 0 {
				return fmt.Errorf("you have no report of %s; `%s nodes` lists the machines that are avoided", strings.Join(rest, ", "), a.program)
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&req.All, "all", "a", false, "clear every machine")
	return cmd
}

// keepersOfBadNodes includes a controller on a cluster, which has records of its own.
func (a *app) keepersOfBadNodes(ctx context.Context, call api.Call) []*api.Client {
	if placed, _ := a.session.Controller(ctx, call, controller.Jobs, controller.IfRunning); placed != nil {
		return []*api.Client{a.api, placed.Client}
	}
	return []*api.Client{a.api}
}

func (a *app) badNodes(ctx context.Context, call api.Call) (all []api.BadNode, _ error) {
	for _, server := range a.keepersOfBadNodes(ctx, call) {
		nodes, err := server.BadNodes(ctx, call, api.None{}, nil)
		all = append(all, nodes...)
		if err != nil {
			return all, err
		}
	}
	return all, nil
}

func machinesOf(nodes []api.BadNode) []string {
	return slices.Compact(describeEach(nodes, func(n api.BadNode) string { return n.Machine }))
}

// printBadNodes is the line of `status` on them.
func (a *app) printBadNodes(ctx context.Context, call api.Call) {
	if nodes, _ := a.api.BadNodes(ctx, call, api.None{}, nil); len(nodes) > 0 { // an older server has no such list
		a.out.Printf("%s %s; `%s nodes` says more.\n", a.out.Styled(ui.Yellow, "Avoided for a faulty GPU:"),
			ui.Printable(ui.Shorten(strings.Join(machinesOf(nodes), ", "), 200)), a.program)
	}
}
