package fleet

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/aloft-run/aloft/internal/provider"
)

const gibibyte = 1 << 30

// Size is what one pod asks for.
type Size = provider.Shape

// ResourcesOf is a size's CPUs and memory as Kubernetes counts them.
func ResourcesOf(s Size) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(math.Round(s.CPUs*1000)), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(math.Round(s.MemoryGB*1024))<<20, resource.BinarySI),
	}
}

// SizeIn is the CPUs and the memory in a list of resources.
func SizeIn(list corev1.ResourceList) Size {
	return Size{CPUs: float64(list.Cpu().MilliValue()) / 1000, MemoryGB: float64(list.Memory().Value()) / gibibyte}
}

func roundDown(n float64) float64 { return math.Floor(n*10) / 10 }
