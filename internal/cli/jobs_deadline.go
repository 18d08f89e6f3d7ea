package cli

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/task"
)

const dueLayout = "Mon 2 Jan 15:04 MST"

// describeDeadlinePlan says what a task's deadline and budget come to. It is empty for a task with neither.
func describeDeadlinePlan(t *task.Task, plan api.Plan) string {
	var text strings.Builder
	say := func(format string, args ...any) { fmt.Fprintf(&text, format+"\n", args...) }
	d := plan.Deadline
	if d != nil {
		when := d.Due.Local().Format(dueLayout) + ", in " + ui.Rough(time.Until(d.Due).Round(time.Second))
		if t.Schedule != nil {
			when = ui.Rough(t.Deadline.Within) + " after each run is due"
		}
		say("Deadline: %s, for %s of work.", when, ui.Rough(t.Duration))
	}
	switch {
	case d == nil:
	case !d.HasOnDemand:
		if d.LikelyCost > 0 {
			say("Likely cost: $%.2f.", d.LikelyCost)
		}
		say("No on-demand machines are on offer, so the deadline holds only if those above are free in time.")
	default:
		say("Likely cost: $%.2f. Worst case: $%.2f. On-demand: $%.2f.", d.LikelyCost, d.WorstCost, d.OnDemandCost)
		if !d.Assured {
			say("The budget would not pay for on-demand throughout. If spot runs short, the job keeps the budget and misses the deadline.")
		}
	}
	if d != nil && !d.CanSave {
		say("The job has no lasting place for checkpoints, so aloft never moves it, and uses spot only if there is time to start over. " +
			"To give it one, mount a bucket or a volume, or name the place under outputs.")
	}
	if t.Budget > 0 {
		lasts := ""
		if len(plan.Options) > 0 && d == nil && plan.Options[0].HourlyCost() > 0 {
			hours := min(t.Budget/plan.Options[0].HourlyCost(), 1e6)
			lasts = ", which pays for about " + ui.Rough(max(0, time.Duration(hours*float64(time.Hour))-api.BudgetReserve))
		}
		say("Budget: $%.2f%s. The job is stopped before it costs more.", t.Budget, lasts)
	}
	return text.String()
}

// progressCell is the share of the work that is done. A ~ marks one that only follows from how long the task has run.
func progressCell(shown bool, t *api.JobTask) ui.Cell {
	d := t.Deadline
	if d == nil {
		return ui.If(shown, "")
	}
	text := fmt.Sprintf("%.0f%%", math.Floor(100*d.Done))
	if !d.Reported && t.Status != api.ManagedSucceeded {
		text = "~" + text
	}
	return ui.Text(text)
}

func deadlineCell(shown bool, t *api.JobTask, now time.Time) ui.Cell {
	switch d := t.Deadline; {
	case d == nil, t.Status.Ended() && t.Status != api.ManagedSucceeded:
		return ui.If(shown, "")
	case t.Status.Ended() && d.Slack >= 0:
		return ui.Cell{Text: "met", Style: ui.Green}
	case t.Status.Ended(), now.After(d.Due):
		return ui.Cell{Text: "missed", Style: ui.Red}
	case d.Danger != "":
		return ui.Cell{Text: "at risk", Style: ui.Red}
	default:
		return ui.Text("in " + ui.Rough(d.Due.Sub(now)))
	}
}

// deadlineRemarks are the lines below the table about a task's deadline and budget.
func deadlineRemarks(t *api.JobTask) (remarks []string) {
	money := fmt.Sprintf("spent $%.2f", t.Cost)
	if t.Rules.Budget > 0 {
		money += fmt.Sprintf(" of $%.2f", t.Rules.Budget)
	}
	d := t.Deadline
	if d == nil && t.Rules.Budget > 0 {
		return []string{money}
	} else if d == nil {
		return nil
	}
	if d.Savings >= 0.005 {
		money += fmt.Sprintf(", saved $%.2f against on-demand", d.Savings)
	}
	timing := ui.Rough(d.Slack) + " to spare"
	if d.Slack < 0 {
		timing = ui.Rough(-d.Slack) + " late"
	}
	remarks = append(remarks, fmt.Sprintf("due %s, %s; %s", d.Due.Local().Format(dueLayout), timing, money))
	if d.Danger != "" {
		remarks = append(remarks, "its deadline is in danger: "+d.Danger)
	}
	if n := len(t.Attempts); n > 0 && t.Attempts[n-1].Ended.IsZero() {
		if p := t.Attempts[n-1].Placement; p != nil && p.Why != "" {
			remarks = append(remarks, fmt.Sprintf("on %s machines of %s, as %s", p.Market, p.Infra, p.Why))
		}
	}
	return remarks
}
