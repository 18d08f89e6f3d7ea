package provider

import (
	"context"

	"github.com/aloft-run/aloft/internal/task"
)

// PriceLister is a provider that sells from a public price list.
type PriceLister interface {
	// Prices lists each type of machine that has an accelerator, in each region. It needs no credentials.
	Prices(ctx context.Context) (PriceList, error)
	// ResolveOffer completes an offer that is about to be taken. Offers come from the price list alone,
	// so they lack the account, and the zone's name in that account.
	ResolveOffer(ctx context.Context, offer Offer) (Offer, error)
}

// PriceList is the accelerators that a provider sells.
type PriceList struct {
	Prices []Price
	// Notes say, for example, that the list is stale.
	Notes []string
}

// Price is what a machine costs in the cheapest zone of a region.
type Price struct {
	Region       string           `json:"region"`
	InstanceType string           `json:"instance_type"`
	Accelerator  task.Accelerator `json:"accelerator"`
	// DeviceMemoryGB is of one whole device, or 0 if that is unknown.
	DeviceMemoryGB float64 `json:"device_memory_gb,omitempty"`
	CPUs           float64 `json:"cpus"`
	MemoryGB       float64 `json:"memory_gb"`
	// The costs are in USD. 0 means that it is not sold that way.
	HourlyCost     float64 `json:"hourly_cost,omitempty"`
	SpotHourlyCost float64 `json:"spot_hourly_cost,omitempty"`
}

// StockChecker is a PriceLister that can sometimes tell, without creating anything, that an offer cannot be had.
type StockChecker interface {
	// CheckStock returns an *Error if that many nodes of a resolved offer certainly cannot be had now, and otherwise nil.
	CheckStock(ctx context.Context, offer Offer, nodes int) error
}
