package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/api/listing"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/task"
)

type statusOptions struct {
	request         api.StatusRequest
	verbose         bool
	kubernetes      bool
	managedJobs     bool
	pools, services bool
	wantsJSON       func() bool
	ip, endpoints   bool
	endpoint        int
}

func (a *app) statusCommand() *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:               "status [CLUSTER...]",
		Short:             "List clusters",
		ValidArgsFunction: a.completeClusters(anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			call, err := a.call()
			if err != nil {
				return err
			}
			o.request.Patterns = args
			if o.kubernetes {
				return a.statusKubernetes(cmd.Context(), call, &o)
			}
			if o.ip || o.endpoints || cmd.Flags().Changed("endpoint") {
				return a.printAddresses(cmd.Context(), call, &o)
			}
			return a.status(cmd.Context(), call, &o)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&o.request.Refresh, "refresh", "r", false, "ask the infrastructure instead of trusting the records")
	flags.BoolVar(&o.request.Discover, "discover", false, "look for clusters of yours that are not on record, and regain access to them")
	flags.BoolVarP(&o.request.AllUsers, "all-users", "u", false, "include other users' clusters")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "show more columns")
	flags.BoolVar(&o.ip, "ip", false, "print only the address of the cluster's head")
	flags.BoolVar(&o.endpoints, "endpoints", false, "print only the address of each open port")
	flags.IntVar(&o.endpoint, "endpoint", 0, "print only the address of this `PORT`")
	flags.BoolVarP(&o.kubernetes, "kubernetes", "k", false, "list every user's clusters, as Kubernetes itself knows them")
	flags.BoolVar(&o.kubernetes, "k8s", false, "the same as --kubernetes")
	flags.Lookup("k8s").Hidden = true
	cmd.MarkFlagsMutuallyExclusive("ip", "endpoints", "endpoint", "refresh", "kubernetes")
	o.wantsJSON = outputFlag(cmd)
	toggleFlag(cmd, &o.managedJobs, "show-managed-jobs", "", true, "list up to five unfinished managed jobs")
	toggleFlag(cmd, &o.pools, "show-pools", "", true, "list pools, if there are any")
	toggleFlag(cmd, &o.services, "show-services", "", true, "list services, if there are any")
	return cmd
}

func (a *app) status(ctx context.Context, call api.Call, o *statusOptions) error {
	o.request.Activity = true
	clusters, err := a.api.Status(ctx, call, o.request, a.notes())
	if err != nil {
		return err
	}
	if o.wantsJSON() {
		reportMissing(o.request.Patterns, clusters, a.notes().Warnf)
		return printJSON(a.out, listing.Clusters(clusters))
	}
	if len(o.request.Patterns) == 0 {
		infra, err := a.api.ConfiguredInfra(ctx, call, api.None{}, nil)
		if err != nil {
			return err
		}
		a.out.Printf("%s %s\n\n", a.out.Styled(ui.Cyan, "Enabled Infra:"), strings.Join(infra, ", "))
	}
	a.printClusters(clusters, o)
	if len(o.request.Patterns) > 0 {
		reportMissing(o.request.Patterns, clusters, a.progress().Notef)
		return nil
	}
	a.printBadNodes(ctx, call)
	if o.managedJobs {
		a.printUnfinishedJobs(ctx, call, o.request.AllUsers)
	}
	for _, pools := range []bool{true, false} {
		if pools && !o.pools || !pools && !o.services {
			continue
		}
		states, host, err := a.session.ListServices(ctx, call, api.ServicesRequest{Pools: pools, AllUsers: o.request.AllUsers})
		if err != nil {
			a.notes().Warnf("The %ss could not be listed: %v", wordsFor(pools).noun, err)
		} else if len(states) > 0 {
			a.out.Printf("\n")
			a.printServices(states, host, pools, o.verbose, o.verbose)
		}
	}
	return nil
}

func (a *app) printClusters(clusters []api.Cluster, o *statusOptions) {
	a.out.Heading("Clusters")
	if len(clusters) == 0 {
		if len(o.request.Patterns) == 0 {
			a.out.Printf("No existing clusters.\n")
		}
		return
	}

	users, verbose, now := o.request.AllUsers, o.verbose, time.Now()
	priced := slices.ContainsFunc(clusters, func(c api.Cluster) bool { return c.Offer.HourlyCost > 0 })
	measured := slices.ContainsFunc(clusters, func(c api.Cluster) bool { return c.Activity != nil && c.Activity.GPUUse.Known() })
	running := slices.ContainsFunc(clusters, func(c api.Cluster) bool { return c.Activity != nil && c.Activity.SilentFor != nil })
	table := ui.NewTable(ui.Text("NAME"), ui.If(users, "USER"), ui.If(users && verbose, "USER_ID"), ui.If(verbose, "WORKSPACE"),
		ui.Text("INFRA"), ui.Text("RESOURCES"), ui.Text("STATUS"), ui.Text("AUTOSTOP"), ui.Text("LAUNCHED"), ui.If(priced, "COST"),
		ui.If(measured, "GPU USE"), ui.If(running, "LAST OUTPUT"),
		ui.If(verbose, "HEAD_IP"), ui.If(verbose, "COMMAND"), ui.If(verbose, "LAST_EVENT"))
	if !verbose {
		table.Spare("LAUNCHED", "LAST OUTPUT")
	}
	for i := range clusters {
		c := &clusters[i]
		status := ui.Cell{Text: c.Status, Style: ui.Yellow}
		if c.IsUp() {
			status.Style = ui.Green
		}
		table.Add(ui.Text(c.Name), ui.If(users, c.Owner.Name), ui.If(users && verbose, c.Owner.ID), ui.If(verbose, c.Workspace),
			ui.Text(c.Infra), ui.Text(listing.DescribeResources(c, verbose)), status, ui.Text(describeAutostop(c.Autostop)),
			ui.Text(ui.Ago(c.Launched, now)),
			ui.If(priced, describeCost(c)), gpuUseCell(measured, c.Activity), lastOutputCell(running, c.Activity),
			ui.If(verbose, headIP(c)), ui.If(verbose, c.LastUse), ui.If(verbose, listing.LastEvent(c)))
	}
	a.out.Table(table)
	for i := range clusters {
		if c := &clusters[i]; c.Reason != "" && !verbose {
			a.out.Printf("%s: %s\n", a.out.Styled(ui.Yellow, c.Name), ui.Printable(c.Reason))
		} else if c.Activity != nil && c.Activity.Problem != "" {
			a.out.Printf("%s: %s\n", a.out.Styled(ui.Yellow, c.Name), ui.Printable(c.Activity.Problem))
		}
	}
}

func describeCost(c *api.Cluster) string {
	switch {
	case c.Offer.HourlyCost == 0:
		return ""
	case c.HourlyCost() == 0:
		return fmt.Sprintf("$%.2f", c.Cost)
	}
	return fmt.Sprintf("$%.2f ($%.2f/h)", c.Cost, c.HourlyCost())
}

func describeAutostop(autostop *task.Autostop) string {
	if autostop == nil {
		return ""
	}
	text := fmt.Sprintf("%dm", autostop.IdleMinutes)
	if autostop.WaitsForGPU() {
		text += " GPU"
	}
	if autostop.Down {
		text += " (down)"
	}
	return text
}

func headIP(c *api.Cluster) string {
	if len(c.Nodes) == 0 || c.Nodes[0].Index != 0 {
		return ""
	}
	return cmp.Or(c.Nodes[0].Login.Host, c.Nodes[0].IP)
}
