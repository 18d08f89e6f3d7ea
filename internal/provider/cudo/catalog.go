package cudo

import (
	"fmt"
	"strings"

	"github.com/aloft-run/aloft/internal/catalog"
)

func rules() catalog.Rules {
	return catalog.Rules{
		Cloud: name,
		Correct: func(t *catalog.Type) bool {
			_, ok := parseType(t.InstanceType)
			return ok
		},
		Default: catalog.WithoutAccelerator(catalog.Size{CPUs: 8, MemoryPerCPU: 2}),
	}
}

// shape is a share of one kind of host.
type shape struct {
	MachineType string `json:"machineType"`
	GPUs        int    `json:"gpus"`
	CPUs        int    `json:"vcpus"`
	MemoryGiB   int    `json:"memoryGib"`
}

// parseType reads a name such as ice-lake-a40-compute_1x2v4gb.
func parseType(instanceType string) (s shape, ok bool) {
	cut := strings.LastIndexByte(instanceType, '_')
	s.MachineType = instanceType[:max(cut, 0)]
	_, err := fmt.Sscanf(instanceType[cut+1:], "%dx%dv%dgb", &s.GPUs, &s.CPUs, &s.MemoryGiB)
	return s, cut > 0 && err == nil
}
