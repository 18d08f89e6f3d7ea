package cli

import (
	"slices"

	"github.com/aloft-run/aloft/internal/api"
)

// gpuOfferJSON is SkyPilot's record of one count of an accelerator in one region, followed by aloft's own fields.
type gpuOfferJSON struct {
	Cloud            string   `json:"cloud"`
	InstanceType     *string  `json:"instance_type"`
	AcceleratorName  string   `json:"accelerator_name"`
	AcceleratorCount float64  `json:"accelerator_count"`
	CPUCount         *float64 `json:"cpu_count"`
	DeviceMemory     *float64 `json:"device_memory"`
	Memory           *float64 `json:"memory"`
	Price            *float64 `json:"price"`
	SpotPrice        *float64 `json:"spot_price"`
	Region           string   `json:"region"`

	// These are only for a fixed set of machines. Free and Total are of the whole
	// region, and Nodes is those with this as their largest count.
	Free  *int            `json:"free,omitempty"`
	Total *int            `json:"total,omitempty"`
	Nodes []api.NodeStock `json:"nodes,omitzero"`
}

func gpusJSON(regions []api.GPUStock, prices []api.GPUPrice, atLeast float64) map[string][]gpuOfferJSON {
	offers := map[string][]gpuOfferJSON{}
	for _, region := range regions {
		for _, t := range region.Types {
			for _, count := range slices.DeleteFunc(slices.Clone(t.Requestable), func(count int) bool { return float64(count) < atLeast }) {
				price := t.HourlyCost * float64(count)
				offer := gpuOfferJSON{
					Cloud: region.Cloud, Region: region.Region, AcceleratorName: t.Name, AcceleratorCount: float64(count),
					Price: &price, SpotPrice: &price, Free: &t.Free, Total: &t.Total, Nodes: []api.NodeStock{},
				}
				for _, n := range region.Nodes {
					if n.Accelerator == t.Name && n.Total > 0 && slices.Max(n.Requestable) == count {
						offer.Nodes = append(offer.Nodes, n)
					}
				}
				offers[t.Name] = append(offers[t.Name], offer)
			}
		}
	}
	known := func(n float64) *float64 {
		if n == 0 {
			return nil
		}
		return &n
	}
	for _, p := range prices {
		offers[p.Accelerator.Name] = append(offers[p.Accelerator.Name], gpuOfferJSON{
			Cloud: p.Cloud, Region: p.Region, InstanceType: &p.InstanceType, AcceleratorName: p.Accelerator.Name,
			AcceleratorCount: p.Accelerator.Count,
			CPUCount:         known(p.CPUs), DeviceMemory: known(p.DeviceMemoryGB), Memory: known(p.MemoryGB), Price: known(p.HourlyCost),
			SpotPrice: known(p.SpotHourlyCost),
		})
	}
	return offers
}
