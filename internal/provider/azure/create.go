package azure

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"
	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// sizeTimeout is short, as a machine can do without accelerated networking.
const sizeTimeout = 10 * time.Second

// groundwork is what a cluster's machines are made on.
type groundwork struct {
	subnetID                  string
	accelerated, hasAddresses bool
}

// layGroundwork makes at once all that needs only the group.
func (c *cloud) layGroundwork(ctx context.Context, s *site, order vm.Order) (ground groundwork, _ error) {
	if _, err := c.networks.Make(order.Ref, s.id(), "", func() (string, error) { return "", s.makeGroup(ctx, order) }); err != nil {
		return ground, err
	}
	var steps errgroup.Group
	steps.SetLimit(16)
	steps.Go(func() (err error) {
		shape := fmt.Sprint(order.Request.Resources.Ports, order.Settings.VPCNames)
		ground.subnetID, err = c.networks.Make(order.Ref, s.own(networkKind, ""), shape, func() (string, error) {
			return s.prepareNetwork(ctx, order)
		})
		return err
	})
	steps.Go(func() error {
		ctx, cancel := context.WithTimeout(ctx, sizeTimeout)
		defer cancel()
		size, _ := c.size(ctx, s, order.Offer)
		ground.accelerated = size.capability("AcceleratedNetworkingEnabled") == "True"
		return nil
	})
	if joinsInfiniBand(order) {
		steps.Go(func() error { return s.makeAvailabilitySet(ctx, order) })
	}
	if wantsOwnIdentity(order) {
		steps.Go(func() error { return s.makeIdentity(ctx, order) })
	}
	ground.hasAddresses = len(order.Existing) == 0 && !order.Ahead
	for index := 0; ground.hasAddresses && index < order.Request.NumNodes; index++ {
		steps.Go(func() error {
			_ = s.makeAddress(ctx, order, vm.MachineName(order.Ref, index)) // connect tries again, and says what is wrong
			return nil
		})
	}
	err := steps.Wait()
	return ground, err
}

// connect makes the interface of the machine of that name. Its address may be missing even if it has just been made,
// as it goes with any earlier machine of that name.
func (s *site) connect(ctx context.Context, order vm.Order, name string, ground groundwork) error {
	if ground.hasAddresses && s.makeInterface(ctx, order, name, ground.subnetID, ground.accelerated) == nil {
		return nil
	}
	if err := s.makeAddress(ctx, order, name); err != nil {
		return err
	}
	return s.makeInterface(ctx, order, name, ground.subnetID, ground.accelerated)
}

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	s, err := c.siteOf(order.Ref)
	if err != nil {
		return nil, err
	}
	if _, err := s.describeWanted(order, ""); err != nil {
		return nil, provider.WithDefaultScope(provider.ThisProvider, err)
	}
	ground, err := c.layGroundwork(ctx, s, order)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, name string) error {
		if err := s.connect(ctx, order, name, ground); err != nil {
			return err
		}
		wanted, _ := s.describeWanted(order, name) // it has been checked
		poller, err := s.machines.BeginCreateOrUpdate(ctx, s.group, name, wanted, nil)
		if _, err = finish(ctx, poller, err); err != nil {
			return classify("creating "+order.Offer.InstanceType, err)
		}
		// The machine is there now, so nothing would repeat these two.
		return provider.WithDefaultScope(provider.ThisOffer, errors.Join(s.raiseDiskTier(ctx, order, name), s.addDriver(ctx, order, name)))
	}, nil
}

