package digitalocean

import (
	"strings"

	"github.com/aloft-run/aloft/internal/catalog"
)

func rules() catalog.Rules {
	return catalog.Rules{
		Cloud: name, General: func(size string) bool { return !strings.HasPrefix(size, "gpu-") },
		Default: catalog.WithoutAccelerator(catalog.Size{CPUs: 4, MemoryPerCPU: 2}),
	}
}
