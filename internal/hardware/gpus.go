package hardware

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
)

// Matching lists the GPUs that satisfy a request for an accelerator by name.
func (m Machine) Matching(request string) []GPU {
	return slices.DeleteFunc(slices.Clone(m.GPUs), func(gpu GPU) bool { return !accelerator.Matches(request, gpu.Product) })
}

func (m Machine) String() string {
	return fmt.Sprintf("%d CPUs, %.0f GB, %s", m.CPUs, m.MemoryGB, m.DescribeGPUs())
}

// DescribeGPUs counts the GPUs of each type, in words.
func (m Machine) DescribeGPUs() string {
	if m.GPUProblem != "" {
		return "no usable GPU: " + m.GPUProblem
	}
	var names []string
	counts := map[string]int{}
	for _, gpu := range m.GPUs {
		name := accelerator.Name(gpu.Product)
		if counts[name]++; counts[name] == 1 {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return "no GPU"
	}
	for i, name := range names {
		names[i] = fmt.Sprintf("%d × %s", counts[name], name)
	}
	return strings.Join(names, " and ")
}
