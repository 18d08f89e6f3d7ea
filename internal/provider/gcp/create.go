package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// attachedGPUs begins the names of the GPUs that can be added to an N1 machine.
const attachedGPUs = "nvidia-tesla-"

type disk struct {
	Boot       bool   `json:"boot"`
	AutoDelete bool   `json:"autoDelete"`
	Kind       string `json:"type,omitempty"`
	Interface  string `json:"interface,omitempty"`
	Params     struct {
		Image  string            `json:"sourceImage,omitempty"`
		SizeGB string            `json:"diskSizeGb,omitempty"`
		Type   string            `json:"diskType"`
		IOPS   string            `json:"provisionedIops,omitempty"`
		Labels map[string]string `json:"labels,omitempty"`
	} `json:"initializeParams"`
}

// bulkInsert asks for several machines. Google makes them all, or deletes those that it has made.
type bulkInsert struct {
	Count      string              `json:"count"`
	MinCount   string              `json:"minCount"`
	Names      map[string]struct{} `json:"perInstanceProperties"`
	Properties instance            `json:"instanceProperties"`
}

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	create, err := c.PrepareBatch(ctx, order)
	return create.One, err
}

// PrepareBatch implements vm.BatchPreparer. Google takes no request for several TPUs, or for several copies of a machine image.
func (c *cloud) PrepareBatch(ctx context.Context, order vm.Order) (vm.CreateBatch, error) {
	if isTPU(order.Ref.Place) {
		subnet, _, err := c.prepareNetwork(ctx, order)
		if err != nil {
			return nil, err
		}
		return separately(c.tpuCreator(order, subnet)), nil
	}
	machine := instanceOf(order)
	var account machineAccount
	var reserved *reservation
	var steps errgroup.Group
	steps.Go(func() (err error) { _, machine.NetworkInterfaces, err = c.prepareNetwork(ctx, order); return err })
	if len(order.Existing) < order.Request.NumNodes {
		steps.Go(func() (err error) { machine.ResourcePolicies, err = c.preparePlacement(ctx, order); return err })
		steps.Go(func() (err error) { account, err = c.accountFor(ctx, order); return err })
		steps.Go(func() (err error) { reserved, err = c.findReservation(ctx, order.Offer); return err })
		steps.Go(func() error { return c.checkMachineImage(ctx, order) })
	}
	if err := steps.Wait(); err != nil {
		return nil, err
	}
	if reserved != nil {
		reserved.fit(&machine, order.Offer.Reservation)
	}
	if machine.Scheduling.TerminationAction != "" || order.Offer.Accelerator.Count > 0 || machine.ResourcePolicies != nil {
		machine.Scheduling.OnHostMaintenance = "TERMINATE" // none of these can migrate
	}
	if isFlex(order.Ref.Place) {
		return c.flexCreator(order, machine, account), nil
	}
	create := c.inserter(order.Ref.Place, machine, account)
	if machine.MachineImage != "" {
		return separately(create.One), nil
	}
	return create, nil
}

// separately asks for the machines of a batch at once, each in a request of its own.
// A request whose outcome is unknown outweighs a refusal, as its machine must still be looked for.
func separately(create vm.Create) vm.CreateBatch {
	return func(ctx context.Context, names []string) error {
		errs := make([]error, len(names))
		var requests sync.WaitGroup
		for i, name := range names {
			requests.Go(func() { errs[i] = create(ctx, name) })
		}
		requests.Wait()
		for _, err := range errs {
			if _, refused := errors.AsType[*provider.Error](err); err != nil && !refused {
				return err
			}
		}
		return cmp.Or(errs...)
	}
}

// instanceOf describes all of a machine that needs no call. It gives types by their names, as a request for several must.
func instanceOf(order vm.Order) instance {
	offer := order.Offer
	machine := instance{MachineType: offer.InstanceType, Labels: order.Labels, Tags: items[string]{[]string{vm.Label(order.Ref)}}}
	if isMachineImage(order.Image) {
		machine.MachineImage, machine.Scheduling.ProvisioningModel = order.Image, "STANDARD"
	} else {
		machine.Disks = []disk{bootDisk(order)}
	}
	metadata := metadataOf(order)
	if gpuDirectOf(order).onCOS { // an update would take the driver's kernel away
		metadata["cos-update-strategy"] = "update_disabled"
	}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		machine.Metadata.Items = append(machine.Metadata.Items, entry{key, metadata[key]})
	}
	if gpus := offer.Accelerator; gpus.Count > 0 && builtInGPUs(offer.InstanceType).Count == 0 {
		machine.GuestAccelerators = []guestAccelerator{{attachedGPUs + strings.ToLower(gpus.Name), int(gpus.Count)}}
	}
	if offer.Spot {
		machine.Scheduling = scheduling{ProvisioningModel: "SPOT", TerminationAction: "STOP"}
		if a := order.Request.Autostop; a != nil && a.Down && !a.Off { // stopped, it could not delete itself, and its disk would be billed
			machine.Scheduling.TerminationAction = "DELETE"
		}
	}
	return machine
}

