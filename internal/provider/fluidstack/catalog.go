package fluidstack

import (
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/catalog"
)

func rules() catalog.Rules {
	return catalog.Rules{
		Cloud: name,
		// Types from before the present API cannot be launched.
		Correct: func(t *catalog.Type) bool { return parseType(t.InstanceType).Count > 0 },
		Default: catalog.WithoutAccelerator(catalog.Size{CPUs: 6, MemoryPerCPU: 4}),
	}
}

type gpus struct {
	Type  string `json:"gpu_type"`
	Count int    `json:"gpu_count"`
}

// parseType reads a name such as A100_PCIE_80GB::2. Any other has no GPUs.
func parseType(instanceType string) gpus {
	model, countText, _ := strings.Cut(instanceType, "::")
	count, _ := strconv.Atoi(countText)
	return gpus{model, count}
}
