package cli

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

// gpusListed is the most GPUs that get a row each. A larger cluster's are shown by node.
const gpusListed = 32

// drawTop shows one cluster in full, and several in a row each.
func drawTop(out *ui.Stream, clusters []api.ClusterMetrics, req api.MetricsRequest) {
	switch len(clusters) {
	case 0:
		out.Printf("No running clusters.\n")
	case 1:
		drawCluster(out, &clusters[0])
	default:
		drawClusters(out, clusters, req.AllUsers)
	}
	for _, c := range clusters {
		if c.Problem != "" {
			out.Printf("%s: %s\n", out.Styled(ui.Yellow, c.Name), ui.Printable(c.Problem))
		}
		flagged := map[int]bool{}
		for _, n := range c.Nodes {
			for _, step := range n.Steps {
				if step.StalledFor > 0 && !flagged[step.ID.Job] {
					out.Printf("%s: job %d: %s\n", out.Styled(ui.Yellow, c.Name), step.ID.Job, possiblyHung(step.StalledFor))
					flagged[step.ID.Job] = true
				}
			}
			for _, gpu := range n.GPUs {
				if gpu.Fault != "" {
					out.Printf("%s: GPU %d of %s: %s\n", out.Styled(ui.Red, c.Name), gpu.Index, api.NodeName(n.Node), ui.Printable(gpu.Fault))
				}
			}
		}
	}
}

// chart draws the mean over some nodes of a share, with the latest samples of all at its right end.
func chart(nodes []api.NodeMetrics, share func(api.NodeMetrics, api.Sample) api.Gauge) ui.Cell {
	var means []api.Mean
	for _, n := range nodes {
		means = append(means, make([]api.Mean, max(0, len(n.History)-len(means)))...)
		for i, s := range n.History {
			means[len(n.History)-1-i].Add(share(n, s), 1)
		}
	}
	var shares []float64
	for _, mean := range slices.Backward(means) {
		shares = append(shares, float64(mean.Value()))
	}
	if !slices.ContainsFunc(shares, func(share float64) bool { return !math.IsNaN(share) }) {
		return ui.Text("")
	}
	return ui.Cell{Text: fmt.Sprintf("%*s", chartPoints, ui.Sparkline(shares)), Style: ui.Cyan}
}

func meanGPUUse(s *api.Sample) api.Gauge {
	var use api.Mean
	for _, gpu := range cmp.Or(s, &api.Sample{}).GPUs {
		use.Add(gpu.Use, 1)
	}
	return use.Value()
}

// busyShare is that of a node's GPUs, or of its CPUs if it has none.
func busyShare(n api.NodeMetrics, s api.Sample) api.Gauge {
	if len(n.GPUs) == 0 && n.GPUProblem == "" {
		return s.CPUs / n.Capacity.CPUs
	}
	return meanGPUUse(&s) / 100
}

// outOf writes an amount of MiB with its limit, in GiB.
func outOf(used, capacity api.Gauge) string {
	if !used.Known() || !capacity.Known() {
		return ""
	}
	return fmt.Sprintf("%.1f/%.0fG", used/1024, capacity/1024)
}

// loadCells are the CPUs and the memory of some nodes together.
func loadCells(nodes []api.NodeMetrics) []ui.Cell {
	var cpus, allCPUs, memory, allMemory api.Gauge
	for _, n := range nodes {
		if n.Now != nil {
			cpus, allCPUs, memory, allMemory = cpus+n.Now.CPUs, allCPUs+n.Capacity.CPUs, memory+n.Now.MemoryMiB, allMemory+n.Capacity.MemoryMiB
		}
	}
	if allCPUs == 0 {
		return ui.Texts("", "")
	}
	return ui.Texts(percent(100*cpus/allCPUs), outOf(memory, allMemory))
}

func drawClusters(out *ui.Stream, clusters []api.ClusterMetrics, users bool) {
	table := ui.NewTable(append([]ui.Cell{ui.Text("CLUSTER"), ui.If(users, "USER")},
		ui.Texts("FOR", "GPUS", "GPU USE", "CHART", "CPU", "MEMORY", "LAST OUTPUT", "COST/hr")...)...)
	table.Spare("FOR", "COST/hr", "MEMORY", "CPU")
	for i := range clusters {
		c, gpus := &clusters[i], 0
		for _, n := range c.Nodes {
			gpus += len(n.GPUs)
		}
		table.Add(slices.Concat([]ui.Cell{
			ui.Text(c.Name), ui.If(users, c.Owner.Name), ui.Text(c.ManagedBy), ui.Text(strings.TrimPrefix(strconv.Itoa(gpus), "0")),
			gpuUseCell(true, &c.Activity), chart(c.Nodes, busyShare),
		}, loadCells(c.Nodes), []ui.Cell{lastOutputCell(true, &c.Activity), ui.Text(fmt.Sprintf("$%.2f", c.HourlyCost))})...)
	}
	out.Table(table)
}

