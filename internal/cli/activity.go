package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

// idleFrom is how long GPUs must have done nothing before a table says so. A shorter pause is part of most jobs.
const idleFrom = time.Minute

// gpuUseCell is the use of some GPUs, or for how long they have had none.
func gpuUseCell(shown bool, a *api.Activity) ui.Cell {
	switch {
	case a == nil || !a.GPUUse.Known():
		return ui.If(shown, "")
	case a.GPUsIdleFor >= idleFrom:
		return ui.Cell{Text: "idle " + ui.Rough(a.GPUsIdleFor), Style: ui.Yellow, Hidden: !shown}
	}
	return ui.If(shown, percent(a.GPUUse))
}

func lastOutputCell(shown bool, a *api.Activity) ui.Cell {
	if a == nil || a.SilentFor == nil {
		return ui.If(shown, "")
	}
	return ui.If(shown, ui.Rough(*a.SilentFor)+" ago")
}

func percent(g api.Gauge) string { return formatGauge("%.0f%%", g) }

// formatGauge is empty for a value that was not measured.
func formatGauge(format string, g api.Gauge) string {
	if !g.Known() {
		return ""
	}
	return fmt.Sprintf(format, g)
}

func mebibytes(g api.Gauge) string {
	if !g.Known() {
		return ""
	}
	return ui.Bytes(int64(float64(g) * (1 << 20)))
}

// describeUsage is the line that closes a job. It is empty if nothing is known.
func describeUsage(usage *api.Usage, cost float64) string {
	var parts []string
	if usage != nil && usage.PeakMemoryMiB.Known() {
		parts = append(parts, "peak memory "+mebibytes(usage.PeakMemoryMiB))
	}
	if usage != nil && usage.GPUUse.Value().Known() {
		parts = append(parts, "mean GPU use "+percent(usage.GPUUse.Value()))
	}
	if usage != nil && usage.PeakGPUMemoryMiB.Known() {
		parts = append(parts, "peak GPU memory "+mebibytes(usage.PeakGPUMemoryMiB))
	}
	if cost > 0 {
		parts = append(parts, fmt.Sprintf("cost $%.2f", cost))
	}
	if len(parts) == 0 {
		return ""
	}
	return "Used: " + strings.Join(parts, ", ") + ".\n"
}

// printUsage closes a cluster's job that has ended. Its cost is that of its nodes, or of its share of their GPUs, while it ran.
func (a *app) printUsage(ctx context.Context, call api.Call, cluster string, job api.Job) {
	if job.Usage == nil || !job.Status.Ended() {
		return
	}
	var cost float64
	found, _ := a.api.Status(ctx, call, api.StatusRequest{Patterns: []string{cluster}}, nil) // it may have removed itself
	for _, c := range found {
		cost = c.Offer.HourlyCost * float64(job.NumNodes) * job.Ended.Sub(job.Started).Hours()
		if gpus := c.Offer.Accelerator.Count; gpus > 0 && job.Devices > 0 {
			cost *= min(1, job.Devices/gpus)
		}
	}
	a.console.Err.Printf("%s", describeUsage(job.Usage, cost))
}
