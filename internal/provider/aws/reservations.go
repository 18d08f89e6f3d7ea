package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// blockEndsEarly is how long before the end of a capacity block AWS starts to terminate its instances.
const blockEndsEarly = 30 * time.Minute

// UsesReservations implements vm.ReservationLister.
func (c *cloud) UsesReservations(provider.Request) bool {
	return c.settings().prioritizeReservations || len(c.settings().reservations) > 0
}

// Reservations implements vm.ReservationLister. An id does not say its region, so it asks them all.
func (c *cloud) Reservations(ctx context.Context, region string) (usable []vm.Reservation, err error) {
	regions := []string{region}
	if region == "" {
		if regions, err = c.Regions(ctx); err != nil {
			return nil, err
		}
	}
	found, errs := make([][]types.CapacityReservation, len(regions)), make([]error, len(regions))
	var asking sync.WaitGroup
	for i, region := range regions {
		asking.Go(func() { found[i], errs[i] = c.reservationsIn(ctx, region) })
	}
	asking.Wait()
	for i, region := range regions {
		for j := range found[i] {
			if r := &found[i][j]; c.mayUse(r) {
				usable = append(usable, describeReservation(region, r))
			}
		}
	}
	if slices.Contains(errs, nil) { // many organisations forbid most regions
		errs = slices.DeleteFunc(errs, isDenied)
	}
	return usable, classify("listing reservations", cmp.Or(errs...))
}

func (c *cloud) reservationsIn(ctx context.Context, region string) ([]types.CapacityReservation, error) {
	return c.reservations.Get(region, func() (all []types.CapacityReservation, _ error) {
		client, err := c.ec2(ctx, region)
		if err != nil {
			return nil, err
		}
		pages := ec2.NewDescribeCapacityReservationsPaginator(client, &ec2.DescribeCapacityReservationsInput{
			Filters: []types.Filter{filter("state", "active")},
		})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			all = append(all, page.CapacityReservations...)
		}
		return all, nil
	})
}

func isBlock(r *types.CapacityReservation) bool {
	return r.ReservationType == types.CapacityReservationTypeCapacityBlock
}

// mayUse allows a reservation that must be targeted only if the config names it, as it may be kept for someone else.
func (c *cloud) mayUse(r *types.CapacityReservation) bool {
	switch {
	case r.OutpostArn != nil, aws.ToBool(r.Interruptible), isBlock(r) && time.Until(aws.ToTime(r.EndDate)) < blockEndsEarly:
		return false
	case slices.Contains(c.settings().reservations, aws.ToString(r.CapacityReservationId)):
		return true
	}
	return r.InstanceMatchCriteria == types.InstanceMatchCriteriaOpen && r.Tenancy != types.CapacityReservationTenancyDedicated &&
		r.InstancePlatform == types.CapacityReservationInstancePlatformLinuxUnix
}

func describeReservation(region string, r *types.CapacityReservation) vm.Reservation {
	described := vm.Reservation{
		ID: aws.ToString(r.CapacityReservationId), Region: region, Zone: aws.ToString(r.AvailabilityZoneId),
		InstanceType: aws.ToString(r.InstanceType), Free: int(aws.ToInt32(r.AvailableInstanceCount)),
	}
	const layout = "2006-01-02 15:04 MST"
	end := aws.ToTime(r.EndDate).UTC()
	if isBlock(r) {
		described.Note = fmt.Sprintf("It is a capacity block, so AWS terminates the instances at %s.", end.Add(-blockEndsEarly).Format(layout))
	} else if r.EndDate != nil {
		described.Note = fmt.Sprintf("It ends at %s, after which the instances are billed on demand.", end.Format(layout))
	}
	return described
}

// findReservation returns the reservation of an offer, or nil if the offer has none.
func (c *cloud) findReservation(ctx context.Context, offer provider.Offer) (*types.CapacityReservation, error) {
	if offer.Reservation == "" {
		return nil, nil
	}
	active, err := c.reservationsIn(ctx, offer.Region)
	if err != nil {
		return nil, classify("reading the reservation", err)
	}
	for i := range active {
		if aws.ToString(active[i].CapacityReservationId) == offer.Reservation {
			return &active[i], nil
		}
	}
	return nil, &provider.Error{Scope: provider.ThisOffer, Err: errors.New("the reservation " + offer.Reservation + " has ended")}
}

// target makes a request take its instances from a reservation, or fail. It never falls back to on-demand ones.
func target(request *ec2.RunInstancesInput, r *types.CapacityReservation) {
	request.CapacityReservationSpecification = &types.CapacityReservationSpecification{
		CapacityReservationTarget: &types.CapacityReservationTarget{CapacityReservationId: r.CapacityReservationId},
	}
	request.Placement = &types.Placement{Tenancy: types.Tenancy(r.Tenancy)}
	if arn := aws.ToString(r.PlacementGroupArn); arn != "" {
		request.Placement.GroupName = new(nameIn(arn))
	}
	if isBlock(r) {
		request.InstanceMarketOptions = &types.InstanceMarketOptionsRequest{MarketType: types.MarketTypeCapacityBlock}
	}
}
