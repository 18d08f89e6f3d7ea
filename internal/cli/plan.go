package cli

import (
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/task"
)

func (a *app) printPlan(plan api.Plan, dryRun bool) {
	if plan.Existing != nil {
		if dryRun {
			a.out.Printf("The task would run on the existing cluster %s, on %s.\n", plan.Cluster, plan.Existing.Infra)
		}
		return
	}
	if len(plan.Options) > 0 {
		a.printOptions(plan)
	}
	for _, place := range plan.RuledOut {
		if dryRun {
			a.out.Printf("Ruled out %s: %s\n", place.Infra, ui.Printable(place.Reason))
		} else if place.Broken {
			a.notes().Warnf("Skipping %s: %s", place.Infra, place.Reason)
		}
	}
}

func (a *app) printOptions(plan api.Plan) {
	chosen := plan.Options[0]
	a.out.Printf("Considered resources (%s):\n", ui.Count(chosen.Request.NumNodes, "node"))
	table := ui.NewTable(ui.Texts("INFRA", "INSTANCE", "vCPUs", "Mem(GB)", "GPUS", "COST ($)", "CHOSEN")...)
	var notes []string
	for _, i := range plan.Leaders {
		option := plan.Options[i]
		offer := option.Offer
		// What a cloud notes bears on its price or on what failover would agree to.
		for _, note := range offer.Notes {
			if (i == 0 || option.Listed) && !slices.Contains(notes, note) {
				notes = append(notes, note)
			}
		}
		instance, mark := offer.InstanceType, ui.Cell{}
		if offer.Spot {
			instance += "[Spot]"
		}
		if i == 0 {
			mark = ui.Cell{Text: "✔", Style: ui.Green}
		}
		table.Add(append(ui.Texts(option.Infra, instance, task.FormatNumber(offer.CPUs), task.FormatNumber(offer.MemoryGB),
			offer.Accelerator.String(), fmt.Sprintf("%.2f", option.HourlyCost())), mark)...)
	}
	a.out.Table(table)
	for _, note := range notes {
		a.out.Printf("%s\n", a.out.Styled(ui.Yellow, ui.Printable(note)))
	}
	if others := len(plan.Options) - len(plan.Leaders); others > 0 {
		dearest := slices.MaxFunc(plan.Options, func(x, y api.Option) int { return x.CompareCost(y.Choice) })
		a.out.Printf("If these are sold out, %s may be tried, at up to $%.2f an hour.\n", ui.Count(others, "more place"), dearest.HourlyCost())
	}
}