func drawCluster(out *ui.Stream, c *api.ClusterMetrics) {
	out.Heading(fmt.Sprintf("%s on %s, $%.2f an hour", c.Name, c.Infra, c.HourlyCost))
	if len(c.Nodes) == 0 {
		return
	}
	drawJobs(out, c.Nodes)
	gpus := 0
	for _, n := range c.Nodes {
		gpus += len(n.GPUs)
	}
	table := ui.NewTable(ui.Text("NODE"), ui.If(gpus > 0, "GPU USE"), ui.Text("CHART"), ui.Text("CPU"), ui.Text("MEMORY"), ui.Text("DISK"))
	for i, n := range c.Nodes {
		disk := ""
		if n.Now != nil {
			disk = outOf(n.Now.DiskMiB, n.Capacity.DiskMiB)
		}
		use := gpuUseCell(gpus > 0, &api.Activity{GPUUse: meanGPUUse(n.Now), GPUsIdleFor: n.GPUsIdleFor})
		table.Add(slices.Concat([]ui.Cell{ui.Text(api.NodeName(n.Node)), use, chart(c.Nodes[i:i+1], busyShare)},
			loadCells(c.Nodes[i:i+1]), ui.Texts(disk))...)
	}
	out.Table(table)
	if gpus > 0 && gpus <= gpusListed {
		out.Printf("\n")
		drawGPUs(out, c.Nodes)
	}
}

func drawGPUs(out *ui.Stream, nodes []api.NodeMetrics) {
	table := ui.NewTable(ui.Texts("GPU", "MODEL", "USE", "CHART", "MEMORY", "POWER", "TEMP", "JOB")...)
	table.Spare("MODEL", "TEMP")
	for i, n := range nodes {
		for at, gpu := range n.GPUs {
			if n.Now == nil || at >= len(n.Now.GPUs) {
				continue
			}
			var jobs []string
			for _, step := range n.Steps {
				if slices.Contains(step.GPUs, at) {
					jobs = append(jobs, strconv.Itoa(step.ID.Job))
				}
			}
			now, history := n.Now.GPUs[at], chart(nodes[i:i+1], func(_ api.NodeMetrics, s api.Sample) api.Gauge {
				if at >= len(s.GPUs) {
					return api.Gauge(math.NaN())
				}
				return s.GPUs[at].Use / 100
			})
			table.Add(ui.Text(fmt.Sprintf("%s/%d", api.NodeName(n.Node), gpu.Index)), ui.Text(strings.TrimPrefix(gpu.Name, "NVIDIA ")),
				ui.Text(percent(now.Use)), history, ui.Text(outOf(now.MemoryMiB, gpu.MemoryTotalMiB)), ui.Text(formatGauge("%.0fW", now.Watts)),
				ui.Text(formatGauge("%.0f°C", now.Celsius)), ui.Text(strings.Join(jobs, ",")))
		}
	}
	out.Table(table)
}

func drawJobs(out *ui.Stream, nodes []api.NodeMetrics) {
	type row struct {
		id                int
		name              string
		cpus, memory, use api.Mean
		idle, silent      []time.Duration
	}
	var rows []*row
	for _, n := range nodes {
		for _, step := range n.Steps {
			if !slices.ContainsFunc(rows, func(r *row) bool { return r.id == step.ID.Job }) {
				rows = append(rows, &row{id: step.ID.Job, name: step.Name})
			}
			r := rows[slices.IndexFunc(rows, func(r *row) bool { return r.id == step.ID.Job })]
			r.idle, r.silent = append(r.idle, step.GPUsIdleFor), append(r.silent, step.SilentFor)
			for _, now := range cmp.Or(n.Now, &api.Sample{}).Jobs {
				if now.Job == r.id {
					r.cpus.Add(now.CPUs, 1)
					r.memory.Add(now.MemoryMiB, 1)
					r.use.Add(now.GPUUse, 1)
				}
			}
		}
	}
	if len(rows) == 0 {
		out.Printf("No job is running.\n\n")
		return
	}
	table := ui.NewTable(ui.Texts("JOB", "NAME", "GPU USE", "CHART", "CPUS", "MEMORY", "LAST OUTPUT")...)
	table.Spare("NAME")
	for _, r := range rows {
		activity := &api.Activity{GPUUse: r.use.Value(), GPUsIdleFor: slices.Min(r.idle), SilentFor: new(slices.Min(r.silent))}
		history := chart(nodes, func(n api.NodeMetrics, s api.Sample) api.Gauge {
			for _, job := range s.Jobs {
				if job.Job == r.id && activity.GPUUse.Known() {
					return job.GPUUse / 100
				} else if job.Job == r.id {
					return job.CPUs / n.Capacity.CPUs
				}
			}
			return api.Gauge(math.NaN())
		})
		total := func(m api.Mean) api.Gauge { return m.Value() * api.Gauge(m.Weight) }
		table.Add(ui.Text(strconv.Itoa(r.id)), ui.Text(r.name), gpuUseCell(true, activity), history, ui.Text(formatGauge("%.1f", total(r.cpus))),
			ui.Text(mebibytes(total(r.memory))), lastOutputCell(true, activity))
	}
	out.Table(table)
	out.Printf("\n")
}
