package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

// printCostTotals prints a table by user and one by workspace, each of which adds up to the report's total.
func (a *app) printCostTotals(costs []api.ClusterCost) {
	for _, by := range []struct {
		title string
		name  func(api.ClusterCost) string
	}{
		{"USER", func(c api.ClusterCost) string { return c.Owner.Name }},
		{"WORKSPACE", func(c api.ClusterCost) string { return c.Workspace }},
	} {
		totals := map[string]api.ClusterCost{}
		for _, c := range costs {
			total := totals[by.name(c)]
			total.Name, total.GPUHours, total.Cost = by.name(c), total.GPUHours+c.GPUHours, total.Cost+c.Cost
			totals[total.Name] = total
		}
		table := ui.NewTable(ui.Texts(by.title, "GPU-HOURS", "COST (est.)")...)
		for _, total := range slices.SortedFunc(maps.Values(totals), func(x, y api.ClusterCost) int {
			return cmp.Or(cmp.Compare(y.Cost, x.Cost), cmp.Compare(y.GPUHours, x.GPUHours), strings.Compare(x.Name, y.Name))
		}) {
			table.Add(ui.Texts(total.Name, fmt.Sprintf("%.2f", total.GPUHours), fmt.Sprintf("$ %.2f", total.Cost))...)
		}
		a.out.Printf("\n")
		a.out.Table(table)
	}
}
