package api

import (
	"context"
	"slices"
	"sync"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
)

// InfraCheck is the outcome of testing one provider.
type InfraCheck struct {
	Title   string                 `json:"title"`
	Enabled bool                   `json:"enabled"`
	Regions []provider.RegionCheck `json:"regions"`
}

// CheckRequest names providers, or none for all.
type CheckRequest struct {
	Clouds []string `json:"clouds,omitempty"`
}

// Check tests providers at once.
func (s *Service) Check(ctx context.Context, call Call, req CheckRequest, _ event.Sink) ([]InfraCheck, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	providers := m.Providers
	if len(req.Clouds) > 0 {
		providers = nil
		for _, name := range req.Clouds {
			p, err := m.Provider(s.Providers().Canonical(name))
			if err != nil {
				return nil, err
			}
			providers = append(providers, p)
		}
	}
	checks := make([]InfraCheck, len(providers))
	var probes sync.WaitGroup
	for i, p := range providers {
		probes.Go(func() {
			regions := []provider.RegionCheck{{Problem: m.WhyNotAllowed(p).Error()}}
			if m.Allowed(p) {
				regions = p.Check(ctx)
			}
			enabled := slices.ContainsFunc(regions, func(r provider.RegionCheck) bool { return r.Problem == "" })
			checks[i] = InfraCheck{Title: p.Traits().Title, Enabled: enabled, Regions: regions}
		})
	}
	probes.Wait()
	return checks, context.Cause(ctx)
}

// ConfiguredInfra lists the providers that are set up and allowed, without testing them.
func (s *Service) ConfiguredInfra(ctx context.Context, call Call, _ None, _ event.Sink) ([]string, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, p := range m.Providers {
		if m.Allowed(p) && p.Configured() {
			names = append(names, p.Traits().Name)
		}
	}
	return names, nil
}
