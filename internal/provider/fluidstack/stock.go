package fluidstack

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

type configuration struct {
	Type         string `json:"gpu_type"`
	Counts       []int  `json:"gpu_counts"`
	Regions      []string
	Price        rest.Text `json:"price_per_gpu_hr"`
	StoppedPrice rest.Text `json:"stopped_price_per_hour"`
}

// inStock returns nil if the region has no such machine.
func (c *cloud) inStock(ctx context.Context, wanted gpus, region string) (*configuration, error) {
	all, err := c.stock.Get("", func() ([]configuration, error) {
		return rest.Get[[]configuration](ctx, &c.Client, "/list_available_configurations", nil)
	})
	for _, one := range all {
		if one.Type == wanted.Type && slices.Contains(one.Counts, wanted.Count) && slices.Contains(one.Regions, region) {
			return &one, nil
		}
	}
	return nil, err
}

// CheckStock implements vm.StockChecker. Fluidstack says where there is a machine, but not how many.
func (c *cloud) CheckStock(ctx context.Context, offer provider.Offer, _ int) error {
	wanted := parseType(offer.InstanceType)
	if found, err := c.inStock(ctx, wanted, offer.Region); err != nil {
		return vm.NotTold(err)
	} else if found == nil {
		return provider.Errorf(provider.ThisOffer, "%d × %s is out of stock", wanted.Count, wanted.Type)
	}
	return nil
}

func (c *cloud) currentPrice(ctx context.Context, m catalog.Machine) (float64, error) {
	wanted := parseType(m.InstanceType)
	found, err := c.inStock(ctx, wanted, m.Region)
	if found == nil {
		return 0, err
	}
	return times(found.Price, wanted.Count)
}

// StoppedPrice implements vm.StoppedPricer. The API does not say whether its figure is for each GPU, so it is taken to be.
func (c *cloud) StoppedPrice(ctx context.Context, offer provider.Offer) (float64, error) {
	wanted := parseType(offer.InstanceType)
	found, err := c.inStock(ctx, wanted, offer.Region)
	if found == nil {
		return offer.HourlyCost, err
	}
	price, err := times(found.StoppedPrice, wanted.Count)
	return min(price, offer.HourlyCost), err
}

func times(price rest.Text, count int) (float64, error) {
	each, err := strconv.ParseFloat(string(price), 64)
	if err != nil {
		return 0, fmt.Errorf("%.20q is not a price", price)
	}
	return each * float64(count), nil
}
