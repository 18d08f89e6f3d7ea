package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/cron"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/task"
)

// jobPrice is what one job costs an hour, in USD: in the places that are chosen for it, and in the dearest that it may fail over to.
type jobPrice struct{ chosen, dearest float64 }

// add counts one more task of the job. Those of a group run at once, and those of a pipeline in turn.
func (p *jobPrice) add(plan api.Plan, group bool) {
	if len(plan.Options) == 0 {
		return
	}
	chosen := plan.Options[0].HourlyCost()
	dearest := slices.MaxFunc(plan.Options, func(x, y api.Option) int { return x.CompareCost(y.Choice) }).HourlyCost()
	if group {
		p.chosen, p.dearest = p.chosen+chosen, p.dearest+dearest
	} else {
		p.chosen, p.dearest = max(p.chosen, chosen), max(p.dearest, dearest)
	}
}

// describeSubmission says how many jobs a request makes, what they can cost, and when they repeat. It is empty for one plain job.
func describeSubmission(req api.LaunchJobRequest, price jobPrice, now time.Time) string {
	var text strings.Builder
	if size := req.Size(); size > 1 {
		text.WriteString(ui.Count(size, "managed job"))
		if len(req.Sweep) > 0 {
			axes := describeEach(req.Sweep, func(axis task.Axis) string { return fmt.Sprint(len(axis.Values), " ", axis.Name) })
			fmt.Fprintf(&text, " (%s)", strings.Join(axes, " × "))
		}
		atOnce := float64(size)
		if req.MaxParallel > 0 && req.MaxParallel < size {
			atOnce = float64(req.MaxParallel)
			fmt.Fprintf(&text, ", at most %d at a time", req.MaxParallel)
		}
		switch {
		case req.Pool != "":
			text.WriteString(". They cost only what the pool's workers do")
		case price.dearest > price.chosen:
			fmt.Fprintf(&text, ". Together they can cost $%.2f an hour, or up to $%.2f if the chosen place is sold out",
				atOnce*price.chosen, atOnce*price.dearest)
		default:
			fmt.Fprintf(&text, ". Together they can cost $%.2f an hour", atOnce*price.chosen)
		}
		if t := req.Tasks[0].Task; t.Deadline != nil || t.Budget > 0 {
			text.WriteString(". A deadline or a budget is for each job by itself")
		}
		text.WriteString(".\n")
	}
	if schedule := req.Tasks[0].Task.Schedule; schedule != nil {
		text.WriteString("It repeats until it is cancelled: " + describeSchedule(schedule, now) + ".\n")
	}
	return text.String()
}

// describeSchedule gives the next few times too, which show a mistake in the expression.
func describeSchedule(schedule *task.Schedule, now time.Time) string {
	if schedule == nil {
		return ""
	}
	times, err := cron.Parse(schedule.Cron, schedule.TimeZone)
	if err != nil {
		return err.Error()
	}
	next := make([]string, 3)
	for i := range next {
		now = times.Next(now)
		next[i] = now.Format("Mon 2 Jan 15:04")
	}
	return fmt.Sprintf("%s in %s, next on %s", schedule.Cron, schedule.TimeZone, strings.Join(next, ", "))
}

// printJobHints says what to do next with the jobs that a command has made.
func (a *app) printJobHints(ids string) {
	a.printHints(hint{"List the jobs", "jobs queue " + ids}, hint{"Wait for them", "jobs wait " + ids},
		hint{"Cancel them", "jobs cancel " + ids})
}
