package vm

import (
	"context"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

// stockTimeout is short because a launch can do without the answer.
const stockTimeout = 10 * time.Second

// StockChecker is a cloud that tells of its stock, or of the account's quotas, without being asked for a machine.
type StockChecker interface {
	// CheckStock returns a *provider.Error if that many machines of a resolved offer certainly cannot be had now.
	// Any other error means that the cloud did not tell. It is called for many offers at once, and creates nothing.
	CheckStock(ctx context.Context, offer provider.Offer, machines int) error
}

// CheckStock implements provider.StockChecker.
func (p *Provider) CheckStock(ctx context.Context, offer provider.Offer, nodes int) error {
	checker, tells := p.cloud.(StockChecker)
	if !tells {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stockTimeout)
	defer cancel()
	// Credentials that may not read quotas may still launch, so a refusal of the whole account is left for the launch to meet.
	if err := checker.CheckStock(ctx, offer, nodes/max(1, offer.Hosts)); isRefusal(err) && provider.ScopeOf(err) < provider.ThisProvider {
		return err
	}
	return nil
}
