package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

const (
	topEvery = 3 * time.Second
	// chartPoints leaves room for the other columns in a terminal of 80.
	chartPoints = 20
)

func (a *app) topCommand() *cobra.Command {
	var (
		req  api.MetricsRequest
		once bool
	)
	cmd := &cobra.Command{
		Use:   "top [CLUSTER...]",
		Short: "Watch what clusters' GPUs, nodes and jobs are doing",
		Example: fmt.Sprintf(`  %[1]s top
  %[1]s top dev --history 12h`, a.program),
		ValidArgsFunction: a.completeClusters(anyNumber),
	}
	cmd.Flags().DurationVar(&req.History, "history", 5*time.Minute, "the `DURATION` that the charts cover; -o json has no samples without it")
	cmd.Flags().BoolVar(&once, "once", false, "print the view once, as when the output is not a terminal")
	cmd.Flags().BoolVarP(&req.AllUsers, "all-users", "u", false, "include other users' clusters")
	wantsJSON := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if req.History < 0 {
			return usagef("--history takes a duration such as 30m or 12h")
		}
		call, err := a.call()
		if err != nil {
			return err
		}
		req.Patterns, req.Points = args, chartPoints
		if wantsJSON() {
			req.Points = 0
			if !cmd.Flags().Changed("history") {
				req.History = 0
			}
		}
		clusters, err := a.api.Metrics(cmd.Context(), call, req, nil)
		switch {
		case err != nil:
			return err
		case len(clusters) == 0 && len(args) > 0:
			return fmt.Errorf("no running cluster of yours matches %q; `%s status` lists those there are", args[0], a.program)
		case wantsJSON():
			return printJSON(a.out, clusters)
		case once || !a.out.IsTerminal():
			drawTop(a.out, clusters, req)
			return nil
		}
		return a.watchTop(cmd.Context(), call, req, clusters)
	}
	return cmd
}

// watchTop goes on through failures, as a server or a network may come back.
func (a *app) watchTop(ctx context.Context, call api.Call, req api.MetricsRequest, clusters []api.ClusterMetrics) error {
	screen := a.out.OpenScreen()
	defer screen.Close()
	for err := error(nil); ; {
		screen.Draw(func(out *ui.Stream) {
			out.Printf("%s\n\n", out.Styled(ui.Dim, fmt.Sprintf("%s, with charts of the last %s. Ctrl-C quits.",
				time.Now().Format(time.TimeOnly), ui.Rough(req.History))))
			if err != nil {
				out.Printf("%s\n", out.Styled(ui.Red, ui.Printable(err.Error())))
			} else {
				drawTop(out, clusters, req)
			}
		})
		if wake.After(ctx, topEvery) != nil {
			return nil // Ctrl-C is how it ends
		}
		clusters, err = a.api.Metrics(ctx, call, req, nil)
	}
}
