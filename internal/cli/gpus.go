package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

// nodesShown is how many machines `gpus list` shows without --verbose.
const nodesShown = 40

func (a *app) gpusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gpus",
		Short: "List and label accelerators",
	}
	cmd.AddCommand(a.gpusListCommand("list"), a.gpusLabelCommand())
	return cmd
}

// showGPUsCommand is the old name of `gpus list`.
func (a *app) showGPUsCommand() *cobra.Command {
	cmd := a.gpusListCommand("show-gpus")
	cmd.Hidden = true
	return cmd
}

func (a *app) gpusListCommand(name string) *cobra.Command {
	var req api.GPURequest
	var infra string
	var verbose bool
	cmd := &cobra.Command{
		Use:               name + " [NAME[:COUNT]]",
		Short:             "Compare the clouds' prices for accelerators, and show which of your own are free",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := cmd.Flags()
	flags.StringVar(&infra, "infra", "", "only this infrastructure, such as aws, aws/REGION or k8s/CONTEXT")
	flags.BoolVarP(&verbose, "verbose", "v", false, "show every type of machine, and every node")
	flags.BoolVarP(&verbose, "all", "a", false, "the same as --verbose")
	flags.StringVar(&req.Cloud, "cloud", "", "use --infra")
	flags.StringVar(&req.Region, "region", "", "use --infra")
	flags.BoolVar(&req.AllRegions, "all-regions", false, "show the price in each region, and not only the lowest")
	for _, old := range []string{"cloud", "region"} {
		flags.Lookup(old).Hidden = true
	}
	cmd.MarkFlagsMutuallyExclusive("infra", "cloud")
	cmd.MarkFlagsMutuallyExclusive("infra", "region")
	wantsJSON := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if infra != "" {
			req.Cloud, req.Region, _ = strings.Cut(infra, "/")
		}
		req.Cloud, req.Region = strings.Trim(a.session.Local.Providers().Canonical(req.Cloud), "*"), strings.Trim(req.Region, "*/")
		if len(args) > 0 {
			if req.Name, req.Count, err = parseGPU(args[0]); err != nil {
				return err
			}
		}
		regions, prices, err := a.findGPUs(cmd.Context(), req)
		if err != nil {
			return err
		}
		if wantsJSON() {
			return printJSON(a.out, gpusJSON(regions, prices.Prices, req.Count))
		}
		for i, region := range regions {
			if i > 0 {
				a.out.Printf("\n")
			}
			a.printStock(region, strings.Join(args, ""), verbose)
		}
		if len(prices.Lists) > 0 {
			if len(regions) > 0 {
				a.out.Printf("\n")
				a.out.Heading("Clouds")
			}
			a.printPrices(prices, req, verbose)
		}
		return nil
	}
	return cmd
}

// findGPUs warns of whatever could not be asked, and fails if nothing could.
func (a *app) findGPUs(ctx context.Context, req api.GPURequest) (regions []api.GPUStock, prices api.GPUPrices, err error) {
	call, err := a.call()
	if err != nil {
		return nil, prices, err
	}
	if regions, err = a.api.GPUs(ctx, call, req, nil); err != nil {
		return nil, prices, err
	}
	if prices, err = a.api.GPUPrices(ctx, call, req, nil); err != nil {
		return nil, prices, err
	}
	var noStock error
	if len(regions) > 0 {
		regions, noStock = answered(a, regions, func(r api.GPUStock) (string, string) { return r.Infra, r.Problem })
	}
	read := slices.DeleteFunc(slices.Clone(prices.Lists), func(list api.PriceListState) bool { return list.Problem != "" })
	trouble := errors.Join(noStock, unreadLists(prices.Lists))
	switch prices.Lists = read; {
	case len(regions)+len(read) == 0:
		return nil, prices, cmp.Or(trouble, errors.New("allowed_clouds leaves no infrastructure that is set up to list its GPUs"))
	case trouble != nil:
		a.notes().Warnf("%v", trouble)
	}
	return regions, prices, nil
}

func parseGPU(text string) (name string, count float64, err error) {
	name, countText, hasCount := strings.Cut(text, ":")
	count, ok := yamlfile.ParseNumber(countText)
	if name == "" || hasCount && (!ok || count <= 0) {
		return "", 0, usagef("%q is not an accelerator; write NAME or NAME:COUNT, such as H100:8", text)
	}
	return name, count, nil
}

