package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/api/listing"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/task"
)

// costRows is how many clusters the report shows without --all.
const costRows = 5

func (a *app) costReportCommand() *cobra.Command {
	var (
		req api.CostRequest
		all bool
	)
	cmd := &cobra.Command{Use: "cost-report", Short: "Estimate what clusters have cost", Args: cobra.NoArgs}
	cmd.Flags().IntVar(&req.Days, "days", 30, "include clusters that ran in this many `DAYS`; 0 for all")
	cmd.Flags().BoolVarP(&all, "all", "a", false, "show every cluster, not only the latest five")
	cmd.Flags().BoolVarP(&req.AllUsers, "all-users", "u", false, "include other users' clusters")
	wantsJSON := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if req.Days < 0 {
			return usagef("--days cannot be negative; 0 includes all clusters")
		}
		call, err := a.call()
		if err != nil {
			return err
		}
		costs, err := a.api.CostReport(cmd.Context(), call, req, a.notes())
		if err != nil {
			return err
		}
		if wantsJSON() {
			return printJSON(a.out, costsJSON(costs))
		}
		a.printCosts(costs, all, req.AllUsers)
		return nil
	}
	return cmd
}

func (a *app) printCosts(costs []api.ClusterCost, all, users bool) {
	if len(costs) == 0 {
		a.out.Printf("No cluster has run in that time.\n")
		return
	}
	table := ui.NewTable(append([]ui.Cell{ui.Text("NAME"), ui.If(users, "USER")},
		ui.Texts("LAUNCHED", "DURATION", "RESOURCES", "STATUS", "COST/hr", "COST (est.)")...)...)
	table.Spare("LAUNCHED")
	total, now := 0.0, time.Now()
	for i, c := range costs {
		total += c.Cost
		if all || i < costRows {
			table.Add(append([]ui.Cell{ui.Text(c.Name), ui.If(users, c.Owner.Name)},
				ui.Texts(ui.Ago(c.Spans[0].Started, now), ui.Duration(c.Duration),
					listing.DescribeResources(&api.Cluster{NumNodes: c.NumNodes, Offer: c.Offer}, false), c.Status,
					fmt.Sprintf("$ %.2f", c.HourlyCost), fmt.Sprintf("$ %.2f", c.Cost))...)...)
		}
	}
	a.out.Table(table)
	if !all && len(costs) > costRows {
		a.out.Printf("and %d more, which --all shows.\n", len(costs)-costRows)
	}
	a.printCostTotals(costs)
	a.out.Printf("\nTotal Cost: $%.2f\n", total)
	a.out.Printf("Estimated from listed prices, without disks or traffic. "+
		"A cluster that ended by itself may count until aloft noticed, which `%s status -r` makes it do.\n", a.program)
}

// costJSON is one element of `cost-report -o json`. The keys are SkyPilot's, but for those on GPUs.
type costJSON struct {
	Name        string `json:"name"`
	ClusterHash string `json:"cluster_hash"`
	UserHash    string `json:"user_hash"`
	UserName    string `json:"user_name"`
	Status      string `json:"status"`
	LaunchedAt  int64  `json:"launched_at"`
	Duration    int64  `json:"duration"`
	NumNodes    int    `json:"num_nodes"`
	Resources   struct {
		Infra        string             `json:"infra"`
		InstanceType string             `json:"instance_type,omitempty"`
		CPUs         string             `json:"cpus"`
		Memory       string             `json:"memory"`
		Accelerators map[string]float64 `json:"accelerators,omitempty"`
		UseSpot      bool               `json:"use_spot"`
	} `json:"resources"`
	UsageIntervals   [][2]*int64 `json:"usage_intervals"`
	TotalCost        float64     `json:"total_cost"`
	Workspace        *string     `json:"workspace"`
	GPUHours         float64     `json:"gpu_hours"`
	MeasuredGPUHours float64     `json:"measured_gpu_hours"`
	IdleGPUHours     float64     `json:"idle_gpu_hours"`
	IdleCost         float64     `json:"idle_cost"`
}

func costsJSON(costs []api.ClusterCost) []costJSON {
	all := make([]costJSON, len(costs))
	for i, c := range costs {
		all[i] = costJSON{
			Name: c.Name, ClusterHash: c.ID, UserHash: c.Owner.ID, UserName: c.Owner.Name, Status: c.Status,
			LaunchedAt: c.Spans[0].Started.Unix(), Duration: int64(c.Duration.Seconds()), NumNodes: c.NumNodes, TotalCost: c.Cost,
			Workspace: orNull(c.Workspace), GPUHours: c.GPUHours,
			MeasuredGPUHours: c.MeasuredGPUHours, IdleGPUHours: c.IdleGPUHours, IdleCost: c.IdleCost,
		}
		r, offer := &all[i].Resources, c.Offer
		r.Infra, r.InstanceType, r.UseSpot = offer.Provider, offer.InstanceType, offer.Spot
		r.CPUs, r.Memory = task.FormatNumber(offer.CPUs), task.FormatNumber(offer.MemoryGB)
		for _, part := range []string{offer.Region, offer.Zone} {
			if part != "" {
				r.Infra += "/" + part
			}
		}
		if gpus := offer.Accelerator; gpus.Count > 0 {
			r.Accelerators = map[string]float64{gpus.Name: gpus.Count}
		}
		for _, span := range c.Spans {
			interval := [2]*int64{new(span.Started.Unix())}
			if !span.Ended.IsZero() {
				interval[1] = new(span.Ended.Unix())
			}
			all[i].UsageIntervals = append(all[i].UsageIntervals, interval)
		}
	}
	return all
}
