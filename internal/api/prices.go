package api

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
)

// GPUPrices is what the clouds charge for accelerators.
type GPUPrices struct {
	// Prices is in order of accelerator, count and cost.
	Prices []GPUPrice `json:"prices"`
	// Lists has an entry for each cloud that was asked.
	Lists []PriceListState `json:"lists"`
	// Near names what is sold that is like the request, if nothing matches it.
	Near []string `json:"near,omitempty"`
}

// GPUPrice is the price of one type of machine in one region.
type GPUPrice struct {
	provider.Price
	Cloud string `json:"cloud"`
}

// PriceListState says whether a cloud's list could be read, and how fresh it is.
type PriceListState struct {
	Cloud   string   `json:"cloud"`
	Problem string   `json:"problem,omitempty"`
	Notes   []string `json:"notes,omitempty"`
}

// GPUPrices compares the clouds that have a price list. It needs no credentials.
func (s *Service) GPUPrices(ctx context.Context, call Call, req GPURequest, _ event.Sink) (GPUPrices, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return GPUPrices{}, err
	}
	clouds := slices.DeleteFunc(slices.Clone(m.Providers), func(p provider.Provider) bool {
		_, able := p.(provider.PriceLister)
		return !able || req.Cloud != p.Traits().Name && (req.Cloud != "" || !m.Allowed(p))
	})
	result := GPUPrices{Lists: make([]PriceListState, len(clouds))}
	found := make([][]GPUPrice, len(clouds))
	var asking sync.WaitGroup
	for i, p := range clouds {
		asking.Go(func() {
			list, err := p.(provider.PriceLister).Prices(ctx)
			result.Lists[i] = PriceListState{Cloud: p.Traits().Title, Notes: list.Notes}
			if err != nil {
				result.Lists[i].Problem = err.Error()
			}
			for _, price := range list.Prices {
				if req.Region == "" || strings.EqualFold(req.Region, price.Region) {
					found[i] = append(found[i], GPUPrice{Price: price, Cloud: p.Traits().Title})
				}
			}
		})
	}
	asking.Wait()
	all := slices.Concat(found...)
	slices.SortStableFunc(all, comparePrices)
	if result.Prices = req.pickPrices(all); len(result.Prices) == 0 && req.Name != "" {
		result.Near = req.nearPrices(all)
	}
	return result, context.Cause(ctx)
}

func comparePrices(a, b GPUPrice) int {
	cost := func(p GPUPrice) float64 { return cmp.Or(p.HourlyCost, math.MaxFloat64) }
	if a.Accelerator != b.Accelerator {
		names := cmp.Compare(strings.ToUpper(a.Accelerator.Name), strings.ToUpper(b.Accelerator.Name))
		if order := cmp.Or(names, cmp.Compare(a.Accelerator.Count, b.Accelerator.Count)); order != 0 {
			return order
		}
	}
	return cmp.Or(cmp.Compare(cost(a), cost(b)), cmp.Compare(a.SpotHourlyCost, b.SpotHourlyCost))
}

// pickPrices takes sorted prices, so that the first of each type is in its cheapest region.
func (r GPURequest) pickPrices(sorted []GPUPrice) []GPUPrice {
	var picked []GPUPrice
	seen, named := map[[3]string]bool{}, map[string]bool{}
	for _, p := range sorted {
		name := p.Accelerator.Name
		if _, judged := named[name]; !judged {
			named[name] = r.covers(name)
		}
		key := [3]string{p.Cloud, p.InstanceType, p.Accelerator.String()}
		if named[name] && (r.Count == 0 || math.Abs(r.Count-p.Accelerator.Count) <= 0.01) && (r.AllRegions || !seen[key]) {
			seen[key], picked = true, append(picked, p)
		}
	}
	return picked
}

// covers lets a name stand for its variants too, as H100 does for H100-MEGA and tpu-v6e for each size.
func (r GPURequest) covers(name string) bool {
	return r.Name == "" || strings.HasPrefix(strings.ToUpper(name)+"-", strings.ToUpper(r.Name)+"-") ||
		!accelerator.IsTPU(name) && accelerator.Matches(r.Name, name)
}

func (r GPURequest) nearPrices(sorted []GPUPrice) []string {
	anyCount := GPURequest{Name: r.Name}
	prices := anyCount.pickPrices(sorted)
	if len(prices) == 0 {
		var names []string
		for _, p := range sorted {
			names = append(names, p.Accelerator.Name)
		}
		if name, ok := yamlfile.Nearest(r.Name, slices.Compact(names)); ok {
			return []string{name}
		}
	}
	var near []string
	for _, p := range prices {
		near = append(near, p.Accelerator.String())
	}
	return slices.Compact(near)
}
