package aws

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// addressedWithin is how long an address that AWS has agreed to assign may take to be listed.
const addressedWithin = 15 * time.Second

func usesEFA(req provider.Request) bool { return req.Resources.NetworkTier == "best" }

// installEFA adds libfabric and NCCL's plugin to plain Ubuntu. The Deep Learning images have them.
// The limit on locked memory that it raises would hold only from the next login, so it raises this login's too.
const installEFA = `set -e
[ ! -d /opt/amazon/efa ] || exit 0
cloud-init status --wait >/dev/null || true # it rewrites apt's sources at the first boot
cd "$(mktemp -d)"
curl --fail --silent --show-error --retry 3 --output efa.tar.gz https://efa-installer.amazonaws.com/aws-efa-installer-latest.tar.gz
tar -xzf efa.tar.gz
cd aws-efa-installer
$sudo ./efa_installer.sh --yes >&2
$sudo prlimit --pid $PPID --memlock=unlimited`

func efaSetup(order vm.Order) (setup vm.MachineSetup) {
	if !usesEFA(order.Request) {
		return setup
	}
	setup.RunOptions = []string{"--device=/dev/infiniband", "--cap-add=IPC_LOCK", "--ulimit=memlock=-1", "--ulimit=stack=67108864"}
	if owner, _ := defaultImage(order); owner == canonical && order.Image == "" {
		setup.Name, setup.Script = "EFA", installEFA
	}
	return setup
}

// efaCards is the network cards of an instance type, and how many of them can have an EFA.
type efaCards struct{ cards, efas int32 }

// findEFACards returns the zero value for an order that does not ask for EFA.
func (c *cloud) findEFACards(ctx context.Context, client *ec2.Client, order vm.Order) (efaCards, error) {
	if !usesEFA(order.Request) {
		return efaCards{}, nil
	}
	instanceType := order.Offer.InstanceType
	return c.cards.Get(order.Ref.Region+" "+instanceType, func() (efaCards, error) {
		found, err := client.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{
			InstanceTypes: []types.InstanceType{types.InstanceType(instanceType)},
		})
		if err != nil {
			return efaCards{}, classify("asking about EFA", err)
		}
		for i := range found.InstanceTypes {
			if network := found.InstanceTypes[i].NetworkInfo; network != nil && aws.ToBool(network.EfaSupported) {
				return efaCardsOf(network), nil
			}
		}
		return efaCards{}, provider.Errorf(provider.ThisTypeAnywhere, "cannot honour network_tier: best, as %s has no EFA", instanceType)
	})
}

func efaCardsOf(network *types.NetworkInfo) efaCards {
	efas := aws.ToInt32(cmp.Or(network.EfaInfo, &types.EfaInfo{}).MaximumEfaInterfaces)
	return efaCards{cards: aws.ToInt32(network.MaximumNetworkCards), efas: max(1, efas)}
}

// interfaces gives an instance every EFA that it can have. Only the first interface carries IP, so it takes one address of the subnet.
func (e efaCards) interfaces(subnet, group string, public bool) []types.InstanceNetworkInterfaceSpecification {
	first := types.InstanceNetworkInterfaceSpecification{
		DeviceIndex: new(int32(0)), SubnetId: &subnet, Groups: []string{group}, DeleteOnTermination: new(true),
	}
	count := max(1, e.efas)
	if e.efas > 1 && e.cards > e.efas { // as on p6-b300, whose first card takes no EFA
		count++
	} else if e.efas > 0 {
		first.InterfaceType = new("efa")
	}
	if count == 1 { // AWS refuses the field in a request for several, so AssignAddress sees to those
		first.AssociatePublicIpAddress = &public
	}
	all := slices.Repeat([]types.InstanceNetworkInterfaceSpecification{first}, int(count))
	for card := int32(1); card < count; card++ {
		all[card].NetworkCardIndex, all[card].DeviceIndex, all[card].InterfaceType = &card, new(int32(1)), new("efa-only")
	}
	return all
}

