package slurm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/slurm/commands"
	"github.com/aloft-run/aloft/internal/task"
)

// ListGPUs implements provider.GPULister.
func (p *Provider) ListGPUs(ctx context.Context, region string) ([]provider.RegionGPUs, error) {
	const freshFor = 5 * time.Second // a dashboard may ask for many users at once
	clusters, err := p.chosen(region)
	return parallel.Map(clusters, func(cluster string) provider.RegionGPUs {
		listed := provider.RegionGPUs{Place: provider.Place{Provider: name, Region: cluster}}
		if s, err := p.survey(ctx, cluster, ago(freshFor)); err != nil {
			listed.Problem = err.Error()
		} else {
			listed.Nodes = s.gpus(p.settings().For(cluster))
		}
		return listed
	}), err
}

func (s survey) gpus(settings ClusterSettings) (rows []provider.NodeGPUs) {
	for _, node := range s.Nodes {
		var partitions []string
		var model string
		for _, partition := range s.Partitions {
			mapped := settings.modelIn(partition.Name, "")
			if slices.Contains(node.Partitions, partition.Name) && !partition.Closed && (!partition.Hidden || mapped != "") {
				partitions, model = append(partitions, partition.Name), cmp.Or(model, mapped)
			}
		}
		if len(partitions) == 0 {
			continue
		}
		for _, gpus := range node.GPUs {
			row := describeNodeGPUs(node, gpus)
			if gpus.Type == "" && model != "" {
				row.Accelerator = accelerator.Name(model)
			}
			one := provider.Shape{Accelerator: task.Accelerator{Name: row.Accelerator, Count: 1}}
			row.HourlyCost = one.Price(settings.For(partitions[0]).Pricing)
			row.Remark = "in " + strings.Join(partitions, ", ") + row.Remark
			rows = append(rows, row)
		}
	}
	return rows
}

func describeNodeGPUs(node commands.Node, gpus commands.GPUs) provider.NodeGPUs {
	row := provider.NodeGPUs{Node: node.Name, Accelerator: commands.NameOf(gpus.Type), Product: gpus.Type, Total: gpus.Total}
	for count := 1; count < gpus.Total; count *= 2 {
		row.Requestable = append(row.Requestable, count)
	}
	row.Requestable = append(row.Requestable, gpus.Total)
	switch {
	case node.IsUnavailable():
		row.Remark = "; " + strings.ToLower(node.State)
	case node.IsPoweredDown():
		row.Total, row.Remark = 0, fmt.Sprintf("; powered down, with %d for a job that asks", gpus.Total)
	default:
		row.Free = gpus.Total - gpus.Used
	}
	return row
}
