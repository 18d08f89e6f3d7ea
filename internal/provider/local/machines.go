package local

import (
	"context"

	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/provider"
)

// NodeNeed implements provider.MachineLister.
func (*Provider) NodeNeed(offer provider.Offer, _ provider.Request) *provider.NodeNeed {
	return provider.NeedOfGPUs(offer, func(provider.Machine) bool { return true })
}

// ListMachines implements provider.MachineLister.
func (p *Provider) ListMachines(ctx context.Context, _ provider.Place) ([]provider.Machine, error) {
	if err := p.migrateClaims(ctx); err != nil {
		return nil, err
	}
	held, err := p.ledger().List()
	return []provider.Machine{provider.MachineWithClaims(name, hardware.Probe(ctx), held)}, err
}
