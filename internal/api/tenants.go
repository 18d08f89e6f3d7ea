package api

import (
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
)

// Tenancy is everyone's clusters in one region.
type Tenancy struct {
	provider.RegionClusters
	// Infra is the provider's title with the region.
	Infra string `json:"infra"`
}

// TenantsRequest names a shared provider.
type TenantsRequest struct {
	Cloud string `json:"cloud"`
}

// Tenants lists everyone's clusters on a shared provider, as the provider itself knows them.
func (s *Service) Tenants(ctx context.Context, call Call, req TenantsRequest, _ event.Sink) ([]Tenancy, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	p, err := m.Provider(req.Cloud)
	if err != nil {
		return nil, err
	}
	landlord, able := p.(provider.ClusterLister)
	if !able {
		return nil, fmt.Errorf("%s cannot list other users' clusters", p.Traits().Title)
	}
	regions, err := landlord.ListAllClusters(ctx)
	all := make([]Tenancy, len(regions))
	for i, region := range regions {
		all[i] = Tenancy{region, m.Describe(region.Place)}
	}
	return all, err
}
