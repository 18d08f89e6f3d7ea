package gcp

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

type disk struct {
	Boot       bool `json:"boot"`
	AutoDelete bool `json:"autoDelete"`
	Params     struct {
		Image  string            `json:"sourceImage"`
		SizeGB string            `json:"diskSizeGb"`
		Type   string            `json:"diskType"`
		IOPS   string            `json:"provisionedIops,omitempty"`
		Labels map[string]string `json:"labels"`
	} `json:"initializeParams"`
}

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	subnet, err := c.prepareNetwork(ctx, order)
	if err != nil {
		return nil, err
	}
	if isTPU(order.Ref.Place) {
		return c.tpuCreator(order, subnet), nil
	}
	zone, offer := "zones/"+order.Ref.Zone, order.Offer
	request := instance{
		MachineType: zone + "/machineTypes/" + offer.InstanceType, Labels: order.Labels, Tags: items[string]{[]string{vm.Label(order.Ref)}},
		Disks: []disk{bootDisk(order)}, NetworkInterfaces: []networkInterface{{Subnetwork: subnet.Link}},
	}
	for _, key := range []string{"enable-oslogin", "block-project-ssh-keys", "ssh-keys", "user-data"} {
		request.Metadata.Items = append(request.Metadata.Items, entry{key, metadataOf(order)[key]})
	}
	if c.hasPublicIP(order) {
		request.NetworkInterfaces[0].AccessConfigs = []accessConfig{{Type: "ONE_TO_ONE_NAT"}}
	}
	if c.settings().gvnic || order.FastNetwork {
		request.NetworkInterfaces[0].NICType = "GVNIC"
	}
	direct := gpuDirectOf(order)
	more, err := c.prepareDataNetworks(ctx, order, subnet, direct.networks)
	if err != nil {
		return nil, err
	}
	request.NetworkInterfaces = append(request.NetworkInterfaces, more...)
	if direct.onCOS { // an update would take the driver's kernel away
		request.Metadata.Items = append(request.Metadata.Items, entry{"cos-update-strategy", "update_disabled"})
	}
	account, err := c.accountFor(ctx, order)
	if err != nil {
		return nil, err
	}
	if gpus := offer.Accelerator; gpus.Count > 0 && builtInGPUs(offer.InstanceType).Count == 0 {
		request.GuestAccelerators = []guestAccelerator{{zone + "/acceleratorTypes/nvidia-tesla-" + strings.ToLower(gpus.Name), int(gpus.Count)}}
	}
	if offer.Spot {
		request.Scheduling = scheduling{ProvisioningModel: "SPOT", TerminationAction: "STOP"}
	}
	if c.settings().placementPolicy != "" || order.FastNetwork {
		if request.ResourcePolicies, err = c.preparePlacement(ctx, order); err != nil {
			return nil, err
		}
	}
	if offer.Spot || offer.Accelerator.Count > 0 || request.ResourcePolicies != nil { // none of these can migrate
		request.Scheduling.OnHostMaintenance = "TERMINATE"
	}
	attempt := uuid.New()
	return func(ctx context.Context, name string) error {
		refusals := 0
		return account.attach(ctx, func(accounts []serviceAccount) error {
			own := request
			own.Name, own.ServiceAccounts = name, accounts
			// A request that was refused needs a new id, or Google would repeat its answer.
			id := url.Values{"requestId": {uuid.NewSHA1(attempt, fmt.Append(nil, name, "/", refusals)).String()}}
			refusals++
			return c.change(ctx, zoneOf(order.Ref.Place), rest.Request{Method: http.MethodPost, Path: "/instances", Query: id, Body: own})
		})
	}, nil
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
	d.Params.Type = "zones/" + order.Ref.Zone + "/diskTypes/" + kind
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
