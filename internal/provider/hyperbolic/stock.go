package hyperbolic

import (
	"context"
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

type option struct {
	MachineType, GPUType, Region string
	GPUCount                     int
	Enabled, SupportsCustomPorts bool
	CostPerHourCents             float64
	TotalAvailable               *int
	Nodes                        []struct{ VCPUCount, RAMGB float64 }
}

// inStock returns nil if the region has no machine with those GPUs.
func (c onDemand) inStock(ctx context.Context, gpus task.Accelerator, region string) (*option, error) {
	options, err := c.options.Get("", func() ([]option, error) {
		return rest.Get[[]option](ctx, &c.Client, "/v2/on-demand/rental-options", nil)
	})
	i := slices.IndexFunc(options, func(o option) bool {
		return o.MachineType == virtualMachine && o.GPUType == gpuType(gpus.Name) && o.GPUCount == int(gpus.Count) && o.Region == region &&
			o.Enabled && (o.TotalAvailable == nil || *o.TotalAvailable > 0)
	})
	if i < 0 {
		return nil, err
	}
	return &options[i], nil
}

// CheckStock implements vm.StockChecker.
func (c onDemand) CheckStock(ctx context.Context, offer provider.Offer, _ int) error {
	if found, err := c.inStock(ctx, offer.Accelerator, offer.Region); err != nil {
		return vm.NotTold(err)
	} else if found == nil {
		return outOfStock(offer)
	}
	return nil
}

func outOfStock(offer provider.Offer) error {
	return provider.Errorf(provider.ThisOffer, "%s is out of stock", offer.Accelerator)
}

func (c onDemand) currentPrice(ctx context.Context, m catalog.Machine) (float64, error) {
	found, err := c.inStock(ctx, m.Accelerator, m.Region)
	if found == nil {
		return 0, err
	}
	return found.CostPerHourCents / 100, nil
}

// checkOption holds what is on offer now to the task, as a rental can name only its GPUs and its region.
func (c onDemand) checkOption(ctx context.Context, offer provider.Offer, want task.Resources) error {
	found, err := c.inStock(ctx, offer.Accelerator, offer.Region)
	if err != nil { // it may be that of a plan, which waits less than a launch does
		c.options = &vm.Answers[[]option]{}
		found, err = c.inStock(ctx, offer.Accelerator, offer.Region)
	}
	switch {
	case err != nil:
		return fmt.Errorf("asking what is in stock: %w", err)
	case found == nil:
		return outOfStock(offer)
	case len(eachPort(want.Ports)) > 0 && !found.SupportsCustomPorts:
		return provider.Errorf(provider.ThisOffer, "cannot honour ports: these machines open none but SSH's; use `aloft port-forward`")
	case want.MaxHourlyCost > 0 && found.CostPerHourCents/100 > want.MaxHourlyCost:
		return provider.Errorf(provider.ThisOffer, "it now costs $%.2f an hour, and max_hourly_cost is %s",
			found.CostPerHourCents/100, task.FormatNumber(want.MaxHourlyCost))
	}
	for _, node := range found.Nodes {
		memory := want.MemoryGB.Value
		if want.MemoryGB.PerCPU {
			memory *= node.VCPUCount
		}
		if node.VCPUCount > 0 && (node.VCPUCount < want.CPUs.Value || node.RAMGB < memory) {
			return provider.Errorf(provider.ThisOffer, "it now comes with %.0f vCPUs and %.0f GB, which is less than the task asks for",
				node.VCPUCount, node.RAMGB)
		}
	}
	return nil
}
