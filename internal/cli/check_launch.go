package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/calllog"
	"github.com/aloft-run/aloft/internal/base/outbound"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/trial"
	"github.com/aloft-run/aloft/internal/upload"
)

// trialOptions are those of check --launch.
type trialOptions struct {
	confirmation
	wanted       bool
	gpus, report string
}

func (o *trialOptions) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.wanted, "launch", false, "prove one cloud by launching, testing and removing its cheapest machine")
	cmd.Flags().StringVar(&o.gpus, "gpus", "", "with --launch, the `GPUS` to test, such as L4:1")
	cmd.Flags().StringVar(&o.report, "report", "", "with --launch, the `FILE` for the report (default aloft-check-CLOUD.txt)")
	o.confirmation.register(cmd)
}

func (a *app) checkByLaunch(ctx context.Context, call api.Call, infra string, o *trialOptions) error {
	cloud, _, _ := strings.Cut(infra, "/")
	var report trial.Report
	if a.debug == nil {
		ctx = calllog.With(ctx, calllog.New(report.Log))
	}
	checks, err := a.api.Check(ctx, call, api.CheckRequest{Clouds: []string{cloud}}, nil)
	if err != nil {
		return err
	}
	a.printCheck(checks[0], false)
	if !checks[0].Enabled {
		return exitCode(exitFailure)
	}
	t := &trial.Trial{
		API: a.api, Call: call, Files: upload.LocalFiles{Vars: a.vars}, Options: a.session.TaskOptions(task.Overrides{}),
		HTTP: &http.Client{Transport: &http.Transport{Proxy: outbound.Proxy(a.vars)}}, Infra: infra, GPUs: o.gpus,
		Events: report.Watch(a.progress()),
	}
	defer t.Close()
	planned, err := t.Plan(ctx)
	if err != nil {
		return err
	}
	ceiling := o.ceiling(planned)
	a.printPlan(planned, ceiling, false)
	cost := planned.Options[0].HourlyCost()
	if err := o.ask(ctx, a, "Launching '%s' for a test, and removing it afterwards. Ten minutes cost about $%.2f.", planned.Cluster,
		max(cost/6, min(cost, 0.01))); err != nil {
		return err
	}
	// A path that cannot be written must show before the money is spent.
	path := cmp.Or(a.vars.ExpandHome(o.report), "aloft-check-"+strings.ToLower(cloud)+".txt")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return fmt.Errorf("writing the report: %w; choose another file with --report", err)
	}

	results := t.Run(ctx, ceiling)
	a.printTrial(results)
	if err := os.WriteFile(path, []byte(report.Text(trialHeading(infra, checks[0]), results, a.privateTexts())), 0o600); err != nil {
		return fmt.Errorf("writing the report: %w", err)
	}
	a.out.Printf("The report is in %s. It holds no secrets, and can go into a bug report.\n", path)
	if slices.ContainsFunc(results, func(r trial.Result) bool { return r.Failure != nil }) {
		return exitCode(exitFailure)
	}
	return context.Cause(ctx)
}

func (a *app) printTrial(results []trial.Result) {
	table := ui.NewTable(ui.Texts("CHECK", "RESULT", "TIME", "NOTE")...)
	for _, r := range results {
		verdict, took, note := ui.Cell{Text: r.Verdict(), Style: ui.Green}, r.Took.Round(time.Second).String(), r.Remark()
		if r.Failure != nil {
			verdict.Style, note = ui.Red, "see below"
		} else if r.Skipped != "" {
			verdict.Style, took = ui.Yellow, ""
		}
		table.Add(slices.Concat(ui.Texts(string(r.Check)), []ui.Cell{verdict}, ui.Texts(took, note))...)
	}
	a.out.Printf("\n")
	a.out.Table(table)
	for _, r := range results {
		if r.Failure != nil {
			a.notes().Warnf("%s: %v", r.Check, r.Failure)
		}
	}
}

func trialHeading(infra string, check api.InfraCheck) []string {
	version, commit := buildVersion()
	lines := []string{
		fmt.Sprintf("aloft check --launch %s, at %s", infra, time.Now().UTC().Format(time.DateTime+" MST")),
		fmt.Sprintf("aloft %s, commit %.12s, on %s/%s", version, commit, runtime.GOOS, runtime.GOARCH),
	}
	for _, region := range check.Regions {
		lines = append(lines, region.Notes...)
	}
	return lines
}

// privateTexts are the user's home folder, and the values of their variables that look like credentials.
func (a *app) privateTexts() []string {
	return append(credentialsIn(a.vars), a.vars.Home())
}
