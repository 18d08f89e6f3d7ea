package gcp

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/task"
)

// tpuVM is the instance type of a TPU, whose host is part of its price.
const tpuVM = "TPU-VM"

// gpuSeries matches the machine types that are never sold without GPUs. G1 is an old type with a shared core.
var gpuSeries = regexp.MustCompile(`^(a\d|g[2-9])`)

func rules() catalog.Rules {
	return catalog.Rules{
		Cloud: "gcp",
		Correct: func(t *catalog.Type) bool {
			if series, _, _ := strings.Cut(t.InstanceType, "-"); series == "t2a" || series == "c4a" || series == "n4a" {
				t.Arch = "arm64"
			}
			// The list prices such a type without its GPUs, which are most of the bill.
			return !gpuSeries.MatchString(t.InstanceType) || builtInGPUs(t.InstanceType).Count > 0
		},
		Unpriced: func(t catalog.Type, price float64) bool {
			return price == 700 && strings.HasPrefix(t.Accelerator.Name, "tpu-v6e")
		},
		// These have rates for flex-start and for calendar mode, which the list's maker does not tell from the usual one.
		TwoRates: func(a task.Accelerator) bool { return catalog.Families("A100", "H100", "H200", "B200")(a.Name) },
		General:  catalog.Families("n2-standard-", "n2-highmem-", "n2-highcpu-", "n4-standard-", "n4-highmem-", "n4-highcpu-"),
		Default:  defaultSize,
		// Google sells these in no other way, but for reservations and its own queue.
		SpotOnly: catalog.Families("a3-highgpu-1g", "a3-highgpu-2g", "a3-highgpu-4g", "a3-ultragpu-", "a4-"),
		// These cost the same as the usual types, and have a slower network or no local disks.
		ByNameOnly: func(name string) bool {
			return strings.HasPrefix(name, "a3-edgegpu-") || strings.HasSuffix(name, "-nolssd")
		},
		Attachment: &catalog.Attachment{BuiltIn: builtInGPUs, FreeHost: catalog.Families("a4-highgpu-"), Accepts: acceptsGPUs, OwnHost: tpuHost},
	}
}

func defaultSize(a task.Accelerator) catalog.Size {
	if a.Count == 0 {
		return catalog.Size{CPUs: 8, MemoryPerCPU: 4}
	}
	if host, ok := n1HostOf(a); ok {
		return catalog.Size{CPUs: host.defaultCPUs, MemoryPerCPU: 4}
	}
	return catalog.Size{}
}

// builtInGPUs returns the GPUs that are part of a machine type, which a create need not ask for.
func builtInGPUs(machineType string) task.Accelerator {
	machineType = strings.TrimSuffix(machineType, "-nolssd")
	cut := strings.LastIndexByte(machineType, '-')
	family, size := machineType[:max(cut, 0)], machineType[cut+1:]
	var name string
	switch family {
	case "g2-standard":
		cpus, _ := strconv.Atoi(size)
		if cpus%24 == 0 {
			return task.Accelerator{Name: "L4", Count: float64(cpus / 12)}
		}
		return task.Accelerator{Name: "L4", Count: 1}
	case "a2-highgpu", "a2-megagpu":
		name = "A100"
	case "a2-ultragpu":
		name = "A100-80GB"
	case "a3-highgpu", "a3-edgegpu":
		name = "H100"
	case "a3-megagpu":
		name = "H100-MEGA"
	case "a3-ultragpu":
		name = "H200"
	case "a4-highgpu":
		name = "B200"
	default:
		return task.Accelerator{}
	}
	count, _ := strconv.Atoi(strings.TrimSuffix(size, "g"))
	return task.Accelerator{Name: name, Count: float64(count)}
}

// n1Host is the sizes of N1 machine that go with a number of older GPUs.
type n1Host struct{ defaultCPUs, maxCPUs, maxMemoryGB float64 }

func n1HostOf(a task.Accelerator) (n1Host, bool) {
	switch n := a.Count; {
	case a.Name == "T4" && n <= 2:
		return n1Host{4 * n, 48, 312}, true
	case a.Name == "T4":
		return n1Host{48, 96, 624}, true
	case a.Name == "V100":
		return n1Host{8 * n, 12 * n, 78 * n}, true
	case a.Name == "P100" && n <= 2:
		return n1Host{8 * n, 16 * n, 104 * n}, true
	case a.Name == "P100":
		return n1Host{8 * n, 96, 624}, true
	case a.Name == "P4":
		return n1Host{8 * n, 24 * n, 156 * n}, true
	case a.Name == "K80":
		return n1Host{4 * n, 8 * n, min(52*n, 208)}, true
	}
	return n1Host{}, false
}

func acceptsGPUs(host catalog.Type, a task.Accelerator) bool {
	limits, ok := n1HostOf(a)
	return ok && catalog.Families("n1-standard-", "n1-highmem-", "n1-highcpu-")(host.InstanceType) &&
		host.CPUs <= limits.maxCPUs && host.MemoryGB <= limits.maxMemoryGB
}

func tpuHost(a task.Accelerator) (catalog.Type, bool) {
	host := catalog.Type{InstanceType: tpuVM, Arch: "amd64", CPUs: 96, MemoryGB: 334}
	if strings.HasPrefix(a.Name, "tpu-v4-") {
		host.CPUs, host.MemoryGB = 240, 400
	}
	return host, accelerator.IsTPU(a.Name)
}
