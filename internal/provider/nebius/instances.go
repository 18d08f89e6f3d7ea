package nebius

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	instances collection[instanceSpec] = "/compute/v1/instances"

	// diskStep is the gibibytes in whose multiples the disks of the low and high tiers come.
	diskStep = 93
)

type instanceSpec struct {
	ServiceAccountID string               `json:"serviceAccountId,omitempty"`
	Resources        machineSize          `json:"resources"`
	GPUCluster       reference            `json:"gpuCluster,omitzero"`
	Interfaces       []networkInterface   `json:"networkInterfaces"`
	BootDisk         attachedDisk         `json:"bootDisk"`
	Filesystems      []attachedFilesystem `json:"filesystems,omitempty"`
	UserData         string               `json:"cloudInitUserData"`
	Hostname         string               `json:"hostname"`
	RecoveryPolicy   string               `json:"recoveryPolicy,omitempty"`
	Preemptible      preemption           `json:"preemptible,omitzero"`
	FollowsSpotPrice *none                `json:"followsSpotPrice,omitempty"`
	PricingPolicy    reference            `json:"spotPricingPolicy,omitzero"`
}

// none is a message with no fields.
type none struct{}

type machineSize struct {
	Platform string `json:"platform"`
	Preset   string `json:"preset"`
}

func sizeOf(instanceType string) machineSize {
	platform, preset, _ := strings.Cut(instanceType, "_")
	return machineSize{platform, preset}
}

type preemption struct {
	OnPreemption string `json:"onPreemption"`
}

type attachedDisk struct {
	Mode string `json:"attachMode"`
	// Managed is deleted with its machine.
	Managed struct {
		Name   string            `json:"name"`
		Labels map[string]string `json:"labels"`
		Spec   diskSpec          `json:"spec"`
	} `json:"managedDisk"`
}

type diskSpec struct {
	Type   string    `json:"type"`
	SizeGB rest.Text `json:"sizeGibibytes"`
	Image  string    `json:"sourceImageId,omitempty"`
	Family struct {
		Name string `json:"imageFamily"`
	} `json:"sourceImageFamily,omitzero"`
}

type instanceStatus struct {
	State             string
	Reconciling       bool
	NetworkInterfaces []struct {
		IPAddress, PublicIPAddress struct{ Address string }
	}
}

func machineOf(i resource[instanceSpec]) vm.Machine {
	now := statusOf[instanceStatus](i)
	states := map[string]vm.State{
		"RUNNING": vm.Running, "STOPPING": vm.Stopping, "STOPPED": vm.Stopped, "DELETING": vm.Deleting, "ERROR": vm.Failed,
	}
	m := vm.Machine{
		ID: i.id(), Name: i.Metadata.Name, State: states[now.State], Detail: strings.ToLower(now.State), Created: i.Metadata.CreatedAt.Time(),
		Launch: i.Metadata.Labels[vm.LaunchLabel], Principal: i.Spec.ServiceAccountID, Within: i.Metadata.ParentID,
		InstanceType: i.Spec.Resources.Platform + "_" + i.Spec.Resources.Preset, Spot: i.Spec.Preemptible != preemption{},
	}
	if m.State == vm.Stopped && now.Reconciling { // a new machine is first stopped, and then started
		m.State, m.Detail = vm.Pending, "changing state"
	}
	m.Preempted = m.Spot && (now.State == "STOPPED" || now.State == "STOPPING")
	for _, nic := range now.NetworkInterfaces[:min(len(now.NetworkInterfaces), 1)] {
		public, _, _ := strings.Cut(nic.PublicIPAddress.Address, "/")
		private, _, _ := strings.Cut(nic.IPAddress.Address, "/")
		m.Hosts = []vm.Host{{PublicIP: public, PrivateIP: private}}
	}
	return m
}

func (c *cloud) List(ctx context.Context, place provider.Place, _ string) ([]vm.Machine, error) {
	regions := map[string]string{place.Scope: place.Region}
	if place.Scope == "" {
		t, err := c.whoAmI(ctx)
		if err != nil {
			return nil, err
		}
		clear(regions)
		for region, project := range c.projectsByRegion(t) {
			regions[project] = region
		}
		maps.DeleteFunc(regions, func(_, region string) bool { return place.Region != "" && region != place.Region })
	}
	var machines []vm.Machine
	var failures []error
	for project, region := range regions {
		listed, err := instances.list(ctx, c.api(), project)
		failures = append(failures, inProject(project, err))
		for _, i := range listed {
			m := machineOf(i)
			m.Region = region
			machines = append(machines, m)
		}
	}
	return machines, errors.Join(failures...)
}

