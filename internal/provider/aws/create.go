package aws

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// The accounts that publish the default images.
const (
	canonical = "099720109477"
	// deepLearning is an alias, as the account's number differs in the regions that must be enabled.
	deepLearning = "amazon"
)

// sharedProfile is the instance profile that SkyPilot makes for SERVICE_ACCOUNT.
const sharedProfile = "skypilot-v1"

// CheckOffer implements vm.OfferChecker.
func (c *cloud) CheckOffer(req provider.Request, offer *provider.Offer) error {
	for key, value := range req.Resources.Labels {
		if strings.HasPrefix(strings.ToLower(key), "aws:") || len(key) > 128 || len(value) > 256 {
			return fmt.Errorf("the label %q is no valid tag: a key has at most 128 characters and does not start with aws:, and a value at most 256",
				key)
		}
	}
	if lacksImage(offer.Accelerator.Name) {
		vm.NoteNoDriver(offer)
	}
	return c.admitSSM(offer)
}

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	if err := checkSSMProfile(order); err != nil {
		return nil, err
	}
	client, err := c.ec2(ctx, order.Ref.Region)
	if err != nil {
		return nil, err
	}
	var image types.Image
	var interfaces []types.InstanceNetworkInterfaceSpecification
	var lookups errgroup.Group
	lookups.Go(func() (err error) { image, err = findImage(ctx, client, order); return err })
	lookups.Go(func() (err error) { interfaces, err = c.networkInterfaces(ctx, client, order); return err })
	if err := lookups.Wait(); err != nil {
		return nil, err
	}

	order.DiskGB = max(order.DiskGB, rootSizeGB(image)) // AWS refuses a disk that is smaller than its image
	order.NewUser = c.settings().sshUser
	request := ec2.RunInstancesInput{
		MinCount: new(int32(1)), MaxCount: new(int32(1)), InstanceType: types.InstanceType(order.Offer.InstanceType),
		ImageId: image.ImageId, NetworkInterfaces: interfaces, IamInstanceProfile: instanceProfile(order),
		BlockDeviceMappings: []types.BlockDeviceMapping{{DeviceName: image.RootDeviceName, Ebs: c.bootDisk(order)}},
		UserData:            new(base64.StdEncoding.EncodeToString([]byte(order.CloudInit()))),
		// The second hop lets a task's own containers reach the instance's role.
		MetadataOptions: &types.InstanceMetadataOptionsRequest{HttpTokens: types.HttpTokensStateRequired, HttpPutResponseHopLimit: new(int32(2))},
	}
	if order.Offer.Spot {
		request.InstanceMarketOptions = &types.InstanceMarketOptionsRequest{MarketType: types.MarketTypeSpot}
	}
	attempt := rand.Text()
	return func(ctx context.Context, name string) error {
		own := request
		own.ClientToken = new(fmt.Sprintf("%x", sha256.Sum256([]byte(attempt+name))))
		own.TagSpecifications = []types.TagSpecification{
			{ResourceType: types.ResourceTypeInstance, Tags: append(tags(order, name), types.Tag{Key: new(machineTag), Value: &name})},
			{ResourceType: types.ResourceTypeVolume, Tags: tags(order, name)},
		}
		return classify("creating "+order.Offer.InstanceType, vm.Retry(ctx, appearsWithin, isNewGroup, func() error {
			_, err := client.RunInstances(ctx, &own)
			return err
		}))
	}, nil
}

func tags(order vm.Order, name string) []types.Tag {
	labels := map[string]string{"Name": name}
	maps.Copy(labels, order.Labels)
	delete(labels, machineTag)
	delete(labels, ssmTag)
	if usesSSM(order.Ref.Place) {
		labels[ssmTag] = "true"
	}
	var all []types.Tag
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		all = append(all, types.Tag{Key: &key, Value: new(labels[key])})
	}
	return all
}

func instanceProfile(order vm.Order) *types.IamInstanceProfileSpecification {
	switch identity := order.Settings.RemoteIdentity.For(order.Ref.Name); {
	case identity == "" || identity == config.LocalCredentials || identity == config.NoUpload:
		return nil
	case identity == config.ServiceAccount:
		return &types.IamInstanceProfileSpecification{Name: new(sharedProfile)}
	case strings.HasPrefix(identity, "arn:"):
		return &types.IamInstanceProfileSpecification{Arn: &identity}
	default:
		return &types.IamInstanceProfileSpecification{Name: &identity}
	}
}

func rootSizeGB(image types.Image) int {
	for _, device := range image.BlockDeviceMappings {
		if device.Ebs != nil && aws.ToString(device.DeviceName) == aws.ToString(image.RootDeviceName) {
			return int(aws.ToInt32(device.Ebs.VolumeSize))
		}
	}
	return 0
}

