package aws

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/provider"
)

// CheckStock implements vm.StockChecker. AWS does not tell of its stock, but of the zones that have a type at all, and of quotas.
func (c *cloud) CheckStock(ctx context.Context, offer provider.Offer, machines int) error {
	if offer.Reservation != "" {
		return nil
	}
	var quota, zone error
	var checks errgroup.Group
	checks.Go(func() error { quota = c.checkQuota(ctx, offer, machines); return nil })
	checks.Go(func() error { zone = c.checkZone(ctx, offer); return nil })
	_ = checks.Wait() // neither fails
	return cmp.Or(quota, zone)
}

// checkZone returns nil if it could not ask.
func (c *cloud) checkZone(ctx context.Context, offer provider.Offer) error {
	zones, err := c.offerings.Get(offer.Region+" "+offer.InstanceType, func() (zones []string, _ error) {
		client, err := c.ec2(ctx, offer.Region)
		if err != nil {
			return nil, err
		}
		pages := ec2.NewDescribeInstanceTypeOfferingsPaginator(client, &ec2.DescribeInstanceTypeOfferingsInput{
			LocationType: types.LocationTypeAvailabilityZone, Filters: []types.Filter{filter("instance-type", offer.InstanceType)},
		})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			for _, offering := range page.InstanceTypeOfferings {
				zones = append(zones, aws.ToString(offering.Location))
			}
		}
		return zones, nil
	})
	switch {
	case err != nil || slices.Contains(zones, offer.Zone):
		return nil //nolint:nilerr // the launch will tell
	case len(zones) == 0:
		return provider.Errorf(provider.ThisTypeInRegion, "the region has no %s", offer.InstanceType)
	}
	return provider.Errorf(provider.ThisOffer, "the zone has no %s", offer.InstanceType)
}

var familyLetters = regexp.MustCompile(`^[a-z]+`)

// quotaCodes names the quota of vCPUs that an instance type counts against, or several if it may be any of them.
func quotaCodes(instanceType string, spot bool) []string {
	var onDemand, ofSpot string
	switch familyLetters.FindString(instanceType) {
	case "a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z":
		onDemand, ofSpot = "L-1216C47A", "L-34B43A08"
	case "g", "gr", "vt":
		onDemand, ofSpot = "L-DB2E81BA", "L-3819A6DF"
	case "p":
		onDemand, ofSpot = "L-417A185B", "L-7212CCBC"
	case "inf":
		onDemand, ofSpot = "L-1945791B", "L-B5D1601B"
	case "trn":
		onDemand, ofSpot = "L-2C3B7624", "L-6B0D517C"
	case "dl":
		onDemand, ofSpot = "L-6E869C2A", "L-85EED4F7"
	case "f":
		onDemand, ofSpot = "L-74FC7D96", "L-88CF9481"
	case "x":
		onDemand, ofSpot = "L-7295265B", "L-E3A00192"
	default:
		return nil
	}
	switch {
	case !spot:
		return []string{onDemand}
	case strings.HasPrefix(instanceType, "p5"): // some accounts have a quota for P5 alone
		return []string{ofSpot, "L-C4BD4855"}
	}
	return []string{ofSpot}
}

// quota is a limit of Service Quotas. It is the zero value if the account has no such limit.
type quota struct {
	QuotaName string
	Value     *float64
}

// checkQuota goes by the limit and not by what is in use, which changes from moment to moment and includes reservations.
// It returns nil if it could not ask.
func (c *cloud) checkQuota(ctx context.Context, offer provider.Offer, machines int) (refusal error) {
	needed := offer.CPUs * float64(machines)
	for _, code := range quotaCodes(offer.InstanceType, offer.Spot) {
		limit, err := c.quotas.Get(offer.Region+" "+code, func() (quota, error) { return c.readQuota(ctx, offer.Region, code) })
		if err != nil || limit.Value != nil && *limit.Value >= needed {
			return nil //nolint:nilerr // the launch will tell
		} else if limit.Value != nil && refusal == nil {
			refusal = provider.Errorf(provider.ThisTypeInRegion,
				"the quota %q (%s) is %.0f vCPUs, and %.0f are needed; ask for more in the Service Quotas console",
				limit.QuotaName, code, *limit.Value, needed)
		}
	}
	return refusal
}

func (c *cloud) readQuota(ctx context.Context, region, code string) (quota, error) {
	var reply struct{ Quota quota }
	err := c.callJSON(ctx, jsonCall{
		service: "servicequotas", host: "servicequotas." + region + ".amazonaws.com", region: region,
		target: "ServiceQuotasV20190624.GetServiceQuota", body: fmt.Sprintf(`{"ServiceCode": "ec2", "QuotaCode": %q}`, code),
	}, &reply)
	if is(err, "NoSuchResourceException") {
		return quota{}, nil
	}
	return reply.Quota, err
}
