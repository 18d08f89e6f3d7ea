package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/slurm/commands"
	"github.com/aloft-run/aloft/internal/task"
)

// fit is what each node of a request asks of a partition.
type fit struct {
	provider.Shape
	// gresType is empty for GPUs of no or any type.
	gresType string
	// asksForMemory is false where Slurm would refuse the request, or the task wants none.
	asksForMemory bool
	// arches are those of the nodes that are large enough.
	arches []string
	notes  []string
}

// fitIn sizes a request. Its defaults shrink to what the nodes have, and what the task asks for does not.
func fitIn(partition commands.Partition, nodes []commands.Node, req provider.Request, settings ClusterSettings) (f fit, err error) {
	want := req.Resources
	if len(nodes) < req.NumNodes {
		return f, fmt.Errorf("num_nodes is %d, and the partition has %d", req.NumNodes, len(nodes))
	}
	var devices task.Accelerator
	if want.Accelerator.Count+want.AcceleratorByMemory.Count > 0 {
		if devices, f.gresType, err = pickGPUs(nodes, req, settings.modelIn(partition.Name, want.Accelerator.Name)); err != nil {
			return f, err
		}
		nodes = withGPUs(nodes, f.gresType, devices.Count)
	}
	// most is how much of something enough of the nodes have.
	most := func(limit int, of func(commands.Node) int) float64 {
		slices.SortStableFunc(nodes, func(a, b commands.Node) int { return of(b) - of(a) })
		return float64(min(of(nodes[req.NumNodes-1]), cmp.Or(limit, math.MaxInt)))
	}

	cpus := most(partition.MaxCPUs, func(n commands.Node) int { return n.CPUs })
	if want.CPUs.Value > cpus {
		return f, fmt.Errorf("cpus is %s, and a job can have %.0f on each node", want.CPUs, cpus)
	}
	want.CPUs.Value = math.Ceil(min(provider.ShapeOf(want, devices).CPUs, cpus))
	f.Shape = provider.ShapeOf(want, devices)
	nodes = slices.DeleteFunc(nodes, func(n commands.Node) bool { return float64(n.CPUs) < f.CPUs })

	memoryGB := most(partition.MaxMemoryMB, func(n commands.Node) int { return n.MemoryMB }) / 1024
	switch isAsked := want.MemoryGB.Value > 0; {
	case memoryGB <= 1.0/1024: // Slurm's default, where the site has not said
		if isAsked {
			f.notes = append(f.notes, "Slurm does not know how much memory these nodes have, so it sets none aside.")
		}
	case isAsked && f.MemoryGB > memoryGB:
		return f, fmt.Errorf("memory is %s, and a job can have %.0f GB on each node", want.MemoryGB, math.Floor(memoryGB))
	case isAsked:
		f.asksForMemory = true
	default:
		if perCPU := partition.MaxMemoryPerCPU; perCPU > 0 { // for more, Slurm would add CPUs
			memoryGB = min(memoryGB, f.CPUs*float64(perCPU)/1024)
		}
		f.MemoryGB, f.asksForMemory = min(f.MemoryGB, math.Floor(memoryGB*8)/8), partition.CountsMemory && want.MemoryGB != task.NoMemory()
	}
	for _, n := range nodes {
		if n.Arch != "" && !slices.Contains(f.arches, n.Arch) {
			f.arches = append(f.arches, n.Arch)
		}
	}
	slices.Sort(f.arches)
	return f, nil
}

// withGPUs keeps the nodes that have that many GPUs of a type or, for "", of any.
func withGPUs(nodes []commands.Node, gresType string, count float64) []commands.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n commands.Node) bool {
		total := 0
		for _, gpus := range n.GPUs {
			if gresType == "" || gpus.Type == gresType {
				total += gpus.Total
			}
		}
		return float64(total) < count
	})
}

