package fleet

import (
	"fmt"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// GPUs lists the named accelerators of each node. Without a Usage, what is free is unknown.
func (f *Fleet) GPUs(used Usage) []provider.NodeGPUs {
	var all []provider.NodeGPUs
	for _, node := range f.Nodes {
		for _, d := range node.Devices {
			if d.Name != "" {
				all = append(all, f.gpusOf(node, d, used))
			}
		}
	}
	return all
}

func (f *Fleet) gpusOf(node *Node, d Devices, used Usage) provider.NodeGPUs {
	gpus := provider.NodeGPUs{
		Node: node.Name, Accelerator: d.Name, Product: d.Product, Total: d.Count, Free: provider.UnknownCount, Shared: d.Shared,
		Requestable: requestable(d), HourlyCost: Size{Accelerator: task.Accelerator{Name: d.Name, Count: 1}}.Price(f.Settings.Pricing),
	}
	var remarks []string
	if obstacle := f.WhyUnusable(node, true); obstacle != "" {
		gpus.Free, remarks = 0, append(remarks, strings.TrimPrefix(obstacle, "is "))
	} else if IsClaimed(d.Resource) && f.allocated != nil {
		gpus.Free = f.unclaimed(node, d)
	} else if !IsClaimed(d.Resource) && used != nil {
		free := used.Free(node, d.Resource)
		gpus.Free = int(free.Value())
	}
	if d.Count == 0 {
		remarks = append(remarks, "advertises no "+string(d.Resource))
	}
	if IsClaimed(d.Resource) {
		remarks = append(remarks, "through DRA")
	}
	if node.spotLabel() != "" {
		remarks = append(remarks, "spot")
	}
	if d.Hosts() > 1 {
		remarks = append(remarks, fmt.Sprintf("one of the %d hosts of a %s slice", d.Hosts(), d.Topology))
	}
	gpus.Remark = strings.Join(remarks, ", ")
	return gpus
}

// requestable is the powers of two that a node has, and all that it has. A TPU slice is taken whole.
func requestable(d Devices) []int {
	var counts []int
	for n := 1; n < d.Count && d.Resource != ResourceTPU; n *= 2 {
		counts = append(counts, n)
	}
	if d.Count > 0 {
		counts = append(counts, d.Count*d.Hosts())
	}
	return counts
}
