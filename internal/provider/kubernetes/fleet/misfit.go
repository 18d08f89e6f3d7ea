package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/task"
)

// Names lists the accelerators that the nodes have, and counts the nodes whose GPUs no label names.
func (f *Fleet) Names() (names []string, unlabelled int) {
	for _, node := range f.Nodes {
		for _, d := range node.Devices {
			if d.Name == "" {
				unlabelled++
			} else {
				names = append(names, d.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), unlabelled
}

func (f *Fleet) lacking(name string) error {
	names, unlabelled := f.Names()
	text := "no node has " + name + "; the cluster has " + cmp.Or(strings.Join(names, ", "), "no labelled accelerator")
	if unlabelled > 0 {
		return fmt.Errorf("%s. The GPUs of %d node(s) have no label; `aloft gpus label` adds one", text, unlabelled)
	}
	return fmt.Errorf("%s. `aloft gpus list` shows what is free; if nodes are added on demand, set kubernetes.autoscaler", text)
}

func (f *Fleet) unusable(kind string, candidates []candidate, spot bool) error {
	const most = 3
	var obstacles []string
	for _, c := range candidates[:min(most, len(candidates))] {
		obstacles = append(obstacles, c.Name+" "+f.WhyUnusable(c.Node, spot))
	}
	text := strings.Join(obstacles, ", ")
	if more := len(candidates) - most; more > 0 {
		text += fmt.Sprintf(", and so on for %d more", more)
	}
	if strings.Contains(text, "the taint") {
		text += "; to use a tainted node, add a toleration under kubernetes.pod_config.spec.tolerations"
	}
	return fmt.Errorf("no %s takes new pods: %s", kind, text)
}

func tooLarge(kind string, size Size, storageGB int, candidates []candidate) error {
	largest := slices.MaxFunc(candidates, func(a, b candidate) int {
		x, y := SizeIn(a.Allocatable), SizeIn(b.Allocatable)
		return cmp.Or(cmp.Compare(a.devices.Count, b.devices.Count), cmp.Compare(x.CPUs, y.CPUs), cmp.Compare(x.MemoryGB, y.MemoryGB),
			cmp.Compare(b.Name, a.Name))
	})
	has := SizeIn(largest.Allocatable)
	has.MemoryGB = roundDown(has.MemoryGB)
	has.Accelerator = task.Accelerator{Name: largest.devices.Name, Count: float64(largest.devices.Count)}
	asked, offered := size.String(), has.String()
	if storageGB > 0 {
		asked += fmt.Sprintf(", with %d GB of ephemeral_storage", storageGB)
		offered += fmt.Sprintf(", with %d GB of storage", largest.Allocatable.StorageEphemeral().Value()/gibibyte)
	}
	if size.Accelerator.Count > 0 && has.Accelerator.Count == 0 {
		return fmt.Errorf("%s is labelled %s but advertises no %s; check that its device plugin runs, "+
			"or if DRA serves its GPUs, that you may list resourceslices", largest.Name, largest.devices.Name, largest.devices.Resource)
	}
	return fmt.Errorf("no %s fits %s; the largest, %s, has %s. Ask for less on each node, and for more nodes with num_nodes",
		kind, asked, largest.Name, offered)
}

func describeLabels(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, ", ")
}
