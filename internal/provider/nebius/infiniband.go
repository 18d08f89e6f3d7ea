package nebius

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

type gpuClusterSpec struct {
	Fabric string `json:"infinibandFabric"`
}

// A GPU cluster is machines that share an InfiniBand fabric, and a partition of their own on it.
const gpuClusters collection[gpuClusterSpec] = "/compute/v1/gpu-clusters"

func (s machineSize) hasInfiniBand() bool {
	return strings.Contains(s.Platform, "-sxm") && strings.HasPrefix(s.Preset, "8gpu-")
}

// usesInfiniBand leaves one machine alone out, as it could then go to only one fabric, and would gain nothing.
func usesInfiniBand(order vm.Order) bool {
	return order.FastNetwork && order.Request.NumNodes > 1 && sizeOf(order.Offer.InstanceType).hasInfiniBand()
}

func (c *cloud) prepareGPUCluster(ctx context.Context, order vm.Order) (string, error) {
	if !usesInfiniBand(order) {
		return "", nil
	}
	if len(order.Existing) > 0 { // a machine that replaces another must join the rest
		all, err := gpuClusters.list(ctx, c.api(), order.Ref.Scope)
		for _, cluster := range all {
			if slices.Contains(statusOf[struct{ Instances []string }](cluster).Instances, order.Existing[0].ID) {
				return cluster.id(), nil
			}
		}
		return "", err
	}
	fabric := cmp.Or(c.settings.regions[order.Ref.Region].fabric, c.roomiestFabric(ctx, order.Offer), usualFabric(order.Offer))
	if fabric == "" {
		return "", provider.Errorf(provider.ThisTypeInRegion,
			"cannot honour network_tier: best, as Nebius did not say which fabric has these machines; set nebius.region_configs.%s.fabric",
			order.Ref.Region)
	}
	meta := sharedBy(order.Ref)
	meta.Name += "-" + fabric // another type, on another fabric, may have been tried before
	id, err := gpuClusters.ensure(ctx, c.api(), meta, gpuClusterSpec{fabric})
	if err != nil {
		return "", fmt.Errorf("making a GPU cluster on %s: %w", fabric, err)
	}
	return id, nil
}

// usualFabric is for credentials that may not read the stock.
func usualFabric(offer provider.Offer) string {
	return map[string]string{
		"gpu-h100-sxm eu-north1": "fabric-2", "gpu-h200-sxm eu-north1": "fabric-7", "gpu-h200-sxm eu-west1": "fabric-5",
		"gpu-h200-sxm us-central1": "us-central1-a",
	}[sizeOf(offer.InstanceType).Platform+" "+offer.Region]
}

func (c *cloud) sweepGPUClusters(ctx context.Context, ref provider.Ref) error {
	return gpuClusters.removeShared(ctx, c.api(), ref, nil)
}

// awaitInfiniBand keeps a job from falling back on Ethernet without a word.
const awaitInfiniBand = `for _ in $(seq 180); do
  for port in /sys/class/infiniband/*/ports/1; do
    if grep -qs InfiniBand "$port/link_layer" && grep -qs ACTIVE "$port/state"; then exit 0; fi
  done
  sleep 1
done
echo "no InfiniBand port is active; use an image that has its driver, as Nebius's CUDA images do" >&2
exit 1`

// ExtraSetup implements vm.MachineSetupProvider.
func (c *cloud) ExtraSetup(order vm.Order) vm.MachineSetup {
	setup := c.mountFilesystems(order.Ref.Region)
	if !usesInfiniBand(order) {
		return setup
	}
	return setup.Then(vm.MachineSetup{
		Name: "InfiniBand", Script: awaitInfiniBand,
		RunOptions: []string{"--device=/dev/infiniband", "--cap-add=IPC_LOCK", "--ulimit=memlock=-1", "--env=NCCL_IB_HCA=mlx5"},
	})
}
