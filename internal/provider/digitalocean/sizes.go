package digitalocean

import (
	"context"
	"net/url"
	"slices"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

// firstGPURegion is the only one with GPUs in the published list.
const firstGPURegion = "tor1"

type size struct {
	Slug                string
	Memory, VCPUs, Disk float64
	Price               float64 `json:"price_hourly"`
	Available           bool
	Regions             []string
	GPU                 struct {
		Count float64
		Model string
	} `json:"gpu_info"`
}

func (c *cloud) sizes(ctx context.Context) ([]size, error) {
	return c.sold.Get("", func() ([]size, error) {
		return list(ctx, &c.Client, "/sizes", url.Values{}, func(s size) string { return s.Slug }, func(l listing) []size { return l.Sizes })
	})
}

// currentList replaces the published list, which has almost none of the GPUs. A GPU size that has no region
// is listed wherever there are GPUs, so that a launch can wait for it to come back.
func (c *cloud) currentList(ctx context.Context) (rows []catalog.Row, _ error) {
	sizes, err := c.sizes(ctx)
	gpuRegions := []string{firstGPURegion}
	for _, s := range sizes {
		if s.GPU.Count > 0 {
			gpuRegions = append(gpuRegions, s.Regions...)
		}
	}
	gpuRegions = slices.Compact(slices.Sorted(slices.Values(gpuRegions)))
	for _, s := range sizes {
		t := catalog.Type{InstanceType: s.Slug, Arch: "amd64", CPUs: s.VCPUs, MemoryGB: s.Memory / 1024, StorageGB: s.Disk}
		if s.GPU.Count > 0 {
			t.Accelerator = task.Accelerator{Name: accelerator.Name(s.GPU.Model), Count: s.GPU.Count}
			if len(s.Regions) == 0 {
				s.Regions = gpuRegions
			}
		}
		for _, region := range s.Regions {
			rows = append(rows, catalog.Row{Type: t, Region: region, Price: s.Price})
		}
	}
	return rows, err
}

// CheckStock implements vm.StockChecker. A size that is available and yet has no region tells nothing.
func (c *cloud) CheckStock(ctx context.Context, offer provider.Offer, _ int) error {
	sizes, err := c.sizes(ctx)
	if err != nil {
		return vm.NotTold(err)
	}
	for _, s := range sizes {
		switch {
		case s.Slug != offer.InstanceType:
		case !s.Available:
			return provider.Errorf(provider.ThisTypeAnywhere, "%s is not available to this account now", s.Slug)
		case len(s.Regions) > 0 && !slices.Contains(s.Regions, offer.Region):
			return provider.Errorf(provider.ThisOffer, "%s is out of stock", s.Slug)
		}
	}
	return nil
}