// CheckOffer implements vm.OfferChecker.
func (*cloud) CheckOffer(req provider.Request, offer *provider.Offer) error {
	want := req.Resources
	if err := checkPorts(want.Ports); err != nil {
		return err
	} else if want.DiskTier == "ultra" {
		return errors.New("cannot honour disk_tier: ultra; the fastest there is high")
	}
	asked := cmp.Or(want.DiskGB, task.DefaultDiskGB)
	if _, size := diskOf(want.DiskTier, asked); size != asked {
		offer.Notes = append(offer.Notes, fmt.Sprintf("The disk has %d GB, as that tier comes in multiples of %d.", size, diskStep))
	}
	if want.NetworkTier == "best" && req.NumNodes > 1 && !sizeOf(offer.InstanceType).hasInfiniBand() {
		offer.Notes = append(offer.Notes, "The best network of these machines is Ethernet. Only those with 8 SXM GPUs have InfiniBand.")
	}
	if offer.Spot && sizeOf(offer.InstanceType).hasSpotMarket() {
		offer.Notes = append(offer.Notes, "Nebius's spot price follows demand. If it rises above this one, the machines are preempted.")
	}
	return nil
}

func diskOf(tier string, sizeGB int) (kind string, roundedGB int) {
	rounded := (sizeGB + diskStep - 1) / diskStep * diskStep
	switch tier {
	case "low":
		return "NETWORK_SSD_NON_REPLICATED", rounded
	case "high", "best":
		return "NETWORK_SSD_IO_M3", rounded
	}
	return "NETWORK_SSD", sizeGB
}

func bootDiskOf(order vm.Order) attachedDisk {
	kind, size := diskOf(order.Request.Resources.DiskTier, order.DiskGB)
	disk, spec := attachedDisk{Mode: "READ_WRITE"}, diskSpec{Type: kind, SizeGB: rest.Text(strconv.Itoa(size))}
	switch {
	case strings.HasPrefix(order.Image, "computeimage-"):
		spec.Image = order.Image
	case order.Offer.Accelerator.Count > 0:
		spec.Family.Name = cmp.Or(order.Image, "ubuntu24.04-cuda13.0")
	default:
		spec.Family.Name = cmp.Or(order.Image, "ubuntu24.04-driverless")
	}
	disk.Managed.Labels, disk.Managed.Spec = order.Labels, spec
	return disk
}

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	project := order.Ref.Scope
	spec := instanceSpec{
		Resources: sizeOf(order.Offer.InstanceType), BootDisk: bootDiskOf(order), UserData: order.CloudInit(),
		Filesystems: c.attachedFilesystems(order.Ref.Region), Interfaces: make([]networkInterface, 1),
	}
	var parts errgroup.Group // none is cancelled, so that Sweep finds all that is made
	parts.Go(func() (err error) { spec.Interfaces[0], err = c.prepareNetwork(ctx, order); return err })
	parts.Go(func() (err error) { spec.ServiceAccountID, err = c.prepareIdentity(ctx, order); return err })
	parts.Go(func() (err error) { spec.GPUCluster.ID, err = c.prepareGPUCluster(ctx, order); return err })
	parts.Go(func() error { return c.prepareSpot(ctx, order, &spec) })
	if err := parts.Wait(); err != nil {
		return nil, inProject(project, err)
	}
	// A machine can be accepted and then find no room, which only its operation says. It is left stopped, for the clean-up to delete.
	return func(ctx context.Context, name string) error {
		own := spec
		own.Hostname, own.BootDisk.Managed.Name = name, name+"-boot"
		err := vm.Retry(ctx, time.Minute, isPolicyUnknown, func() error {
			_, err := instances.create(ctx, c.api(), metadata{ParentID: project, Name: name, Labels: order.Labels}, own)
			return err
		})
		if errors.Is(err, errUnfinished) {
			return nil
		}
		return inProject(project, err)
	}, nil
}

func deletion(m vm.Machine) rest.Request { return rest.Delete(instances.pathOf(m.ID)) }

func power(verb string, m vm.Machine) rest.Request {
	return rest.Post(instances.pathOf(verb), reference{m.ID})
}

func (c *cloud) Delete(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	return c.api().Remove(ctx, deletion(m))
}

func (c *cloud) Stop(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	if err := c.api().Send(ctx, power("stop", m)); rest.StatusOf(err) != http.StatusNotFound {
		return err
	}
	return nil
}

// Start waits, as only its operation says why a machine found no room.
func (c *cloud) Start(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	op, err := rest.Do[operation](ctx, c.api(), power("start", m))
	if err == nil {
		err = op.await(ctx, c.api(), string(instances))
	}
	if errors.Is(err, errUnfinished) {
		return nil
	}
	return err
}

func (c *cloud) Sweep(ctx context.Context, ref provider.Ref) error {
	if ref.Scope == "" { // the launch never had a project
		return nil
	}
	var parts errgroup.Group
	parts.Go(func() error { return c.sweepNetwork(ctx, ref) })
	parts.Go(func() error { return c.sweepIdentity(ctx, ref) })
	parts.Go(func() error { return c.sweepGPUClusters(ctx, ref) })
	parts.Go(func() error { return c.sweepPolicies(ctx, ref) })
	return parts.Wait()
}
