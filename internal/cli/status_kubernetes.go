package cli

import (
	"context"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/api/listing"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

// statusKubernetesCommand is SkyPilot's other spelling of `status --kubernetes`.
func (a *app) statusKubernetesCommand() *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:    "status-kubernetes",
		Short:  "List every user's clusters on Kubernetes",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			call, err := a.call()
			if err != nil {
				return err
			}
			return a.statusKubernetes(cmd.Context(), call, &o)
		},
	}
	cmd.Flags().BoolVarP(&o.verbose, "verbose", "v", false, "show more columns")
	o.wantsJSON = outputFlag(cmd)
	return cmd
}

func (a *app) statusKubernetes(ctx context.Context, call api.Call, o *statusOptions) error {
	if len(o.request.Patterns) > 0 {
		return usagef("--kubernetes lists every cluster, and takes no names")
	}
	regions, err := a.api.Tenants(ctx, call, api.TenantsRequest{Cloud: "kubernetes"}, nil)
	if err != nil {
		return err
	}
	if regions, err = answered(a, regions, func(r api.Tenancy) (string, string) { return r.Infra, r.Problem }); err != nil {
		return err
	}
	if o.wantsJSON() {
		return printJSON(a.out, regions)
	}
	for i, region := range regions {
		if i > 0 {
			a.out.Printf("\n")
		}
		a.out.Heading(region.Infra)
		a.printTenants(region.Clusters, o.verbose)
		a.printNotes(region.Notes)
	}
	return nil
}

func (a *app) printTenants(tenants []api.Tenant, verbose bool) {
	if len(tenants) == 0 {
		a.out.Printf("No existing clusters.\n")
		return
	}
	now := time.Now()
	table := ui.NewTable(ui.Text("USER"), ui.Text("NAME"), ui.Text("NAMESPACE"), ui.Text("KIND"), ui.Text("RESOURCES"), ui.Text("STATUS"),
		ui.Text("LAUNCHED"), ui.If(verbose, "LAUNCHED_BY"), ui.If(verbose, "LAST_EVENT"))
	for _, t := range tenants {
		kind, status := "cluster", ui.Cell{Text: "UP", Style: ui.Green}
		if t.Controller != "" {
			kind = t.Controller + " controller"
		}
		if t.Problem != "" {
			status = ui.Cell{Text: "INIT", Style: ui.Yellow}
		}
		size := api.Cluster{
			NumNodes: t.NumNodes, Offer: api.Offer{CPUs: t.CPUs, MemoryGB: math.Round(t.MemoryGB*10) / 10, Accelerator: t.Accelerator},
		}
		table.Add(ui.Text(t.User), ui.Text(t.Name), ui.Text(t.Scope), ui.Text(kind), ui.Text(listing.DescribeResources(&size, verbose)), status,
			ui.Text(ui.Ago(t.Started, now)), ui.If(verbose, t.Launcher), ui.If(verbose, t.Problem))
	}
	a.out.Table(table)
}
