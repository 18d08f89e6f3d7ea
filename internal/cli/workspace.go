package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

func (a *app) workspaceCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "workspace", Short: "See and choose the workspace that new clusters go into"}
	cmd.AddCommand(a.workspaceInfoCommand(), a.workspaceUseCommand())
	return cmd
}

type workspacesJSON struct {
	Active     string          `json:"workspace"`
	Workspaces []api.Workspace `json:"workspaces"`
}

func (a *app) workspaceInfoCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "info", Short: "List the workspaces that you may use", Args: cobra.NoArgs}
	wantsJSON := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		call, err := a.call()
		if err != nil {
			return err
		}
		me, err := a.api.WhoAmI(cmd.Context(), call, api.None{}, nil)
		if err != nil {
			return err
		} else if wantsJSON() {
			return printJSON(a.out, workspacesJSON{me.Workspace, me.Workspaces})
		}
		table := ui.NewTable(ui.Texts("NAME", "ACTIVE", "USERS", "DISABLED INFRA")...)
		for _, w := range me.Workspaces {
			active, users := "", "everyone"
			if w.Name == me.Workspace {
				active = "✔"
			}
			if w.Private {
				users = strings.Join(append(w.AllowedUsers, "admins"), ", ")
			}
			table.Add(ui.Texts(w.Name, active, users, strings.Join(w.Disabled, ", "))...)
		}
		return printList(a, false, me.Workspaces, table, "You may use no workspace; ask an admin to add you to one.")
	}
	return cmd
}

func (a *app) workspaceUseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "use {NAME | --clear}", Short: "Have the server remember the workspace that you prefer", Args: cobra.MaximumNArgs(1),
	}
	forget := cmd.Flags().Bool("clear", false, "go back to the server's default")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *forget == (len(args) == 1) {
			return usagef("give the name of a workspace, or --clear")
		}
		call, err := a.call()
		if err != nil {
			return err
		}
		req := api.UseWorkspaceRequest{Name: strings.Join(args, "")}
		if _, err := a.api.UseWorkspace(cmd.Context(), call, req, nil); err != nil {
			return err
		}
		me, err := a.api.WhoAmI(cmd.Context(), call, api.None{}, nil)
		if err != nil {
			return err
		}
		if req.Name != "" && req.Name != me.Workspace {
			a.notes().Warnf("Your config sets active_workspace, which wins here.")
		}
		a.out.Printf("New clusters go into the workspace %s.\n", ui.Printable(me.Workspace))
		return nil
	}
	return cmd
}
