package runpod

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

// diskPrice is that of a gigabyte for an hour.
const diskPrice = 0.10 / (30 * 24)

func (c *cloud) rules() catalog.Rules {
	return catalog.Rules{
		Cloud: name, General: catalog.Families("cpu"), Default: catalog.WithoutAccelerator(catalog.Size{CPUs: 4, MemoryPerCPU: 4}),
		CurrentPrice: c.currentPrice,
		Correct: func(t *catalog.Type) bool {
			if device, known := accelerator.Lookup(t.Accelerator.Name); known { // the list gives gigabytes as megabytes
				t.Device = task.Device{Maker: device.Maker, MemoryGB: device.MemoryGB}
			}
			return sizeOf(t.InstanceType).count > 0
		},
	}
}

// size is an instance type as the API knows it: a number of one GPU, or of the vCPUs of one flavour.
type size struct {
	id    string
	count int
	isGPU bool
}

// sizeOf reads 2x_H100-SXM_SECURE or cpu5m-4-32. It gives no count for the Community Cloud, whose hosts may have no public ports.
func sizeOf(instanceType string) size {
	if count, rest, isGPU := strings.Cut(instanceType, "x_"); isGPU {
		gpu, secure := strings.CutSuffix(rest, "_SECURE")
		if secure {
			n, _ := strconv.Atoi(count)
			return size{gpuID(gpu), n, true}
		}
		return size{}
	}
	flavour, rest, _ := strings.Cut(instanceType, "-")
	vCPUs, _, _ := strings.Cut(rest, "-")
	n, _ := strconv.Atoi(vCPUs)
	return size{id: flavour, count: n}
}

// gpuID turns the price list's name for a GPU into RunPod's.
func gpuID(gpu string) string {
	if id, irregular := map[string]string{
		"A100-80GB": "NVIDIA A100 80GB PCIe", "A100-80GB-SXM": "NVIDIA A100-SXM4-80GB", "B300": "NVIDIA B300 SXM6 AC",
		"H100": "NVIDIA H100 PCIe", "H100-SXM": "NVIDIA H100 80GB HBM3", "H200-SXM": "NVIDIA H200", "MI300X": "AMD Instinct MI300X OAM",
		"RTX4000-Ada-SFF": "NVIDIA RTX 4000 SFF Ada Generation", "RTXPRO4500": "NVIDIA RTX PRO 4500 Blackwell",
		"RTXPRO6000": "NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTXPRO6000-WK": "NVIDIA RTX PRO 6000 Blackwell Workstation Edition",
	}[gpu]; irregular {
		return id
	}
	model, isRTX := strings.CutPrefix(gpu, "RTX")
	switch parts := strings.Split(gpu, "-"); {
	case parts[0] == "V100" && len(parts) == 3:
		return "Tesla V100-" + strings.ToUpper(parts[2]) + "-" + parts[1]
	case !isRTX:
		return "NVIDIA " + strings.Join(parts, " ")
	case strings.HasSuffix(model, "-Ada"):
		return "NVIDIA RTX " + strings.TrimSuffix(model, "-Ada") + " Ada Generation"
	case strings.HasPrefix(model, "A"):
		return "NVIDIA RTX " + model
	}
	return "NVIDIA GeForce RTX " + strings.NewReplacer("Ti", " Ti", "SUPER", " SUPER").Replace(model)
}

// product is a GPU or a flavour of CPU, as RunPod sells it now.
type product struct {
	ID           string
	Price        struct{ Secure, SecurePerVcpu float64 }
	Availability string
	DataCenters  []stock
}

type stock struct{ ID, Availability string }

// product returns the zero value for one that RunPod does not list.
func (c *cloud) product(ctx context.Context, s size) (product, error) {
	path, counted := "/catalog/cpus", "vcpuCount"
	if s.isGPU {
		path, counted = "/catalog/gpus", "count"
	}
	query := url.Values{"include": {"AVAILABILITY"}, "product": {"POD"}, counted: {strconv.Itoa(s.count)}}
	all, err := c.products.Get(query.Encode(), func() ([]product, error) {
		reply, err := rest.Get[struct{ GPUs, CPUs []product }](ctx, &c.Client, path, query)
		return append(reply.GPUs, reply.CPUs...), err
	})
	if i := slices.IndexFunc(all, func(p product) bool { return p.ID == s.id }); i >= 0 {
		return all[i], nil
	}
	return product{}, err
}

// currentPrice is 0 for a machine that RunPod does not list.
func (c *cloud) currentPrice(ctx context.Context, m catalog.Machine) (float64, error) {
	s := sizeOf(m.InstanceType)
	now, err := c.product(ctx, s)
	return (now.Price.Secure + now.Price.SecurePerVcpu) * float64(s.count), err
}

// diskGB is the disk that a pod gets. That of a pod with no GPU is limited by its vCPUs.
func (s size) diskGB(req provider.Request) int {
	wanted := cmp.Or(req.Resources.DiskGB, task.DefaultDiskGB)
	switch {
	case s.isGPU:
		return wanted
	case strings.HasPrefix(s.id, "cpu5"):
		return min(wanted, 15*s.count)
	}
	return min(wanted, 10*s.count)
}

// CheckOffer implements vm.OfferChecker. It adds the disk to the price, as RunPod bills the two as one.
func (*cloud) CheckOffer(req provider.Request, offer *provider.Offer) error {
	disk := sizeOf(offer.InstanceType).diskGB(req)
	offer.HourlyCost += float64(disk) * diskPrice
	if err := checkVolumes(req.Volumes); err != nil {
		return err
	} else if disk < req.Resources.DiskGB {
		return fmt.Errorf("cannot honour disk_size: a pod of the type %s can have %d GB; ask for more cpus", offer.InstanceType, disk)
	}
	for _, a := range req.Volumes {
		if zone := a.Volume.Place.Zone; !strings.EqualFold(zone, offer.Zone) {
			return fmt.Errorf("the volume %s is in %s", a.Volume.Name, zone)
		}
	}
	return nil
}

// CheckStock implements vm.StockChecker.
func (c *cloud) CheckStock(ctx context.Context, offer provider.Offer, _ int) error {
	now, err := c.product(ctx, sizeOf(offer.InstanceType))
	if err != nil {
		return vm.NotTold(err)
	}
	inStock := func(s stock) bool { return s.ID == offer.Zone && s.Availability != "NONE" }
	if now.Availability == "NONE" || len(now.DataCenters) > 0 && !slices.ContainsFunc(now.DataCenters, inStock) {
		return provider.Errorf(provider.ThisOffer, "RunPod has no %s in stock there", offer.InstanceType)
	}
	return nil
}
