package nebius

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// advice is how many machines of one size a tenant could have on one fabric, within its quota. Only sizes with GPUs have any.
type advice struct {
	Spec struct {
		Region, Fabric  string
		ComputeInstance struct {
			Platform string
			Preset   struct{ Name string }
		}
	}
	Status struct{ Reserved, OnDemand, Preemptible availability }
}

type availability struct {
	DataState, AvailabilityLevel string
	Available                    int
}

func (a advice) id() string { return fmt.Sprint(a.Spec) }

func (a advice) availability(spot bool) availability {
	if spot {
		return a.Status.Preemptible
	}
	all := a.Status.OnDemand
	all.Available += a.Status.Reserved.Available // a machine goes into a reservation if there is one
	return all
}

func (c *cloud) adviceOn(ctx context.Context, offer provider.Offer) ([]advice, error) {
	all, err := c.advice.Get("", func() ([]advice, error) {
		t, err := c.whoAmI(ctx)
		if err != nil {
			return nil, err
		}
		return list(ctx, c.api(), "/capacity/v1/resource-advice", url.Values{"parentId": {t.tenant}}, advice.id)
	})
	return slices.DeleteFunc(slices.Clone(all), func(a advice) bool {
		size := a.Spec.ComputeInstance
		return a.Spec.Region != offer.Region || machineSize{size.Platform, size.Preset.Name} != sizeOf(offer.InstanceType)
	}), err
}

// CheckStock implements vm.StockChecker.
func (c *cloud) CheckStock(ctx context.Context, offer provider.Offer, machines int) error {
	fabrics, err := c.adviceOn(ctx, offer)
	if err != nil {
		return vm.NotTold(err)
	}
	available, overQuota := 0, true
	for _, fabric := range fabrics {
		now := fabric.availability(offer.Spot)
		if now.DataState != "DATA_STATE_FRESH" || now.AvailabilityLevel == "AVAILABILITY_LEVEL_UNKNOWN" {
			return nil
		}
		available += now.Available
		overQuota = overQuota && now.AvailabilityLevel == "AVAILABILITY_LEVEL_LIMIT_REACHED"
	}
	switch {
	case len(fabrics) == 0 || available >= machines:
		return nil
	case overQuota:
		return provider.Errorf(provider.ThisTypeInRegion, "the quota for %s there is used up; ask Nebius for more", offer.InstanceType)
	}
	return provider.Errorf(provider.ThisOffer, "Nebius has room for %d of %s there, within your quota", available, offer.InstanceType)
}

// roomiestFabric is empty if Nebius does not tell.
func (c *cloud) roomiestFabric(ctx context.Context, offer provider.Offer) string {
	fabrics, _ := c.adviceOn(ctx, offer)
	if len(fabrics) == 0 {
		return ""
	}
	return slices.MaxFunc(fabrics, func(a, b advice) int {
		return cmp.Compare(a.availability(offer.Spot).Available, b.availability(offer.Spot).Available)
	}).Spec.Fabric
}
