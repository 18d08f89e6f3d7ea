package provider

import (
	"fmt"
	"math"
	"slices"

	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/hardware/claims"
	"github.com/aloft-run/aloft/internal/task"
)

// OfferOn sizes a node on a machine that exists already and must hold that many
// of them. Its errors call the machine by name.
func OfferOn(machine hardware.Machine, name string, want task.Resources, nodes int) (Offer, error) {
	offer := Offer{CPUs: float64(machine.CPUs), MemoryGB: math.Round(machine.MemoryGB)}
	if want.CPUs.Value > offer.CPUs {
		return offer, fmt.Errorf("cpus is %s, but %s has %d", want.CPUs, name, machine.CPUs)
	}
	if want.CPUs.Value > 0 && !want.CPUs.AtLeast {
		offer.CPUs = want.CPUs.Value
	}
	memory := want.MemoryGB.Value
	if want.MemoryGB.PerCPU {
		memory *= offer.CPUs
	}
	if memory > offer.MemoryGB {
		return offer, fmt.Errorf("memory is %s, but %s has %.0f GB", want.MemoryGB, name, offer.MemoryGB)
	}
	if query := want.AcceleratorByMemory; query.Count > 0 && want.Accelerator.Count == 0 {
		i := slices.IndexFunc(machine.GPUs, func(gpu hardware.GPU) bool { return Satisfies(query, gpu.Product) })
		if i < 0 {
			return offer, fmt.Errorf("the task needs GPUs of %s, but %s has %s", query, name, machine.DescribeGPUs())
		}
		want.Accelerator = task.Accelerator{Name: accelerator.Name(machine.GPUs[i].Product), Count: query.Count}
	}
	if want.Accelerator.Count > 0 {
		perNode, have := math.Ceil(want.Accelerator.Count), machine.Matching(want.Accelerator.Name)
		if need := int(perNode) * nodes; len(have) < need {
			return offer, fmt.Errorf("the task needs %d × %s, but %s has %s", need, want.Accelerator.Name, name, machine.DescribeGPUs())
		}
		offer.Accelerator = task.Accelerator{Name: accelerator.Name(have[0].Product), Count: perNode}
	}
	return offer, nil
}

// Satisfies reports whether an accelerator, given by any of its names, is known to have the memory and maker asked for.
func Satisfies(query task.DeviceQuery, name string) bool {
	device, known := accelerator.Lookup(name)
	return known && query.Accepts(task.Device{Maker: device.Maker, MemoryGB: device.MemoryGB})
}

// NeedOfGPUs is the NodeNeed of a provider that rations only GPUs. It is nil for a node that has none.
func NeedOfGPUs(offer Offer, suits func(Machine) bool) *NodeNeed {
	if offer.Accelerator.Count == 0 {
		return nil
	}
	return &NodeNeed{Size: Size{GPUs: offer.Accelerator.Count}, Suits: suits}
}

// MachineWithClaims is a Machine of such a provider.
func MachineWithClaims(name string, has hardware.Machine, held []claims.Claim) Machine {
	machine := Machine{Name: name, Size: Size{GPUs: float64(len(has.GPUs))}, Used: map[string]Size{}}
	for _, claim := range claims.WithOutsiders(has.GPUs, held) {
		machine.Used[claim.Holder] = machine.Used[claim.Holder].Plus(Size{GPUs: float64(len(claim.GPUs))})
	}
	return machine
}
