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
	AcceleratorCount int      `json:"accelerator_count"`
	CPUCount         *float64 `json:"cpu_count"`
	DeviceMemory     *float64 `json:"device_memory"`
	Memory           *float64 `json:"memory"`
	Price            float64  `json:"price"`
	SpotPrice        float64  `json:"spot_price"`
	Region           string   `json:"region"`

	// Free and Total are of the whole region. Nodes is those with this as their largest count.
	Free  int             `json:"free"`
	Total int             `json:"total"`
	Nodes []api.NodeStock `json:"nodes"`
}

func gpusJSON(regions []api.GPUStock, atLeast int) map[string][]gpuOfferJSON {
	offers := map[string][]gpuOfferJSON{}
	for _, region := range regions {
		for _, t := range region.Types {
			for _, count := range slices.DeleteFunc(slices.Clone(t.Requestable), func(count int) bool { return count < atLeast }) {
				price := t.HourlyCost * float64(count)
				offer := gpuOfferJSON{
					Cloud: region.Cloud, Region: region.Region, AcceleratorName: t.Name, AcceleratorCount: count,
					Price: price, SpotPrice: price, Free: t.Free, Total: t.Total, Nodes: []api.NodeStock{},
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
	return offers
}
