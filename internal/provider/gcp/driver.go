package gcp

import (
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// installClosedDriver builds the last of NVIDIA's branches that runs GPUs from before Turing.
const installClosedDriver = `set -e
nvidia-smi -L >/dev/null 2>&1 && exit
cloud-init status --wait >/dev/null || true # it rewrites apt's sources at the first boot
$apt update
$apt install -y "linux-headers-$(uname -r)" nvidia-headless-580-server nvidia-utils-580-server
$sudo modprobe -r nouveau 2>/dev/null || true
$sudo modprobe nvidia`

// needsOwnDriver reports whether Google's image for GPUs, which has the open driver, would not run the machine's.
func needsOwnDriver(order vm.Order) bool {
	return order.Image == "" && accelerator.NeedsClosedDriver(order.Offer.Accelerator.Name)
}

// ExtraSetup implements vm.MachineSetupProvider.
func (c *cloud) ExtraSetup(order vm.Order) vm.MachineSetup {
	if needsOwnDriver(order) {
		return vm.MachineSetup{Name: "NVIDIA's driver", Script: installClosedDriver}
	}
	return gpuDirectOf(order).MachineSetup
}
