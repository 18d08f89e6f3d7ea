package cli

import (
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/task"
)

// ceiling returns the most that the cluster of a plan may cost once the user has confirmed it. With -y there is no such limit.
func (c *confirmation) ceiling(planned api.Plan) *float64 {
	if c.yes || len(planned.Options) == 0 {
		return nil
	}
	return &planned.Ceiling
}

func (a *app) printPlan(planned api.Plan, ceiling *float64, dryRun bool) {
	if planned.Existing != nil {
		if dryRun {
			a.out.Printf("The task would run on the existing cluster %s, on %s.\n", planned.Cluster, planned.Existing.Infra)
		}
		return
	}
	if len(planned.Options) > 0 {
		a.printOptions(planned)
		a.printFailover(planned, ceiling)
	}
	for _, place := range planned.RuledOut {
		if dryRun {
			a.out.Printf("Ruled out %s: %s\n", place.Infra, ui.Printable(place.Reason))
		} else if place.Broken {
			a.notes().Warnf("Skipping %s: %s", place.Infra, place.Reason)
		}
	}
}

func (a *app) printOptions(planned api.Plan) {
	chosen := planned.Options[0]
	a.out.Printf("Considered resources (%s):\n", ui.Count(chosen.Request.NumNodes, "node"))
	table := ui.NewTable(ui.Texts("INFRA", "INSTANCE", "vCPUs", "Mem(GB)", "GPUS", "COST ($)", "CHOSEN")...)
	var notes []string
	for _, i := range planned.Leaders {
		option := planned.Options[i]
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
	a.out.RuledTable(table)
	for _, note := range notes {
		a.out.Printf("%s\n", a.out.Styled(ui.Yellow, ui.Printable(note)))
	}
}

// printFailover says what the launch may pay if its first choice cannot be had.
func (a *app) printFailover(planned api.Plan, ceiling *float64) {
	within, tooDear := plan.WithinCeiling(planned.Choices(), ceiling)
	if len(within) > 1 && (len(within) > len(planned.Leaders) || len(tooDear) > 0) {
		most := slices.MaxFunc(within, plan.Choice.CompareCost).HourlyCost()
		a.out.Printf("If it is sold out, %s may be tried, at up to $%.2f an hour.\n", ui.Count(len(within)-1, "more place"), most)
	}
	if len(tooDear) > 0 {
		a.out.Printf("%s above $%.2f an hour will not be tried, unless you pass -y or set max_hourly_cost.\n",
			ui.Count(len(tooDear), "place"), *ceiling)
	}
}
