package aws

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
)

// Regions implements vm.RegionLister.
func (c *cloud) Regions(ctx context.Context) ([]string, error) {
	return c.regions.Get("", func() ([]string, error) { return c.listRegions(ctx) })
}

func (c *cloud) listRegions(ctx context.Context) ([]string, error) {
	client, err := c.ec2(ctx, "")
	if err != nil {
		return nil, err
	}
	enabled, err := client.DescribeRegions(ctx, &ec2.DescribeRegionsInput{})
	if err != nil {
		return nil, classify("listing the account's regions", err)
	}
	var regions []string
	for _, region := range enabled.Regions {
		regions = append(regions, aws.ToString(region.RegionName))
	}
	return regions, nil
}

// IsOptional implements vm.RegionLister.
func (*cloud) IsOptional(region string) bool {
	return regionOfZone.MatchString(region) && credentials.IsOptionalAWSRegion(region)
}

func (c *cloud) zonesOf(ctx context.Context, region string) ([]types.AvailabilityZone, error) {
	return c.zones.Get(region, func() ([]types.AvailabilityZone, error) {
		client, err := c.ec2(ctx, region)
		if err != nil {
			return nil, err
		}
		listed, err := client.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{})
		if err != nil {
			return nil, classify("listing zones", err)
		}
		return listed.AvailabilityZones, nil
	})
}

var regionOfZone = regexp.MustCompile(`^[a-z]{2}(-[a-z]+)+-\d+`)

// ZoneID implements vm.ZoneNamer.
func (c *cloud) ZoneID(ctx context.Context, zone string) (string, error) {
	region := regionOfZone.FindString(zone)
	if region == "" {
		return "", fmt.Errorf("%q is not the name of a zone, such as us-east-1a", zone)
	}
	zones, err := c.zonesOf(ctx, region)
	if i := slices.IndexFunc(zones, func(z types.AvailabilityZone) bool { return aws.ToString(z.ZoneName) == zone }); i >= 0 {
		return aws.ToString(zones[i].ZoneId), nil
	}
	return "", cmp.Or(err, fmt.Errorf("this account has no zone %s", zone))
}

// ZoneName implements vm.ZoneNamer.
func (c *cloud) ZoneName(ctx context.Context, region, id string) (string, error) {
	zones, err := c.zonesOf(ctx, region)
	if i := slices.IndexFunc(zones, func(z types.AvailabilityZone) bool { return aws.ToString(z.ZoneId) == id }); i >= 0 {
		return aws.ToString(zones[i].ZoneName), nil
	}
	return "", cmp.Or(err, provider.Errorf(provider.ThisZone, "this account does not have the zone"))
}
