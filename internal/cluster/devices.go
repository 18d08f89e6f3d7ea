package cluster

import (
	"context"
	"slices"
	"sync"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// offersOf asks a provider about a request. One that keeps a stock knows its accelerators
// only by name, so a request by memory is put to it as each known one that has enough.
func offersOf(ctx context.Context, p provider.Provider, req provider.Request) (offers []provider.Offer, refusals []provider.Refusal) {
	query := req.Resources.AcceleratorByMemory
	if _, byName := p.(provider.GPULister); !byName || query.Count == 0 {
		return p.Offers(ctx, req)
	}
	// The smallest that will do comes first, to leave the larger ones free.
	devices := slices.DeleteFunc(accelerator.Devices(), func(d accelerator.Device) bool { return !provider.Satisfies(query, d.Name) })
	slices.SortStableFunc(devices, func(a, b accelerator.Device) int { return int(a.MemoryGB - b.MemoryGB) })
	offered, refused := make([][]provider.Offer, len(devices)), make([][]provider.Refusal, len(devices))
	var asking sync.WaitGroup
	for i, device := range devices {
		named := req
		named.Resources.Accelerator, named.Resources.AcceleratorByMemory = task.Accelerator{Name: device.Name, Count: query.Count},
			task.DeviceQuery{}
		asking.Go(func() { offered[i], refused[i] = p.Offers(ctx, named) })
	}
	asking.Wait()

	explained := map[provider.Place]bool{}
	for _, offer := range slices.Concat(offered...) {
		// A plain model is also offered its larger variant.
		repeat := slices.ContainsFunc(offers, func(o provider.Offer) bool { return o.Place == offer.Place && o.Accelerator == offer.Accelerator })
		if !repeat && provider.Satisfies(query, offer.Accelerator.Name) {
			offers, explained[offer.Place] = append(offers, offer), true
		}
	}
	for i, each := range refused {
		for _, refusal := range each {
			if !explained[refusal.Place] {
				if !refusal.Broken && refusal.Region != "" {
					refusal.Reason = "no accelerator of " + query.String() + " fits; for " + devices[i].Name + ", " + refusal.Reason
				}
				refusals, explained[refusal.Place] = append(refusals, refusal), true
			}
		}
	}
	if len(offers)+len(refusals) == 0 {
		refusals = []provider.Refusal{
			{Place: provider.Place{Provider: p.Traits().Name}, Reason: "it has no known accelerator of " + query.String()},
		}
	}
	return offers, refusals
}

// withDevicesOf names the accelerator that a job is to hold, where the task only implies it.
func withDevicesOf(offer provider.Offer, want task.Resources) task.Resources {
	switch {
	case want.AcceleratorByMemory.Count > 0:
		want.Accelerator = task.Accelerator{Name: offer.Accelerator.Name, Count: want.AcceleratorByMemory.Count}
	case want.InstanceType != "" && want.Accelerator.Count == 0:
		want.Accelerator = offer.Accelerator
	}
	return want
}

// devicesOn is withDevicesOf for a cluster that exists. A query that it does not satisfy is left as it is.
func devicesOn(c *store.Cluster, want task.Resources) task.Resources {
	query, madeFor := want.AcceleratorByMemory, c.Request.Resources.AcceleratorByMemory
	madeFor.Count = query.Count
	if query.Count > 0 && query != madeFor && !provider.Satisfies(query, c.Offer.Accelerator.Name) {
		return want
	}
	want = withDevicesOf(c.Offer, want)
	want.AcceleratorByMemory = task.DeviceQuery{}
	return want
}
