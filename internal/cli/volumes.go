package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/task"
)

func (a *app) volumesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "volumes", Aliases: []string{"volume"}, Short: "Make, list, fill and delete volumes, which outlive clusters"}
	cmd.AddCommand(a.volumesApplyCommand(), a.volumesListCommand(), a.volumesCopyCommand(), a.volumesDeleteCommand())
	return cmd
}

func (a *app) volumesApplyCommand() *cobra.Command {
	var agreed confirmation
	cmd := &cobra.Command{Use: "apply [FILE]", Short: "Make a volume, or adopt a claim that exists", Args: cobra.MaximumNArgs(1)}
	cmd.Flags().StringP("name", "n", "", "the volume's `NAME`")
	cmd.Flags().String("infra", "", "`WHERE` to make it: k8s, or k8s/CONTEXT")
	cmd.Flags().String("type", "", "its `TYPE`: k8s-pvc, k8s-hostpath or runpod-network-volume")
	cmd.Flags().String("size", "", "its `SIZE`, such as 100Gi")
	toggleFlag(cmd, new(bool), "use-existing", "", false, "adopt the claim of that name, which aloft then never deletes")
	agreed.register(cmd)
	asyncFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		spec, err := a.loadVolume(cmd, args)
		if err != nil {
			return err
		}
		call, err := a.call()
		if err != nil {
			return err
		}
		if err := agreed.ask(cmd.Context(), a, "Applying the volume %s.", spec.Name); err != nil {
			return err
		}
		_, err = a.api.ApplyVolume(cmd.Context(), call, spec, a.progress())
		return err
	}
	return cmd
}

func (a *app) loadVolume(cmd *cobra.Command, args []string) (spec task.VolumeSpec, err error) {
	var fields []task.Field
	for _, name := range []string{"name", "infra", "type", "size", "use-existing"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed {
			fields = append(fields, task.Field{Flag: "--" + name, Key: strings.ReplaceAll(name, "-", "_"), Value: flag.Value.String()})
		}
	}
	var name string
	var data []byte
	if len(args) > 0 {
		name = args[0]
		if data, err = yamlfile.ReadFile(a.vars.ExpandHome(name)); err != nil {
			return spec, fmt.Errorf("reading the volume file: %w", err)
		}
	}
	spec, err = task.ParseVolume(name, data, fields, a.session.Local.Providers())
	return spec, asUsageError(err)
}

func (a *app) volumesListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List volumes, and who is using each", Args: cobra.NoArgs}
	verbose := cmd.Flags().BoolP("verbose", "v", false, "show every column")
	cmd.Flags().BoolP("refresh", "r", false, "ask the infrastructure, as aloft always does")
	cmd.Flags().Lookup("refresh").Hidden = true
	wantsJSON := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		call, err := a.call()
		if err != nil {
			return err
		}
		volumes, err := a.session.Volumes(cmd.Context(), call)
		if err != nil {
			return err
		}
		return printList(a, wantsJSON(), volumes, volumeTable(volumes, *verbose), "No existing volumes.")
	}
	return cmd
}

func volumeTable(volumes []api.Volume, verbose bool) *ui.Table {
	hasPaths := slices.ContainsFunc(volumes, func(v api.Volume) bool { return v.HostPath != "" })
	hasMessages := verbose || slices.ContainsFunc(volumes, func(v api.Volume) bool { return v.Message != "" })
	row := func(texts ...string) []ui.Cell {
		shown := []bool{hasPaths, verbose, verbose, verbose, verbose, hasMessages}
		cells := make([]ui.Cell, len(texts))
		for i, text := range texts {
			optional := i - (len(texts) - len(shown))
			cells[i] = ui.If(optional < 0 || shown[optional], text)
		}
		return cells
	}
	table := ui.NewTable(row("NAME", "TYPE", "INFRA", "SIZE", "USER", "AGE", "STATUS", "LAST_USE", "USED_BY", "IS_EPHEMERAL",
		"HOST_PATH", "NAME_ON_CLOUD", "STORAGE_CLASS", "ACCESS_MODE", "WORKSPACE", "MESSAGE")...)
	table.Spare("IS_EPHEMERAL", "LAST_USE", "USER", "AGE")
	now := time.Now()
	for _, v := range volumes {
		size := ""
		if v.SizeGB > 0 {
			size = fmt.Sprint(v.SizeGB, "Gi")
		}

		table.Add(row(v.Name, v.Type, v.Infra, size, v.User, ui.Duration(now.Sub(v.Created)), v.Status, ui.Ago(v.LastUse, now),
			strings.Join(v.UsedBy, ", "), fmt.Sprint(v.Ephemeral),
			v.HostPath, v.CloudName, v.StorageClass, string(v.AccessMode), v.Workspace, v.Message)...)
	}
	return table
}

func (a *app) volumesDeleteCommand() *cobra.Command {
	var which deletion
	cmd := &cobra.Command{Use: "delete NAME...", Aliases: []string{"down"}, Short: "Delete volumes, with their data"}
	which.register(cmd, "all volumes")
	purge := cmd.Flags().BoolP("purge", "p", false, "forget the volume even if its deletion cannot be confirmed")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		call, err := a.call()
		if err != nil {
			return err
		}
		names, err := which.confirm(cmd.Context(), a, "volume", args, func(patterns []string) (names []string, err error) {
			volumes, err := a.api.Volumes(cmd.Context(), call, api.VolumesRequest{Patterns: patterns}, a.notes())
			for _, v := range volumes {
				if !v.Ephemeral {
					names = append(names, v.Name)
				}
			}
			return names, err
		})
		if err != nil || len(names) == 0 {
			return err
		}
		if err = a.session.CheckUnusedOnControllers(cmd.Context(), call, names, *purge); err == nil {
			_, err = a.api.DeleteVolumes(cmd.Context(), call, api.DeleteVolumesRequest{Names: names, Purge: *purge}, a.progress())
		}
		return err
	}
	return cmd
}
