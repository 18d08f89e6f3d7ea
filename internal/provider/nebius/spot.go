package nebius

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// The spot price follows demand. A pricing policy has Nebius preempt a machine rather than bill it above its planned price.

const (
	pricingPolicies collection[policySpec] = "/billing/v1/pricing-policies"

	// spotHeadroom is how far the spot price may rise before a machine is given up.
	spotHeadroom = 1.2
)

type spotPrice struct {
	Region          string
	ComputeInstance struct{ Platform string }
	// Price is for a GPU and an hour.
	Price struct{ Value, Currency string }
}

type policySpec struct {
	For struct {
		V1 struct {
			Platform string `json:"platform"`
		} `json:"v1"`
	} `json:"computeInstanceSpec"`
	Pricing struct {
		V1 struct {
			PerGPU string `json:"maxPrice"`
		} `json:"maxPriceV1"`
	} `json:"pricing"`
}

// hasSpotMarket is false for the platforms whose CPUs and memory are priced apart from their GPUs.
func (s machineSize) hasSpotMarket() bool { return !strings.HasPrefix(s.Platform, "gpu-l40s") }

// currentPrice is the limit for a spot machine, and 0 for any other.
func (c *cloud) currentPrice(ctx context.Context, m catalog.Machine) (float64, error) {
	size := sizeOf(m.InstanceType)
	if !m.Spot || !size.hasSpotMarket() {
		return 0, nil
	}
	all, err := c.spotPrices.Get("", func() ([]spotPrice, error) {
		return list(ctx, c.api(), "/billing/v1alpha1/spot-price", url.Values{}, func(p spotPrice) string { return fmt.Sprint(p) })
	})
	for _, now := range all {
		if now.Region == m.Region && now.ComputeInstance.Platform == size.Platform && strings.EqualFold(now.Price.Currency, "usd") {
			perGPU, err := strconv.ParseFloat(now.Price.Value, 64)
			return perGPU * spotHeadroom * m.Accelerator.Count, err
		}
	}
	return 0, err
}

// policyPrefix begins the names of a cluster's policies, which keep no labels and may have only letters and digits.
func policyPrefix(ref provider.Ref) string {
	return fmt.Sprintf("aloft%.8x", sha256.Sum256([]byte(ref.CloudName)))
}

// prepareSpot makes a spec that of a spot machine, if the order is for those.
func (c *cloud) prepareSpot(ctx context.Context, order vm.Order, spec *instanceSpec) (err error) {
	if !order.Offer.Spot {
		return nil
	}
	spec.Preemptible, spec.RecoveryPolicy = preemption{"STOP"}, "FAIL"
	if !spec.Resources.hasSpotMarket() || order.Offer.HourlyCost == 0 { // a cluster that was discovered may have no plan
		spec.FollowsSpotPrice = &none{}
		return nil
	}
	var policy policySpec
	thousandths := math.Floor(order.Offer.HourlyCost/max(order.Offer.Accelerator.Count, 1)*1000 + 1e-6)
	policy.For.V1.Platform, policy.Pricing.V1.PerGPU = spec.Resources.Platform, strconv.FormatFloat(thousandths/1000, 'f', -1, 64)
	name := fmt.Sprintf("%s%.3x", policyPrefix(order.Ref), sha256.Sum256(fmt.Append(nil, policy)))
	if spec.PricingPolicy.ID, err = pricingPolicies.ensure(ctx, c.api(), metadata{ParentID: order.Ref.Scope, Name: name}, policy); err != nil {
		return fmt.Errorf("limiting the spot price to $%s a GPU: %w", policy.Pricing.V1.PerGPU, err)
	}
	return nil
}

// isPolicyUnknown is true of a create that came before the news of its policy did.
func isPolicyUnknown(err error) bool {
	return rest.Failure(err).Mentions("spot_pricing_policy.id is invalid", "pricing policy not found")
}

func (c *cloud) sweepPolicies(ctx context.Context, ref provider.Ref) error {
	all, err := pricingPolicies.list(ctx, c.api(), ref.Scope)
	if rest.StatusOf(err)/100 == 4 && !rest.Failure(err).IsThrottling() { // such credentials have made none
		return nil
	}
	for _, policy := range all {
		if !strings.HasPrefix(policy.Metadata.Name, policyPrefix(ref)) {
			continue
		} else if err := pricingPolicies.remove(ctx, c.api(), policy.id()); err != nil {
			return fmt.Errorf("deleting %s: %w", policy.id(), err)
		}
	}
	return err
}
