package azure

import (
	"regexp"
	"strings"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/task"
)

func rules() catalog.Rules {
	return catalog.Rules{
		Cloud:   "azure",
		Correct: correctSize,
		General: regexp.MustCompile(`^Standard_([DE]\d+s_v5|F\d+s_v2)$`).MatchString,
		Default: catalog.WithoutAccelerator(catalog.Size{CPUs: 8, MemoryPerCPU: 4}),
	}
}

// correctSize adds the architecture, which the list lacks, and mends the GPU counts that it gets wrong.
func correctSize(t *catalog.Type) bool {
	if strings.Contains(sizeFeatures(t.InstanceType), "p") {
		t.Arch = "arm64"
	}
	switch t.InstanceType {
	case "Standard_ND96isr_H100_v5":
		t.Accelerator = task.Accelerator{Name: "H100", Count: 8}
	case "Standard_NCC40ads_H100_v5":
		return false // a confidential VM, which needs an image and a security profile of its own
	case "Standard_NV6ads_A10_v5":
		t.Accelerator = task.Accelerator{Name: "A10", Count: 0.167}
	case "Standard_NV12ads_A10_v5":
		t.Accelerator = task.Accelerator{Name: "A10", Count: 0.333}
	case "Standard_NV18ads_A10_v5":
		t.Accelerator = task.Accelerator{Name: "A10", Count: 0.5}
	}
	return true
}

// sizeFeatures returns the letters after a size's vCPU count: "ps" for Standard_D8ps_v5.
// Among them, p means Arm and s means that it takes premium disks.
func sizeFeatures(size string) string {
	_, name, _ := strings.Cut(size, "_")
	name, _, _ = strings.Cut(name, "_")
	return name[strings.LastIndexAny(name, "0123456789")+1:]
}
