package azure

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	s, err := c.siteOf(order.Ref)
	if err != nil {
		return nil, err
	}
	if _, err := s.describeWanted(order, "", ""); err != nil {
		return nil, provider.WithDefaultScope(provider.ThisProvider, err)
	}
	subnetID, err := s.prepareNetwork(ctx, order)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, name string) error {
		interfaceID, err := s.makeInterface(ctx, order, name, subnetID)
		if err != nil {
			return err
		}
		wanted, _ := s.describeWanted(order, name, interfaceID) // it has been checked
		poller, err := s.machines.BeginCreateOrUpdate(ctx, s.group, name, wanted, nil)
		if _, err = finish(ctx, poller, err); err != nil {
			return classify("creating "+order.Offer.InstanceType, err)
		}
		// The machine is there now, so nothing would repeat these two.
		return provider.WithDefaultScope(provider.ThisOffer, errors.Join(s.raiseDiskTier(ctx, order, name), s.addDriver(ctx, order, name)))
	}, nil
}

func (s *site) describeWanted(order vm.Order, name, interfaceID string) (armcompute.VirtualMachine, error) {
	image, imageErr := parseImage(cmp.Or(order.Image, defaultImage(order)))
	disk, diskErr := diskType(order.Offer.InstanceType, order.Request.Resources.DiskTier)
	identity, identityErr := s.identity(order)
	if usesHPCImage(order) {
		order.DiskGB = max(order.DiskGB, hpcImageGB)
	}
	properties := &armcompute.VirtualMachineProperties{
		HardwareProfile: &armcompute.HardwareProfile{VMSize: new(armcompute.VirtualMachineSizeTypes(order.Offer.InstanceType))},
		StorageProfile: &armcompute.StorageProfile{ImageReference: image, OSDisk: &armcompute.OSDisk{
			Name: &name, CreateOption: new(armcompute.DiskCreateOptionTypesFromImage), DeleteOption: new(armcompute.DiskDeleteOptionTypesDelete),
			DiskSizeGB: new(int32(order.DiskGB)), ManagedDisk: &armcompute.ManagedDiskParameters{StorageAccountType: &disk},
		}},
		NetworkProfile: &armcompute.NetworkProfile{NetworkInterfaces: []*armcompute.NetworkInterfaceReference{{
			ID: &interfaceID, Properties: &armcompute.NetworkInterfaceReferenceProperties{DeleteOption: new(armcompute.DeleteOptionsDelete)},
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
	wanted := armcompute.VirtualMachine{Location: &order.Ref.Region, Tags: tagsOf(order), Identity: identity, Properties: properties}
	return wanted, errors.Join(imageErr, diskErr, identityErr)
}

// identity is the user's, or else one of the machine's own, which has no rights until autostop is set.
func (s *site) identity(order vm.Order) (*armcompute.VirtualMachineIdentity, error) {
	id := order.Settings.RemoteIdentity.For(order.Ref.Name)
	switch {
	case slices.Contains([]string{"", config.LocalCredentials, config.NoUpload, config.ServiceAccount}, id):
		return &armcompute.VirtualMachineIdentity{Type: new(armcompute.ResourceIdentityTypeSystemAssigned)}, nil
	case strings.HasPrefix(id, "/"):
	case s.borrowed:
		id = s.id(identityKind, id)
	default:
		return nil, fmt.Errorf(
			"the identity %s cannot be found by its name alone; give its whole id, or set azure.resource_group_vm to its group", id)
	}
	return &armcompute.VirtualMachineIdentity{
		Type:                   new(armcompute.ResourceIdentityTypeUserAssigned),
		UserAssignedIdentities: map[string]*armcompute.UserAssignedIdentitiesValue{id: {}},
	}, nil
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
	poller, err := s.resources.BeginUpdateByID(ctx, s.id(diskKind, name)[1:], versionOf(diskKind), change, nil)
	_, err = finish(ctx, poller, err)
	return classify("raising the disk's tier", err)
}

// needsDriver reports whether the image for GPUs will not do: it cannot boot the oldest sizes, and has no GRID driver.
func needsDriver(order vm.Order) bool {
	gpu := order.Offer.Accelerator.Name
	return order.Image == "" && accelerator.Maker(gpu) == "nvidia" && (order.Generation == "V1" || gpu == "A10" || gpu == "M60")
}

// hpcImageGB is the size of Microsoft's HPC images. Azure refuses a smaller disk.
const hpcImageGB = 64

// hpcImage returns the build of Microsoft's HPC image that has the driver of a GPU, if there is one.
func hpcImage(gpu string) string {
	const family = "microsoft-dsvm:ubuntu-hpc:2204"
	switch {
	case accelerator.NeedsClosedDriver(gpu):
		return family + "-v100"
	case accelerator.Maker(gpu) == "nvidia":
		return family
	case strings.HasPrefix(gpu, "MI3"):
		return family + "-rocm"
	}
	return ""
}

func usesHPCImage(order vm.Order) bool {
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
		return hpcImage(order.Offer.Accelerator.Name)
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
