package vm

import (
	"context"

	"github.com/aloft-run/aloft/internal/provider"
)

// Prices implements provider.PriceLister.
func (p *Provider) Prices(ctx context.Context) (provider.PriceList, error) {
	quotes, notes, err := p.prices.Accelerators(ctx, p.facts().Catalog)
	list := provider.PriceList{Notes: notes}
	for _, q := range quotes {
		list.Prices = append(list.Prices, provider.Price{
			Region: q.Region, InstanceType: q.InstanceType, Accelerator: q.Accelerator, DeviceMemoryGB: q.Device.MemoryGB,
			CPUs: q.CPUs, MemoryGB: q.MemoryGB, HourlyCost: q.Price, SpotHourlyCost: q.SpotPrice,
		})
	}
	return list, err
}
