package cli

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/task"
)

func (a *app) storageCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "storage", Short: "List and delete the buckets that aloft made"}
	cmd.AddCommand(a.storageListCommand(), a.storageDeleteCommand(), a.enableMountsCommand())
	return cmd
}

func (a *app) storageListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the buckets that aloft made", Args: cobra.NoArgs}
	verbose := cmd.Flags().BoolP("verbose", "v", false, "show every column, in full")
	wantsJSON := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		call, err := a.call()
		if err != nil {
			return err
		}
		buckets, err := a.api.Buckets(cmd.Context(), call, api.BucketsRequest{}, a.notes())
		if err != nil {
			return err
		}
		table := ui.NewTable(append(ui.Texts("NAME", "UPDATED", "STORE", "COMMAND", "STATUS", "USED_BY"), ui.If(*verbose, "URI"))...)
		table.Spare("COMMAND")
		for _, b := range buckets {
			if !*verbose {
				b.Command = ui.Shorten(b.Command, 35)
			}
			cells := ui.Texts(b.Name, ui.Ago(b.Updated, time.Now()), strings.ToUpper(b.Store), b.Command, b.Status, strings.Join(b.UsedBy, ", "))
			table.Add(append(cells, ui.If(*verbose, b.URI))...)
		}
		return printList(a, wantsJSON(), buckets, table, "No existing storage.")
	}
	return cmd
}

func (a *app) storageDeleteCommand() *cobra.Command {
	var which deletion
	cmd := &cobra.Command{Use: "delete NAME...", Short: "Delete buckets that aloft made, with all that they hold"}
	which.register(cmd, "all your buckets")
	secrets := cmd.Flags().StringArray("secret", nil, "a credential, as `NAME[=VALUE]` (repeatable)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req := api.DeleteBucketsRequest{Secrets: map[string]task.Secret{}}
		for _, secret := range *secrets {
			name, value, _ := strings.Cut(secret, "=")
			req.Secrets[name] = task.Secret(cmp.Or(value, a.vars[name]))
		}
		call, err := a.call()
		if err != nil {
			return err
		}
		req.URIs, err = which.confirm(cmd.Context(), a, "bucket", args, func(patterns []string) (uris []string, err error) {
			buckets, err := a.api.Buckets(cmd.Context(), call, api.BucketsRequest{Patterns: patterns}, a.notes())
			for _, b := range buckets {
				uris = append(uris, b.URI)
			}
			return uris, err
		})
		if err == nil && len(req.URIs) > 0 {
			_, err = a.api.DeleteBuckets(cmd.Context(), call, req, a.progress())
		}
		return err
	}
	return cmd
}

func (a *app) enableMountsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "enable-mounts", Short: "Install the DaemonSet through which unprivileged pods mount buckets", Args: cobra.NoArgs,
	}
	region := cmd.Flags().String("context", "", "only in this Kubernetes `CONTEXT` (default all that are allowed)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		call, err := a.call()
		if err == nil {
			_, err = a.api.EnableMounts(cmd.Context(), call, api.MountsRequest{Region: *region}, a.progress())
		}
		return err
	}
	return cmd
}
