package aws

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// releasedWithin is how long an instance that is shutting down can still hold a group. Large GPU instances take many minutes.
const releasedWithin = 20 * time.Minute

func ofCluster(ref provider.Ref) types.Filter { return filter("tag:"+vm.ClusterLabel, ref.CloudName) }

// Sweep covers every zone of the region, as a launch may have tried several.
func (c *cloud) Sweep(ctx context.Context, ref provider.Ref) error {
	client, err := c.ec2(ctx, ref.Region)
	if err != nil {
		return err
	}
	defer c.groups.Forget()
	var errs [3]error
	var removals sync.WaitGroup
	removals.Go(func() { errs[0] = c.sweepSecurityGroups(ctx, client, ref) })
	removals.Go(func() { errs[1] = sweepPlacementGroups(ctx, client, ref) })
	removals.Go(func() { errs[2] = sweepAddresses(ctx, client, ref) })
	removals.Wait()
	return errors.Join(errs[:]...)
}

func (c *cloud) sweepSecurityGroups(ctx context.Context, client *ec2.Client, ref provider.Ref) error {
	groups, err := groupsOf(ctx, client, ref)
	for _, group := range groups {
		if tagOf(group.Tags, roleTag) != "" { // the role goes first, as only that tag tells of it
			if err := c.deleteRole(ctx, clusterRole(ref)); err != nil {
				return err
			}
		}
		vacate := sync.OnceFunc(func() { vacateGroup(ctx, client, ref, aws.ToString(group.VpcId)) })
		err := vm.Retry(ctx, releasedWithin, func(err error) bool { return is(err, "DependencyViolation") }, func() error {
			_, err := client.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: group.GroupId})
			if is(err, "DependencyViolation") {
				vacate()
			}
			return err
		})
		if err != nil && !isNewGroup(err) {
			return classify("deleting the security group", err)
		}
	}
	return err
}

// vacateGroup moves the instances that are shutting down to the VPC's default group, so that the cluster's
// own can be deleted without waiting for them. A failure only means that wait.
func vacateGroup(ctx context.Context, client *ec2.Client, ref provider.Ref, vpc string) {
	usual, _ := findGroups(ctx, client, filter("vpc-id", vpc), filter("group-name", "default"))
	if len(usual) == 0 {
		return
	}
	instances, _ := findInstances(ctx, client, ofCluster(ref), filter("instance-state-name", string(types.InstanceStateNameShuttingDown)))
	for i := range instances {
		for j := range instances[i].NetworkInterfaces {
			_, err := client.ModifyNetworkInterfaceAttribute(ctx, &ec2.ModifyNetworkInterfaceAttributeInput{
				NetworkInterfaceId: instances[i].NetworkInterfaces[j].NetworkInterfaceId, Groups: []string{aws.ToString(usual[0].GroupId)},
			})
			if isDenied(err) {
				return
			}
		}
	}
}

// sweepPlacementGroups has to wait for the instances, as one that is shutting down cannot leave its group.
func sweepPlacementGroups(ctx context.Context, client *ec2.Client, ref provider.Ref) error {
	found, err := client.DescribePlacementGroups(ctx, &ec2.DescribePlacementGroupsInput{Filters: []types.Filter{ofCluster(ref)}})
	if isDenied(err) { // a group costs nothing, so it must not keep a cluster on record
		return nil
	} else if err != nil {
		return classify("looking for placement groups", err)
	}
	for _, group := range found.PlacementGroups {
		err := vm.Retry(ctx, releasedWithin, func(err error) bool { return is(err, "InvalidPlacementGroup.InUse") }, func() error {
			_, err := client.DeletePlacementGroup(ctx, &ec2.DeletePlacementGroupInput{GroupName: group.GroupName})
			return err
		})
		if err != nil && !isNewGroup(err) {
			return classify("deleting the placement group", err)
		}
	}
	return nil
}

func sweepAddresses(ctx context.Context, client *ec2.Client, ref provider.Ref) error {
	found, err := client.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{Filters: []types.Filter{ofCluster(ref)}})
	if isDenied(err) { // such credentials have allocated none, as that begins with the same call
		return nil
	} else if err != nil {
		return classify("looking for Elastic IPs", err)
	}
	for i := range found.Addresses {
		address := &found.Addresses[i]
		if address.AssociationId != nil { // if this fails, the address is free once its instance is gone
			_, _ = client.DisassociateAddress(ctx, &ec2.DisassociateAddressInput{AssociationId: address.AssociationId})
		}
		err := vm.Retry(ctx, releasedWithin, func(err error) bool { return is(err, "InvalidIPAddress.InUse") }, func() error {
			_, err := client.ReleaseAddress(ctx, &ec2.ReleaseAddressInput{AllocationId: address.AllocationId})
			return err
		})
		if err != nil && !is(err, "InvalidAllocationID.NotFound") {
			return classify("releasing an Elastic IP", err)
		}
	}
	return nil
}