// alone is the request for one machine, which gives types by their links.
func (i instance) alone(name, zone string) instance {
	zone = "zones/" + zone
	i.Name, i.MachineType = name, zone+"/machineTypes/"+i.MachineType
	i.Disks, i.GuestAccelerators = slices.Clone(i.Disks), slices.Clone(i.GuestAccelerators)
	for j := range i.Disks {
		i.Disks[j].Params.Type = zone + "/diskTypes/" + i.Disks[j].Params.Type
	}
	for j := range i.GuestAccelerators {
		i.GuestAccelerators[j].Type = zone + "/acceleratorTypes/" + i.GuestAccelerators[j].Type
	}
	return i
}

func (i instance) inBulk(names []string) bulkInsert {
	count := strconv.Itoa(len(names))
	request := bulkInsert{Count: count, MinCount: count, Names: map[string]struct{}{}, Properties: i}
	for _, name := range names {
		request.Names[name] = struct{}{}
	}
	request.Properties.ResourcePolicies = nil
	for _, link := range i.ResourcePolicies {
		request.Properties.ResourcePolicies = append(request.Properties.ResourcePolicies, last(link))
	}
	return request
}

func (c *cloud) inserter(place provider.Place, machine instance, account machineAccount) vm.CreateBatch {
	attempt := uuid.New()
	return func(ctx context.Context, names []string) error {
		refusals := 0
		return account.attach(ctx, func(accounts []serviceAccount) error {
			own := machine
			own.ServiceAccounts = accounts
			request := rest.Post("/instances", own.alone(names[0], place.Zone))
			if len(names) > 1 {
				request = rest.Post("/instances/bulkInsert", own.inBulk(names))
			}
			// A request that was refused needs a new id, or Google would repeat its answer.
			request.Query = url.Values{"requestId": {uuid.NewSHA1(attempt, fmt.Append(nil, names, refusals)).String()}}
			refusals++
			return c.change(ctx, zoneOf(place), request)
		})
	}
}

func (c *cloud) hasPublicIP(order vm.Order) bool {
	return !order.Settings.UseInternalIPs || c.settings().forceExternalIPs
}

// metadataOf turns OS Login off, under which the key would be ignored, and keeps the project's own keys out.
func metadataOf(order vm.Order) map[string]string {
	return map[string]string{
		"enable-oslogin": "FALSE", "block-project-ssh-keys": "TRUE",
		"ssh-keys": "gcpuser:" + order.PublicKey + " gcpuser", "user-data": order.CloudInit(),
	}
}

func bootDisk(order vm.Order) disk {
	d := disk{Boot: true, AutoDelete: true}
	kind := diskType(order.Offer.InstanceType, order.Offer.CPUs, order.Request.Resources.DiskTier)
	d.Params.Image, d.Params.SizeGB, d.Params.Labels = cmp.Or(order.Image, defaultImage(order)), strconv.Itoa(order.DiskGB), order.Labels
	d.Params.Type = kind
	if kind == "pd-extreme" {
		d.Params.IOPS = "20000"
	}
	return d
}

func defaultImage(order vm.Order) string {
	switch {
	case gpuDirectOf(order).onCOS:
		return cosImage
	case order.Offer.Accelerator.Count > 0 && !needsOwnDriver(order):
		return "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2204-" + order.Arch + "-with-nvidia-580"
	case order.Arch == "arm64":
		return "projects/ubuntu-os-cloud/global/images/family/ubuntu-2204-lts-arm64"
	}
	return "projects/ubuntu-os-cloud/global/images/family/ubuntu-2204-lts"
}

// diskType is the nearest to a tier that a machine's series can boot from.
func diskType(machineType string, cpus float64, tier string) string {
	series, _, _ := strings.Cut(machineType, "-")
	among := func(all ...string) bool { return slices.Contains(all, series) }
	if among("n4", "n4a", "n4d", "a4", "a4x", "c4", "c4a", "c4d", "m4", "h3", "h4d", "g4", "x4") ||
		strings.HasPrefix(machineType, "a3-ultragpu") {
		return "hyperdisk-balanced"
	}
	switch tier {
	case "low":
		if among("a3", "g2", "c3", "c3d", "m3", "z3") {
			return "pd-balanced"
		}
		return "pd-standard"
	case "high":
		return "pd-ssd"
	case "ultra", "best":
		if series == "a3" {
			return "hyperdisk-balanced"
		} else if series == "n2" && cpus >= 64 || among("m1", "m2", "m3") {
			return "pd-extreme"
		}
		return "pd-ssd"
	}
	return "pd-balanced"
}
