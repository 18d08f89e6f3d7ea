package azure

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// hasInfiniBand reads the r, for RDMA, in a size's name.
func hasInfiniBand(size string) bool { return strings.Contains(sizeFeatures(size), "r") }

// joinsInfiniBand reports whether a cluster's machines go in an availability set, without which their InfiniBand is not connected.
// Azure takes no spot machine in one.
func joinsInfiniBand(order vm.Order) bool {
	return hasInfiniBand(order.Offer.InstanceType) && order.Request.NumNodes > 1 && !order.Offer.Spot
}

func checkNetworkTier(req provider.Request, offer *provider.Offer) error {
	wantsBest, hasIt := req.Resources.NetworkTier == "best", hasInfiniBand(offer.InstanceType)
	switch {
	case wantsBest && !hasIt:
		return fmt.Errorf("cannot honour network_tier: best, as %s has no InfiniBand", offer.InstanceType)
	case !hasIt || !offer.Spot || req.NumNodes < 2:
	case wantsBest:
		return errors.New("cannot honour network_tier: best with use_spot, as these spot machines cannot share InfiniBand")
	default:
		offer.Notes = append(offer.Notes, "These spot machines cannot share InfiniBand, so NCCL is told to use Ethernet.")
	}
	return nil
}

func (s *site) makeAvailabilitySet(ctx context.Context, order vm.Order) error {
	one := new(int32(1))
	set := placed(order, armcompute.AvailabilitySetProperties{PlatformFaultDomainCount: one, PlatformUpdateDomainCount: one})
	set.SKU = &armresources.SKU{Name: new("Aligned")} // as managed disks need
	_, err := put(ctx, s, s.own(setKind, vm.Label(order.Ref)), set)
	return classify("creating the availability set", err)
}

// awaitInfiniBand also makes sure of the file that a container is given, which the HPC image writes as it boots.
const awaitInfiniBand = `for try in $(seq 60); do [ -d /dev/infiniband ] && break; sleep 2; done
[ -d /dev/infiniband ] || { echo "the machine has no InfiniBand device; its image may lack the driver" >&2; exit 1; }
$sudo touch /etc/nccl.conf`

// avoidInfiniBand keeps NCCL from choosing devices that lead nowhere.
const avoidInfiniBand = `grep -qs ^NCCL_IB_DISABLE= ~/.nccl.conf || echo NCCL_IB_DISABLE=1 >>~/.nccl.conf`

// ExtraSetup implements vm.MachineSetupProvider. It leaves the user's own image alone, unless the task asks for the best network.
func (c *cloud) ExtraSetup(order vm.Order) vm.MachineSetup {
	switch {
	case !hasInfiniBand(order.Offer.InstanceType) || order.Request.NumNodes < 2:
		return vm.MachineSetup{}
	case order.Offer.Spot:
		return vm.MachineSetup{Name: "NCCL", Script: avoidInfiniBand}
	case !usesHPCImage(order) && !order.FastNetwork:
		return vm.MachineSetup{}
	}
	return vm.MachineSetup{Name: "InfiniBand", Script: awaitInfiniBand, RunOptions: []string{
		"--device=/dev/infiniband", "--cap-add=IPC_LOCK",
		// These have the topology of the size, and NCCL's settings for it.
		"--volume=/opt/microsoft:/opt/microsoft:ro", "--volume=/etc/nccl.conf:/etc/nccl.conf:ro",
	}}
}
