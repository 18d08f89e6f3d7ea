package api

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
)

// GPURequest picks accelerators. A zero field picks all.
type GPURequest struct {
	Cloud  string `json:"cloud,omitempty"`
	Region string `json:"region,omitempty"`
	Name   string `json:"name,omitempty"`
	// Count keeps the nodes that have at least so many, and a cloud's types that have just so many.
	Count float64 `json:"count,omitempty"`
	// AllRegions lists a cloud's type in each region, and not only in its cheapest.
	AllRegions bool `json:"all_regions,omitempty"`
}

// GPUStock is the accelerators of one region, by machine and by type.
type GPUStock struct {
	provider.RegionGPUs
	// Cloud is the provider's title, and Infra that with the region.
	Cloud string    `json:"cloud"`
	Infra string    `json:"infra"`
	Types []GPUType `json:"types"`
}

// GPUType is the accelerators of one type in one region.
type GPUType struct {
	Name        string `json:"name"`
	Requestable []int  `json:"requestable"`
	Total       int    `json:"total"`
	// Free is provider.UnknownCount if any machine's count is unknown.
	Free       int     `json:"free"`
	Shared     bool    `json:"shared,omitempty"`
	HourlyCost float64 `json:"hourly_cost,omitempty"`
}

// GPUs lists what is free now, wherever the machines are a fixed set.
func (s *Service) GPUs(ctx context.Context, call Call, req GPURequest, _ event.Sink) ([]GPUStock, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	providers := slices.DeleteFunc(slices.Clone(m.Providers), func(p provider.Provider) bool {
		_, able := p.(provider.GPULister)
		return !able || !m.Allowed(p) || !p.Configured()
	})
	if req.Cloud != "" {
		p, err := m.Provider(req.Cloud)
		if err != nil {
			return nil, err
		}
		if _, listed := p.(provider.PriceLister); listed {
			return nil, nil
		}
		if _, able := p.(provider.GPULister); !able {
			return nil, fmt.Errorf("%s keeps no list of free GPUs; `aloft check %[1]s` says what it has", req.Cloud)
		}
		providers = []provider.Provider{p}
	}
	found := make([][]GPUStock, len(providers))
	var asking sync.WaitGroup
	for i, p := range providers {
		asking.Go(func() {
			regions, err := p.(provider.GPULister).ListGPUs(ctx, req.Region)
			if err != nil {
				regions = []provider.RegionGPUs{{Place: provider.Place{Provider: p.Traits().Name}, Problem: err.Error()}}
			}
			for _, stock := range regions {
				stock.Nodes = slices.DeleteFunc(stock.Nodes, func(n provider.NodeGPUs) bool { return !req.picks(n) })
				found[i] = append(found[i], GPUStock{
					RegionGPUs: stock, Cloud: p.Traits().Title, Infra: m.Describe(stock.Place), Types: byType(stock.Nodes),
				})
			}
		})
	}
	asking.Wait()
	return slices.Concat(found...), context.Cause(ctx)
}

func (r GPURequest) picks(n provider.NodeGPUs) bool {
	return (r.Name == "" || accelerator.Matches(r.Name, n.Accelerator) || r.Name == n.Product) &&
		(r.Count == 0 || slices.ContainsFunc(n.Requestable, func(count int) bool { return float64(count) >= r.Count }))
}

func byType(nodes []provider.NodeGPUs) []GPUType {
	var types []GPUType
	for _, n := range nodes {
		i, known := slices.BinarySearchFunc(types, n.Accelerator, func(t GPUType, name string) int { return strings.Compare(t.Name, name) })
		if !known {
			types = slices.Insert(types, i, GPUType{Name: n.Accelerator, HourlyCost: n.HourlyCost})
		}
		t := &types[i]
		t.Total, t.Shared = t.Total+n.Total, t.Shared || n.Shared
		t.Requestable = slices.Compact(slices.Sorted(slices.Values(append(t.Requestable, n.Requestable...))))
		if n.Free == provider.UnknownCount || t.Free == provider.UnknownCount {
			t.Free = provider.UnknownCount
		} else {
			t.Free += n.Free
		}
	}
	return types
}

// LabelRequest says where to label GPUs. Cleanup only removes what an interrupted run has left.
type LabelRequest struct {
	// Cloud may be empty, for the first provider whose GPUs need labels.
	Cloud   string `json:"cloud"`
	Region  string `json:"region,omitempty"`
	Cleanup bool   `json:"cleanup,omitempty"`
}

// LabelGPUs names the accelerators of the machines that lack a name for them.
func (s *Service) LabelGPUs(ctx context.Context, call Call, req LabelRequest, events event.Sink) (None, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return None{}, err
	}
	for _, p := range m.Providers {
		if _, able := p.(provider.GPULabeller); able && req.Cloud == "" {
			req.Cloud = p.Traits().Name
		}
	}
	p, err := m.Provider(req.Cloud)
	if err != nil {
		return None{}, err
	}
	labeller, able := p.(provider.GPULabeller)
	switch {
	case !able:
		return None{}, fmt.Errorf("the GPUs of %s need no labels", p.Traits().Title)
	case req.Cleanup:
		return None{}, events.Step("Removing the pods that identify GPUs", func() error { return labeller.StopLabelling(ctx, req.Region) })
	}
	return None{}, events.Step("Labelling GPUs", func() error { return labeller.LabelGPUs(ctx, req.Region, events) })
}

// What providers report, under names that the command line may use.
type (
	// NodeStock is the accelerators of one node.
	NodeStock = provider.NodeGPUs
	// Tenant is anyone's cluster on shared infrastructure.
	Tenant = provider.ListedCluster
	// Offer is a place and a size of node.
	Offer = provider.Offer
)

// UnknownCount stands for a number that could not be found out.
const UnknownCount = provider.UnknownCount
