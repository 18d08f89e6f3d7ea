package lambda

import (
	"context"
	"slices"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

type region struct{ Name string }

// offering is an instance type as it is sold now.
type offering struct {
	Type struct {
		Cents float64 `json:"price_cents_per_hour"`
	} `json:"instance_type"`
	InStock []region `json:"regions_with_capacity_available"`
}

func (c *cloud) offerings(ctx context.Context) (map[string]offering, error) {
	return c.offered.Get("", func() (map[string]offering, error) {
		reply, err := rest.Get[struct{ Data map[string]offering }](ctx, &c.Client, "/instance-types", nil)
		return reply.Data, err
	})
}

// CheckStock implements vm.StockChecker. Lambda says where there is a machine, but not how many.
func (c *cloud) CheckStock(ctx context.Context, offer provider.Offer, _ int) error {
	all, err := c.offerings(ctx)
	if err != nil {
		return vm.NotTold(err)
	}
	switch sold, listed := all[offer.InstanceType]; {
	case len(all) == 0 || slices.Contains(sold.InStock, region{offer.Region}):
		return nil
	case !listed:
		return provider.Errorf(provider.ThisTypeAnywhere, "it no longer sells %s", offer.InstanceType)
	}
	return provider.Errorf(provider.ThisOffer, "%s is out of stock", offer.InstanceType)
}

func (c *cloud) currentPrice(ctx context.Context, m catalog.Machine) (float64, error) {
	all, err := c.offerings(ctx)
	return all[m.InstanceType].Type.Cents / 100, err
}
