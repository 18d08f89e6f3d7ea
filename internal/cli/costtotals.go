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
	var held, measured float64
	for _, c := range costs {
		held, measured = held+c.GPUHours, measured+c.MeasuredGPUHours
	}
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
			total.IdleGPUHours, total.IdleCost = total.IdleGPUHours+c.IdleGPUHours, total.IdleCost+c.IdleCost
			totals[total.Name] = total
		}
		table := ui.NewTable(append(ui.Texts(by.title, "GPU-HOURS", "COST (est.)"),
			ui.If(measured > 0, "IDLE GPU-HOURS"), ui.If(measured > 0, "COST OF IDLE"))...)
		for _, total := range slices.SortedFunc(maps.Values(totals), func(x, y api.ClusterCost) int {
			return cmp.Or(cmp.Compare(y.Cost, x.Cost), cmp.Compare(y.GPUHours, x.GPUHours), strings.Compare(x.Name, y.Name))
		}) {
			table.Add(append(ui.Texts(total.Name, fmt.Sprintf("%.2f", total.GPUHours), fmt.Sprintf("$ %.2f", total.Cost)),
				ui.If(measured > 0, fmt.Sprintf("%.2f", total.IdleGPUHours)), ui.If(measured > 0, fmt.Sprintf("$ %.2f", total.IdleCost)))...)
		}
		a.out.Printf("\n")
		a.out.Table(table)
	}
	if measured > 0 && measured < 0.95*held {
		a.out.Printf("GPU use was measured for %.0f%% of the GPU-hours, and only those can count as idle.\n", 100*measured/held)
	}
}
