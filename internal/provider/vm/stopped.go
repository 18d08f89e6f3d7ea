package vm

import (
	"context"

	"github.com/aloft-run/aloft/internal/provider"
)

// StoppedPricer is a cloud that bills a stopped machine at a lower rate, which its price list lacks.
type StoppedPricer interface {
	// StoppedPrice is in USD for an hour.
	StoppedPrice(ctx context.Context, offer provider.Offer) (float64, error)
}

// stoppedCost falls back on the full price, so that a cost is never shown too low.
func (p *Provider) stoppedCost(ctx context.Context, offer provider.Offer) float64 {
	pricer, bills := p.cloud.(StoppedPricer)
	if !bills {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, stockTimeout)
	defer cancel()
	if price, err := pricer.StoppedPrice(ctx, offer); err == nil {
		return price
	}
	return offer.HourlyCost
}