// pickGPUs prefers the type that has the task's very name, and then the type on most nodes. A model, if given, is that of all the GPUs.
func pickGPUs(nodes []commands.Node, req provider.Request, model string) (_ task.Accelerator, gresType string, _ error) {
	asked, query := req.Resources.Accelerator, req.Resources.AcceleratorByMemory
	count, wanted := math.Ceil(cmp.Or(asked.Count, query.Count)), asked.String()
	suits := func(gresType string) bool { return commands.Matches(asked.Name, gresType) }
	if asked.Count == 0 {
		wanted = "GPUs of " + query.String()
		suits = func(gresType string) bool { return provider.Satisfies(query, commands.NameOf(gresType)) }
	}
	holders := func(gresType string) int { return len(withGPUs(nodes, gresType, count)) }
	if strings.EqualFold(asked.Name, commands.AnyGPU) {
		model = commands.AnyGPU
	}
	if model != "" && suits(model) && holders("") >= req.NumNodes {
		return task.Accelerator{Name: accelerator.Name(model), Count: count}, "", nil
	}

	largest := map[string]int{}
	for _, n := range nodes {
		for _, gpus := range n.GPUs {
			largest[gpus.Type] = max(largest[gpus.Type], gpus.Total)
		}
	}
	types := slices.DeleteFunc(slices.Sorted(maps.Keys(largest)), func(t string) bool { return !suits(t) || holders(t) < req.NumNodes })
	if len(types) == 0 {
		most, enough := 0, 0
		for gresType, size := range largest {
			if model != "" && suits(model) {
				most, enough = max(most, size), holders("")
			} else if suits(gresType) {
				most, enough = max(most, size), max(enough, holders(gresType))
			}
		}
		return task.Accelerator{}, "", lackOfGPUs(wanted, req.NumNodes, enough, most, largest)
	}
	slices.SortStableFunc(types, func(a, b string) int { return holders(b) - holders(a) })
	gresType = types[max(0, slices.IndexFunc(types, func(t string) bool { return commands.IsExact(asked.Name, t) }))]
	known := commands.NameOf(gresType)
	if asked.Count > 0 && !accelerator.Matches(asked.Name, known) { // the task must fit its own cluster again
		known = asked.Name
	}
	return task.Accelerator{Name: known, Count: count}, gresType, nil
}

// lackOfGPUs says what falls short: the number of nodes that have enough of the wanted GPUs, the most that one node has, or their type.
func lackOfGPUs(wanted string, numNodes, enough, most int, largest map[string]int) error {
	switch {
	case enough > 0:
		return fmt.Errorf("num_nodes is %d, and the partition has %d with %s", numNodes, enough, wanted)
	case most > 0:
		return fmt.Errorf("no node has %s; the largest has %d of them", wanted, most)
	case len(largest) == 0:
		return errors.New("the partition has no GPUs")
	}
	types := slices.Sorted(maps.Keys(largest))
	if types[0] == "" {
		types = append(types[1:], "GPUs of no type, whose model slurm.gpu_partition_map can name")
	}
	return fmt.Errorf("no node has %s; the partition has %s", wanted, strings.Join(types, " and "))
}

// partitionsWith returns those that gpu_partition_map gives for a GPU.
func (s ClusterSettings) partitionsWith(gpu string) (partitions []string) {
	for _, model := range slices.Sorted(maps.Keys(s.GPUPartitions)) {
		if strings.EqualFold(model, gpu) {
			partitions = append(partitions, s.GPUPartitions[model]...)
		}
	}
	return partitions
}

// modelIn returns the GPU that gpu_partition_map puts in a partition, or "". If there are several, the preferred one wins.
func (s ClusterSettings) modelIn(partition, preferred string) (found string) {
	for _, model := range slices.Sorted(maps.Keys(s.GPUPartitions)) {
		if slices.Contains(s.GPUPartitions[model], partition) && (found == "" || strings.EqualFold(model, preferred)) {
			found = model
		}
	}
	return found
}