// answered warns of each region that could not be asked, and returns the others. It fails if none is left.
func answered[T any](a *app, regions []T, trouble func(T) (infra, problem string)) ([]T, error) {
	var problems []string
	regions = slices.DeleteFunc(regions, func(region T) bool {
		infra, problem := trouble(region)
		if problem != "" {
			problems = append(problems, infra+": "+problem)
		}
		return problem != ""
	})
	if len(regions) == 0 {
		return nil, fmt.Errorf("%s", strings.Join(problems, "\n"))
	}
	for _, problem := range problems {
		a.notes().Warnf("%s", problem)
	}
	return regions, nil
}

func (a *app) printStock(region api.GPUStock, asked string, verbose bool) {
	a.out.Heading(region.Infra)
	defer a.printNotes(region.Notes)
	if len(region.Types) == 0 {
		a.out.Printf("No node has %s.\n", cmp.Or(asked, "an accelerator"))
		return
	}
	priced := slices.ContainsFunc(region.Types, func(t api.GPUType) bool { return t.HourlyCost > 0 })
	types := ui.NewTable(ui.Text("GPU"), ui.Text("REQUESTABLE_QTY_PER_NODE"), ui.Text("UTILIZATION"), ui.If(priced, "HOURLY_PRICE"))
	for _, t := range region.Types {
		counts := strings.ReplaceAll(strings.Trim(fmt.Sprint(t.Requestable), "[]"), " ", ", ")
		types.Add(ui.Text(t.Name), ui.Text(counts), utilization(t.Free, t.Total, t.Shared), ui.If(priced, fmt.Sprintf("$%.2f", t.HourlyCost)))
	}
	a.out.Table(types)

	nodes := region.Nodes
	if !verbose && len(nodes) > nodesShown {
		slices.SortStableFunc(nodes, func(x, y api.NodeStock) int { return y.Free - x.Free })
		nodes = nodes[:nodesShown]
	}
	remarks := slices.ContainsFunc(nodes, func(n api.NodeStock) bool { return n.Remark != "" })
	table := ui.NewTable(ui.Text("NODE"), ui.Text("GPU"), ui.Text("UTILIZATION"), ui.If(verbose, "LABEL"), ui.If(remarks, "NOTE"))
	for _, n := range nodes {
		table.Add(ui.Text(n.Node), ui.Text(n.Accelerator), utilization(n.Free, n.Total, n.Shared), ui.If(verbose, n.Product),
			ui.If(remarks, n.Remark))
	}
	a.out.Printf("\n")
	a.out.Table(table)
	if more := len(region.Nodes) - len(nodes); more > 0 {
		a.out.Printf("These have the most free; -v shows the other %d.\n", more)
	}
}

func (a *app) printNotes(notes []string) {
	for _, note := range notes {
		a.out.Printf("%s\n", a.out.Styled(ui.Dim, ui.Printable(note)))
	}
}

func utilization(free, total int, shared bool) ui.Cell {
	cell := ui.Cell{Text: fmt.Sprintf("%d of %d free", free, total)}
	switch {
	case free == api.UnknownCount:
		cell.Text = fmt.Sprintf("unknown of %d free", total)
	case free > 0:
		cell.Style = ui.Green
	}
	if shared {
		cell.Text += " (time slices)"
	}
	return cell
}

func (a *app) gpusLabelCommand() *cobra.Command {
	var req api.LabelRequest
	cmd := &cobra.Command{
		Use:   "label",
		Short: "Name the GPUs of Kubernetes nodes that no label names",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			call, err := a.call()
			if err != nil {
				return err
			}
			_, err = a.api.LabelGPUs(cmd.Context(), call, req, a.progress())
			return err
		},
	}
	cmd.Flags().StringVarP(&req.Region, "context", "c", "", "the `CONTEXT`, if not the current one")
	cmd.Flags().BoolVar(&req.Cleanup, "cleanup", false, "only remove the pods that an interrupted run has left")
	refuseFlag(cmd, "async", false, "aloft writes the labels itself, so that no pod needs the right to")
	return cmd
}