func (s *site) describeWanted(order vm.Order, name string) (armcompute.VirtualMachine, error) {
	image, imageErr := parseImage(cmp.Or(order.Image, defaultImage(order)))
	disk, diskErr := diskType(order.Offer.InstanceType, order.Request.Resources.DiskTier)
	identity, identityErr := s.identity(order)
	if usesHPCImage(order) {
		order.DiskGB = max(order.DiskGB, hpcImageGB)
	}
	properties := &armcompute.VirtualMachineProperties{
		HardwareProfile: &armcompute.HardwareProfile{VMSize: new(armcompute.VirtualMachineSizeTypes(order.Offer.InstanceType))},
		StorageProfile: &armcompute.StorageProfile{ImageReference: image, OSDisk: &armcompute.OSDisk{
			Name: new(name + s.suffix), CreateOption: new(armcompute.DiskCreateOptionTypesFromImage),
			DeleteOption: new(armcompute.DiskDeleteOptionTypesDelete),
			DiskSizeGB:   new(int32(order.DiskGB)), ManagedDisk: &armcompute.ManagedDiskParameters{StorageAccountType: &disk},
		}},
		NetworkProfile: &armcompute.NetworkProfile{NetworkInterfaces: []*armcompute.NetworkInterfaceReference{{
			ID:         new(s.own(interfaceKind, name)),
			Properties: &armcompute.NetworkInterfaceReferenceProperties{DeleteOption: new(armcompute.DeleteOptionsDelete)},
		}}},
		OSProfile: &armcompute.OSProfile{
			ComputerName: &name, AdminUsername: new(user), CustomData: new(base64.StdEncoding.EncodeToString([]byte(order.CloudInit()))),
			LinuxConfiguration: &armcompute.LinuxConfiguration{DisablePasswordAuthentication: new(true), SSH: &armcompute.SSHConfiguration{
				PublicKeys: []*armcompute.SSHPublicKey{{Path: new("/home/" + user + "/.ssh/authorized_keys"), KeyData: &order.PublicKey}},
			}},
		},
	}
	if order.Offer.Spot { // -1 is the on-demand price, so only a lack of capacity evicts it
		properties.Priority = new(armcompute.VirtualMachinePriorityTypesSpot)
		properties.EvictionPolicy = new(armcompute.VirtualMachineEvictionPolicyTypesDelete)
		properties.BillingProfile = &armcompute.BillingProfile{MaxPrice: new(-1.0)}
	}
	if joinsInfiniBand(order) {
		properties.AvailabilitySet = &armcompute.SubResource{ID: new(s.own(setKind, vm.Label(order.Ref)))}
	}
	if order.Image == "" && (order.Offer.Accelerator.Count > 0 || usesHPCImage(order)) { // Secure Boot would refuse their drivers
		properties.SecurityProfile = &armcompute.SecurityProfile{SecurityType: new(armcompute.SecurityTypesStandard)}
	}
	wanted := armcompute.VirtualMachine{Location: &order.Ref.Region, Tags: tagsOf(order), Identity: identity, Properties: properties}
	return wanted, errors.Join(imageErr, diskErr, identityErr)
}

func diskType(size, tier string) (armcompute.StorageAccountTypes, error) {
	premium := strings.Contains(sizeFeatures(size), "s") || strings.HasPrefix(size, "Standard_DS") || strings.HasPrefix(size, "Standard_GS")
	switch {
	case tier == "ultra":
		return "", errors.New("cannot honour disk_tier: ultra, as Azure cannot boot from such a disk")
	case tier == "low":
		return armcompute.StorageAccountTypesStandardLRS, nil
	case premium:
		return armcompute.StorageAccountTypesPremiumLRS, nil
	case tier == "" || tier == "best":
		return armcompute.StorageAccountTypesStandardSSDLRS, nil
	}
	return "", fmt.Errorf("cannot honour disk_tier: %s, as %s takes no premium disk", tier, size)
}

