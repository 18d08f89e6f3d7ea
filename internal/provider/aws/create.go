package aws

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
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
	if lacksImage(offer.Accelerator) {
		vm.NoteNoDriver(offer)
	}
	if req.Resources.LocalDisk != (task.LocalDisk{}) && hasOldLocalDisks(offer.InstanceType) {
		return fmt.Errorf("cannot honour %s on %s, whose disks are not NVMe; ask for nvme", task.SettingLocalDisk, offer.InstanceType)
	}
	vm.NoteLocalDisk(req, offer)
	if usesEFA(req) && req.Resources.Image.Container != "" {
		offer.Notes = append(offer.Notes, "For NCCL to use EFA, the container image needs libfabric and aws-ofi-nccl.")
	}
	return c.admitSSM(offer)
}

// hasOldLocalDisks reports whether a type's solid-state disks would have to be asked for one by one, and have no name to find them by.
func hasOldLocalDisks(instanceType string) bool {
	return catalog.Families("c3.", "i2.", "m3.", "r3.", "x1.", "x1e.")(instanceType)
}

// ExtraSetup implements vm.MachineSetupProvider.
func (c *cloud) ExtraSetup(order vm.Order) vm.MachineSetup {
	return vm.LocalDiskSetup(order, "/dev/disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_*").Then(efaSetup(order))
}

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	create, err := c.PrepareBatch(ctx, order)
	return create.One, err
}

// PrepareBatch implements vm.BatchPreparer.
func (c *cloud) PrepareBatch(ctx context.Context, order vm.Order) (vm.CreateBatch, error) {
	if err := checkSSMProfile(order); err != nil {
		return nil, err
	}
	client, err := c.ec2(ctx, order.Ref.Region)
	if err != nil {
		return nil, err
	}
	request, err := c.prepareRequest(ctx, client, order)
	if err != nil {
		return nil, err
	}
	attempt := rand.Text()
	return func(ctx context.Context, names []string) error {
		own, count, shown := *request, int32(len(names)), names[0]
		if count > 1 { // they all get the same tags, and differ in their launch index
			shown = vm.Label(order.Ref)
		}
		own.MinCount, own.MaxCount, own.ClientToken = &count, &count, new(fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, attempt, names))))
		own.TagSpecifications = []types.TagSpecification{
			{ResourceType: types.ResourceTypeInstance, Tags: append(tags(order, shown), types.Tag{Key: new(machineTag), Value: &names[0]})},
			{ResourceType: types.ResourceTypeVolume, Tags: tags(order, shown)},
		}
		return classify("creating "+order.Offer.InstanceType, vm.Retry(ctx, appearsWithin, isNewGroup, func() error {
			_, err := client.RunInstances(ctx, &own)
			return err
		}))
	}, nil
}

// prepareRequest makes and finds what a request for instances refers to.
func (c *cloud) prepareRequest(ctx context.Context, client *ec2.Client, order vm.Order) (*ec2.RunInstancesInput, error) {
	var (
		image         types.Image
		cards         efaCards
		subnet, group string
		placement     *types.Placement
		reservation   *types.CapacityReservation
		steps         errgroup.Group
	)
	steps.Go(func() (err error) { image, err = c.findImage(ctx, client, order); return err })
	steps.Go(func() (err error) { cards, err = c.findEFACards(ctx, client, order); return err })
	steps.Go(func() (err error) { subnet, group, err = c.prepareNetwork(ctx, client, order); return err })
	if len(order.Existing) < order.Request.NumNodes {
		steps.Go(func() (err error) { placement, err = preparePlacement(ctx, client, order); return err })
		steps.Go(func() (err error) { reservation, err = c.findReservation(ctx, order.Offer); return err })
	}
	if err := steps.Wait(); err != nil {
		return nil, err
	}

	order.DiskGB = max(order.DiskGB, rootSizeGB(image)) // AWS refuses a disk that is smaller than its image
	order.NewUser = c.settings().sshUser
	request := &ec2.RunInstancesInput{
		InstanceType: types.InstanceType(order.Offer.InstanceType), ImageId: image.ImageId, IamInstanceProfile: instanceProfile(order),
		NetworkInterfaces: cards.interfaces(subnet, group, !order.Settings.UseInternalIPs), Placement: placement,
		BlockDeviceMappings: []types.BlockDeviceMapping{{DeviceName: image.RootDeviceName, Ebs: c.bootDisk(order)}},
		UserData:            new(base64.StdEncoding.EncodeToString([]byte(order.CloudInit()))),
		// The second hop lets a task's own containers reach the instance's role.
		MetadataOptions: &types.InstanceMetadataOptionsRequest{HttpTokens: types.HttpTokensStateRequired, HttpPutResponseHopLimit: new(int32(2))},
	}
	if order.Offer.Spot {
		request.InstanceMarketOptions = &types.InstanceMarketOptionsRequest{MarketType: types.MarketTypeSpot}
	} else if reservation != nil {
		target(request, reservation)
	}
	return request, nil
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
	switch identity, role := order.Settings.RemoteIdentity.For(order.Ref.Name), clusterRole(order.Ref); {
	case slices.ContainsFunc(order.Existing, func(m vm.Machine) bool { return nameIn(m.Principal) == role }):
		return &types.IamInstanceProfileSpecification{Name: &role} // a new worker mounts the head's buckets as soon as it is up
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
