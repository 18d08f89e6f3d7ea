package lambda

import "github.com/aloft-run/aloft/internal/catalog"

func rules() catalog.Rules {
	return catalog.Rules{
		Cloud: name,
		Correct: func(t *catalog.Type) bool {
			if t.Accelerator.Name == "GH200" {
				t.Arch = "arm64"
			}
			return true
		},
		Default: catalog.WithoutAccelerator(catalog.Size{CPUs: 30, MemoryPerCPU: 4}),
	}
}