// raiseDiskTier gives a disk the speed of one of 4 TB. That cannot be asked for with the machine.
func (s *site) raiseDiskTier(ctx context.Context, order vm.Order, name string) error {
	tier := order.Request.Resources.DiskTier
	if kind, _ := diskType(order.Offer.InstanceType, tier); tier != "high" && tier != "best" ||
		kind != armcompute.StorageAccountTypesPremiumLRS {
		return nil
	}
	change := armresources.GenericResource{Properties: armcompute.DiskUpdateProperties{Tier: new("P50")}}
	poller, err := s.resources.BeginUpdateByID(ctx, s.own(diskKind, name)[1:], versionOf(diskKind), change, nil)
	_, err = finish(ctx, poller, err)
	return classify("raising the disk's tier", err)
}

// needsDriver reports whether the image for GPUs will not do: it cannot boot the oldest sizes, and has no GRID driver.
func needsDriver(order vm.Order) bool {
	gpu := order.Offer.Accelerator.Name
	return order.Image == "" && accelerator.Maker(gpu) == "nvidia" && (order.Generation == "V1" || gpu == "A10" || gpu == "M60")
}

const (
	hpcFamily = "microsoft-dsvm:ubuntu-hpc:2204"
	// hpcImageGB is the size of Microsoft's HPC images. Azure refuses a smaller disk.
	hpcImageGB = 64
)

// hpcImage returns the build of Microsoft's HPC image that has the driver of a GPU, if there is one.
func hpcImage(gpu string) string {
	switch {
	case accelerator.NeedsClosedDriver(gpu):
		return hpcFamily + "-v100"
	case accelerator.Maker(gpu) == "nvidia":
		return hpcFamily
	case strings.HasPrefix(gpu, "MI3"):
		return hpcFamily + "-rocm"
	}
	return ""
}

func usesHPCImage(order vm.Order) bool {
	if order.Offer.Accelerator.Count == 0 { // the image also has the driver for InfiniBand
		return order.Image == "" && joinsInfiniBand(order) && order.Generation != "V1"
	}
	return order.Image == "" && hpcImage(order.Offer.Accelerator.Name) != "" && !needsDriver(order)
}

func (s *site) addDriver(ctx context.Context, order vm.Order, name string) error {
	if !needsDriver(order) {
		return nil
	}
	extension := armcompute.VirtualMachineExtensionProperties{
		Publisher: new("Microsoft.HpcCompute"), Type: new("NvidiaGpuDriverLinux"), TypeHandlerVersion: new("1.9"),
		AutoUpgradeMinorVersion: new(true),
	}
	if order.Offer.Accelerator.Name == "M60" { // later GRID drivers have dropped it
		extension.Settings = map[string]string{"driverVersion": "535.161"}
	}
	_, err := put(ctx, s, s.id(machineKind, name, "extensions", "driver"), placed(order, extension))
	return classify("installing the GPU driver", err)
}

func defaultImage(order vm.Order) string {
	const ubuntu = "canonical:0001-com-ubuntu-server-jammy:22_04-lts"
	switch {
	case usesHPCImage(order):
		return cmp.Or(hpcImage(order.Offer.Accelerator.Name), hpcFamily)
	case order.Arch == "arm64":
		return ubuntu + "-arm64"
	case order.Generation == "V1":
		return ubuntu
	}
	return ubuntu + "-gen2"
}

func parseImage(image string) (*armcompute.ImageReference, error) {
	switch parts, lower := append(strings.Split(image, ":"), "latest"), strings.ToLower(image); {
	case strings.HasPrefix(lower, "/communitygalleries/"):
		return &armcompute.ImageReference{CommunityGalleryImageID: &image}, nil
	case strings.HasPrefix(lower, "/subscriptions/"):
		return &armcompute.ImageReference{ID: &image}, nil
	case len(parts) == 4 || len(parts) == 5:
		return &armcompute.ImageReference{Publisher: &parts[0], Offer: &parts[1], SKU: &parts[2], Version: &parts[3]}, nil
	}
	return nil, fmt.Errorf(
		"image_id %q is no Azure image; write PUBLISHER:OFFER:SKU[:VERSION], or an id that starts with /subscriptions/ or /CommunityGalleries/",
		image)
}
