package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/deadline"
	"github.com/aloft-run/aloft/internal/deadline/replay"
)

type jobsSimulateOptions struct {
	trace                              string
	zones                              []string
	start, duration, deadline, restart string
	job                                replay.Job
	wantsJSON                          func() bool
}

func (a *app) jobsSimulateCommand() *cobra.Command {
	var o jobsSimulateOptions
	cmd := &cobra.Command{
		Use:     "simulate",
		Short:   "Replay a job with a deadline on a trace of spot availability, to see what it would have cost",
		Example: fmt.Sprintf("  %s jobs simulate --trace examples/managed/trace.csv --duration 36h --deadline 48h", a.program),
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.jobsSimulate(cmd.Context(), &o) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.trace, "trace", "", "the CSV `FILE`, with the columns seconds, zone, region, available, spot_price and price")
	flags.StringSliceVar(&o.zones, "zones", nil, "use only these `ZONES` of the trace")
	flags.StringVar(&o.start, "start", "0s", "the `TIME` in the trace at which the job is launched")
	flags.StringVar(&o.duration, "duration", "", "the `TIME` that the job's work takes, such as 36h")
	flags.StringVar(&o.deadline, "deadline", "", "the `TIME` from the start by which it must be done")
	flags.StringVar(&o.restart, "restart", "12m", "the `TIME` that each start is billed for before it does any work")
	flags.Float64Var(&o.job.MoveCost, "move-cost", 1, "the `USD` that a start in another region costs")
	flags.Float64Var(&o.job.Budget, "budget", 0, "stop the job once it has cost this many `USD`")
	o.wantsJSON = outputFlag(cmd)
	return cmd
}

// load completes the job, and reads the trace.
func (o *jobsSimulateOptions) load() (replay.Trace, error) {
	if o.trace == "" || o.duration == "" || o.deadline == "" {
		return nil, usagef("--trace, --duration and --deadline are all needed")
	}
	var report yamlfile.Report
	length := func(flag, text string) time.Duration {
		return report.NewScalar(yamlfile.Pos{Source: flag}, text).Duration(time.Minute)
	}
	o.job.Start, o.job.Duration = length("--start", o.start), length("--duration", o.duration)
	o.job.Deadline, o.job.Restart = length("--deadline", o.deadline), length("--restart", o.restart)
	if err := report.Err(); err != nil {
		return nil, usageError{err}
	}
	file, err := os.Open(o.trace)
	if err != nil {
		return nil, fmt.Errorf("reading the trace: %w", err)
	}
	defer file.Close()
	trace, err := replay.Read(file)
	if err != nil {
		return nil, fmt.Errorf("reading the trace %s: %w", o.trace, err)
	}
	if trace, err = trace.Only(o.zones); err == nil {
		err = o.job.Check(trace)
	}
	if err != nil {
		return nil, usageError{err}
	}
	return trace, nil
}

func (a *app) jobsSimulate(ctx context.Context, o *jobsSimulateOptions) error {
	trace, err := o.load()
	if err != nil {
		return err
	}
	result, err := replay.Run(ctx, trace, o.job, deadline.Decide)
	if err != nil {
		return err
	} else if o.wantsJSON() {
		return printJSON(a.out, describeReplay(result))
	}
	a.drawReplay(o.job, result)
	a.listSteps(result)
	unlimited := o.job
	unlimited.Budget = 0
	failover, err := replay.Run(ctx, trace, unlimited, replay.Failover)
	if err != nil {
		return err
	}
	onDemand, err := replay.Run(ctx, trace, unlimited, replay.OnDemand)
	if err != nil {
		return err
	}
	table := ui.NewTable(ui.Texts("POLICY", "COST", "FINISHED AFTER")...)
	add := func(name string, r replay.Result) {
		finished := ui.Rough(r.Ended)
		if r.Left > 0 {
			finished = "never: the budget left " + ui.Rough(r.Left) + " of work undone"
		} else if r.Ended > o.job.Deadline {
			finished += ", which is late"
		}
		table.Add(ui.Texts(name, fmt.Sprintf("$%.2f", r.Cost), finished)...)
	}
	add("aloft", result)
	add("Failover to the cheapest spot", failover)
	add("On-demand", onDemand)
	a.out.Table(table)
	if end := trace.End(); end > 0 && o.job.Start+result.Ended > end {
		a.notes().Notef("The trace's last row is at %s. Each zone was taken to stay as it then was.", ui.Rough(end))
	}
	return nil
}

type replayJSON struct {
	Cost float64 `json:"cost"`
	// FinishedSeconds is null if the job stopped for its budget.
	FinishedSeconds *float64         `json:"finished_seconds"`
	Steps           []replayStepJSON `json:"steps"`
}

type replayStepJSON struct {
	StartSeconds float64 `json:"start_seconds"`
	EndSeconds   float64 `json:"end_seconds"`
	Zone         string  `json:"zone"`
	Spot         bool    `json:"spot"`
	Probe        bool    `json:"probe"`
}

func describeReplay(result replay.Result) replayJSON {
	described := replayJSON{Cost: result.Cost, Steps: []replayStepJSON{}}
	if result.Left == 0 {
		described.FinishedSeconds = new(result.Ended.Seconds())
	}
	for _, s := range result.Steps {
		described.Steps = append(described.Steps, replayStepJSON{s.Start.Seconds(), s.End.Seconds(), s.Zone, s.Spot, s.Probe})
	}
	return described
}

// drawReplay has a line for each zone that was used, from the start to the deadline.
func (a *app) drawReplay(job replay.Job, result replay.Result) {
	const columns = 52
	span := max(job.Deadline, result.Ended)
	column := func(at time.Duration) int { return min(columns-1, int(float64(at)/float64(span)*columns)) }
	var zones []string
	lines, width := map[string][]rune{}, 0
	for _, step := range result.Steps {
		zone := ui.Shorten(ui.Printable(step.Zone), 24)
		if !slices.Contains(zones, zone) {
			zones, lines[zone], width = append(zones, zone), []rune(strings.Repeat(" ", columns)), max(width, len([]rune(zone)))
		}
		for i := column(step.Start); i <= column(step.End); i++ {
			switch line := lines[zone]; {
			case !step.Spot:
				line[i] = '$'
			case !step.Probe:
				line[i] = '█'
			case line[i] == ' ':
				line[i] = '·'
			}
		}
	}
	for _, zone := range zones {
		a.out.Printf("%-*s │%s│\n", width, zone, string(lines[zone]))
	}
	a.out.Printf("%*s 0   %-*s%*s\n\n", width, "", columns-14, "█ spot   $ on-demand   · probe", 12, ui.Rough(span))
}

func (a *app) listSteps(result replay.Result) {
	table := ui.NewTable(ui.Texts("FROM", "FOR", "ZONE", "MARKET", "COST", "ENDED BY", "WHY THERE")...)
	table.Spare("WHY THERE")
	steps := slices.DeleteFunc(slices.Clone(result.Steps), func(s replay.Step) bool { return s.Probe })
	for i, step := range steps {
		from, market, end := ui.Rough(step.Start), deadline.OnDemand, "aloft"
		if step.Start == 0 {
			from = "0"
		}
		if step.Spot {
			market = deadline.Spot
		}
		if step.Lost {
			end = "preemption"
		} else if i == len(steps)-1 && result.Left == 0 {
			end = "the job"
		}
		table.Add(ui.Texts(from, ui.Rough(step.End-step.Start), step.Zone, string(market), fmt.Sprintf("$%.2f", step.Cost), end, step.Why)...)
	}
	a.out.Table(table)
	a.out.Printf("\n")
}