// preparePlacement makes the group that keeps a cluster's instances close together, or returns nil if it needs none.
// A reservation has decided already where its instances are.
func preparePlacement(ctx context.Context, client *ec2.Client, order vm.Order) (*types.Placement, error) {
	if !usesEFA(order.Request) || order.Request.NumNodes < 2 || order.Offer.Reservation != "" {
		return nil, nil
	}
	name := vm.Label(order.Ref) + "-" + order.Ref.Zone // a group belongs to one zone
	_, err := client.CreatePlacementGroup(ctx, &ec2.CreatePlacementGroupInput{
		GroupName: &name, Strategy: types.PlacementStrategyCluster,
		TagSpecifications: []types.TagSpecification{{ResourceType: types.ResourceTypePlacementGroup, Tags: tags(order, name)}},
	})
	if is(err, "InvalidPlacementGroup.Duplicate") {
		err = nil
	}
	return &types.Placement{GroupName: &name}, classify("creating a placement group", err)
}

var errNoAddress = errors.New("the instance has no public address yet")

// AssignAddress implements vm.AddressAssigner. It tries first for an ordinary public address, which
// goes with the instance. An Elastic IP counts against a small quota, and is billed until it is released.
func (c *cloud) AssignAddress(ctx context.Context, order vm.Order, m vm.Machine) error {
	if !usesEFA(order.Request) || usesSSM(order.Ref.Place) {
		return nil
	}
	client, err := c.ec2(ctx, order.Ref.Region)
	if err != nil {
		return err
	}
	var primary *string
	look := func() error {
		instances, err := findInstances(ctx, client, filter("instance-id", m.ID))
		if err != nil {
			return err
		}
		for i := range instances {
			primary = primaryInterface(&instances[i])
			if aws.ToString(instances[i].PublicIpAddress) != "" {
				return nil
			}
		}
		return errNoAddress
	}
	if err := look(); !errors.Is(err, errNoAddress) || primary == nil {
		return err
	}
	_, err = client.ModifyNetworkInterfaceAttribute(ctx, &ec2.ModifyNetworkInterfaceAttributeInput{
		NetworkInterfaceId: primary, AssociatePublicIpAddress: new(true),
	})
	if err == nil && vm.Retry(ctx, addressedWithin, func(err error) bool { return errors.Is(err, errNoAddress) }, look) == nil {
		return nil
	}
	return associateElasticIP(ctx, client, order, m.Name, primary)
}

func primaryInterface(instance *types.Instance) *string {
	for i := range instance.NetworkInterfaces {
		nic := &instance.NetworkInterfaces[i]
		if at := nic.Attachment; at != nil && aws.ToInt32(at.DeviceIndex) == 0 && aws.ToInt32(at.NetworkCardIndex) == 0 {
			return nic.NetworkInterfaceId
		}
	}
	return nil
}

// associateElasticIP reuses the address of an earlier machine of that name.
func associateElasticIP(ctx context.Context, client *ec2.Client, order vm.Order, machine string, nic *string) error {
	found, err := client.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{
		Filters: []types.Filter{ofCluster(order.Ref), filter("tag:"+machineTag, machine)},
	})
	if err != nil {
		return classify("looking for an Elastic IP", err)
	}
	var allocation *string
	if len(found.Addresses) > 0 {
		allocation = found.Addresses[0].AllocationId
	} else {
		made, err := client.AllocateAddress(ctx, &ec2.AllocateAddressInput{
			Domain: types.DomainTypeVpc, TagSpecifications: []types.TagSpecification{{
				ResourceType: types.ResourceTypeElasticIp, Tags: append(tags(order, machine), types.Tag{Key: new(machineTag), Value: &machine}),
			}},
		})
		if err != nil {
			return classify("allocating an Elastic IP", err)
		}
		allocation = made.AllocationId
	}
	isNew := func(err error) bool { return is(err, "InvalidAllocationID.NotFound") }
	return classify("associating an Elastic IP", vm.Retry(ctx, appearsWithin, isNew, func() error {
		_, err := client.AssociateAddress(ctx, &ec2.AssociateAddressInput{
			AllocationId: allocation, NetworkInterfaceId: nic, AllowReassociation: new(true),
		})
		return err
	}))
}