func (c *cloud) bootDisk(order vm.Order) *types.EbsBlockDevice {
	disk := &types.EbsBlockDevice{VolumeSize: new(int32(order.DiskGB)), DeleteOnTermination: new(true), VolumeType: types.VolumeTypeGp3}
	if c.settings().diskEncrypted { // false would fail in an account that encrypts by default
		disk.Encrypted = new(true)
	}
	switch order.Request.Resources.DiskTier {
	case "low":
		disk.VolumeType = types.VolumeTypeStandard
	case "high":
		disk.Iops, disk.Throughput = new(int32(7000)), new(int32(437))
	case "ultra", "best":
		disk.VolumeType, disk.Iops = types.VolumeTypeIo2, new(int32(20000))
	default:
		disk.Iops, disk.Throughput = new(int32(3500)), new(int32(218))
	}
	return disk
}

// lacksImage reports whether no default image has the driver of an accelerator.
func lacksImage(device string) bool {
	maker := accelerator.Maker(device)
	return maker == "amd" || maker == "intel"
}

// defaultImage names the images of which the newest is used.
func defaultImage(order vm.Order) (owner, pattern string) {
	switch device := strings.ToUpper(order.Offer.Accelerator.Name); {
	case device == "", lacksImage(device):
		return canonical, "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-" + order.Arch + "-server-*"
	case strings.HasPrefix(device, "INFERENTIA"), strings.HasPrefix(device, "TRAINIUM"):
		return deepLearning, "Deep Learning Base Neuron AMI (Ubuntu 22.04) *"
	case accelerator.NeedsClosedDriver(device):
		return deepLearning, "Deep Learning Base Proprietary Nvidia Driver GPU AMI (Ubuntu 20.04) *"
	case order.Arch == "arm64":
		return deepLearning, "Deep Learning ARM64 Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04) *"
	}
	return deepLearning, "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04) *"
}

func findImage(ctx context.Context, client *ec2.Client, order vm.Order) (types.Image, error) {
	owner, pattern := defaultImage(order)
	query := &ec2.DescribeImagesInput{Owners: []string{owner}, Filters: []types.Filter{filter("name", pattern), filter("state", "available")}}
	if order.Image != "" {
		query = &ec2.DescribeImagesInput{ImageIds: []string{order.Image}}
	}
	found, err := client.DescribeImages(ctx, query)
	if err != nil {
		return types.Image{}, classify("looking for the image", err)
	} else if len(found.Images) == 0 {
		return types.Image{}, provider.Errorf(provider.ThisTypeInRegion, "it has no image %q; name one in image_id", cmp.Or(order.Image, pattern))
	}
	return slices.MaxFunc(found.Images, func(a, b types.Image) int {
		return cmp.Compare(aws.ToString(a.CreationDate), aws.ToString(b.CreationDate))
	}), nil
}

func (c *cloud) networkInterfaces(
	ctx context.Context, client *ec2.Client, order vm.Order,
) ([]types.InstanceNetworkInterfaceSpecification, error) {
	subnet, err := findSubnet(ctx, client, order)
	if err != nil {
		return nil, err
	}
	group, err := c.securityGroup(ctx, client, order, aws.ToString(subnet.VpcId))
	if err != nil {
		return nil, err
	}
	first := types.InstanceNetworkInterfaceSpecification{
		DeviceIndex: new(int32(0)), SubnetId: subnet.SubnetId, Groups: []string{group}, DeleteOnTermination: new(true),
	}
	cards := int32(0)
	if order.Request.Resources.NetworkTier == "best" {
		if cards, err = efaCards(ctx, client, order.Offer.InstanceType); err != nil {
			return nil, err
		}
		first.InterfaceType = new("efa")
	}
	// AWS gives no public address to an instance with several interfaces.
	if cards < 2 || !order.Settings.UseInternalIPs {
		first.AssociatePublicIpAddress = new(!order.Settings.UseInternalIPs)
		return []types.InstanceNetworkInterfaceSpecification{first}, nil
	}
	interfaces := slices.Repeat([]types.InstanceNetworkInterfaceSpecification{first}, int(cards))
	for card := int32(1); card < cards; card++ {
		interfaces[card].NetworkCardIndex, interfaces[card].DeviceIndex = &card, new(int32(1))
	}
	return interfaces, nil
}

func efaCards(ctx context.Context, client *ec2.Client, instanceType string) (int32, error) {
	found, err := client.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{
		InstanceTypes: []types.InstanceType{types.InstanceType(instanceType)},
	})
	if err != nil {
		return 0, classify("asking about EFA", err)
	}
	for _, described := range found.InstanceTypes {
		if network := described.NetworkInfo; network != nil && aws.ToBool(network.EfaSupported) {
			return aws.ToInt32(cmp.Or(network.EfaInfo, &types.EfaInfo{}).MaximumEfaInterfaces), nil
		}
	}
	return 0, &provider.Error{
		Scope: provider.ThisTypeAnywhere, Err: errors.New("cannot honour network_tier: best, as " + instanceType + " has no EFA"),
	}
}
