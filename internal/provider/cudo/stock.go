package cudo

import (
	"context"
	"slices"
	"strconv"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// hosts is one kind of host in one data center. Each Max is what is free on a single host.
type hosts struct {
	DataCenterID, MachineType                              string
	TotalGPUFree, TotalVCPUFree, TotalMemoryGiBFree        int
	MaxGPUFree, MaxVCPUFree, MaxMemoryGiBFree              int
	GPUPriceHr, VCPUPriceHr, MemoryGiBPriceHr, IPv4PriceHr decimal
}

type decimal struct{ Value string }

func (d decimal) times(count int) float64 {
	value, _ := strconv.ParseFloat(d.Value, 64) // a price that is left out is 0
	return value * float64(count)
}

// hostsFor returns the zero value if the data center has no such hosts.
func (c cloud) hostsFor(ctx context.Context, wanted shape, dataCenter string) (hosts, error) {
	all, err := c.stock.Get("", func() ([]hosts, error) {
		reply, err := rest.Get[struct{ MachineTypes []hosts }](ctx, &c.Client, "/vms/machine-types-2", nil)
		return reply.MachineTypes, err
	})
	if i := slices.IndexFunc(all, func(h hosts) bool { return h.DataCenterID == dataCenter && h.MachineType == wanted.MachineType }); i >= 0 {
		return all[i], nil
	}
	return hosts{}, err
}

// CheckStock implements vm.StockChecker.
func (c cloud) CheckStock(ctx context.Context, offer provider.Offer, count int) error {
	wanted, _ := parseType(offer.InstanceType) // The rules drop any other name.
	h, err := c.hostsFor(ctx, wanted, offer.Region)
	if err != nil {
		return vm.NotTold(err)
	}
	fitsOneHost := h.MaxGPUFree >= wanted.GPUs && h.MaxVCPUFree >= wanted.CPUs && h.MaxMemoryGiBFree >= wanted.MemoryGiB
	if fitsOneHost && h.TotalGPUFree >= count*wanted.GPUs && h.TotalVCPUFree >= count*wanted.CPUs &&
		h.TotalMemoryGiBFree >= count*wanted.MemoryGiB {
		return nil
	}
	return provider.Errorf(provider.ThisOffer, "too little of %s is free for %d machine(s)", wanted.MachineType, count)
}

func (c cloud) currentPrice(ctx context.Context, m catalog.Machine) (float64, error) {
	wanted, _ := parseType(m.InstanceType)
	h, err := c.hostsFor(ctx, wanted, m.Region)
	return h.GPUPriceHr.times(wanted.GPUs) + h.VCPUPriceHr.times(wanted.CPUs) + h.MemoryGiBPriceHr.times(wanted.MemoryGiB) +
		h.IPv4PriceHr.times(1), err
}
