package config

import "github.com/aloft-run/aloft/internal/base/yamlfile"

// Pricing is hourly prices in USD: per vCPU, per GB, and per device by name.
type Pricing struct {
	CPU          float64            `json:"cpu,omitempty"`
	Memory       float64            `json:"memory,omitempty"`
	Accelerators map[string]float64 `json:"accelerators,omitempty"`
}

// PricingSection takes hourly prices for machines that have no price list.
func PricingSection() Section {
	return Section{"cpu": Number(0), "memory": Number(0), "accelerators": MapOf(Number(0))}
}

// ReadPricing reads the key pricing.
func ReadPricing(ls Values) Pricing {
	price := func(n *yamlfile.Node) float64 { return n.Number(0) }
	return Pricing{
		CPU: price(ls.Top("pricing", "cpu")), Memory: price(ls.Top("pricing", "memory")),
		Accelerators: MergeMaps(ls.At("pricing", "accelerators"), price),
	}
}
