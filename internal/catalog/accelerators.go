package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"
)

// Quote is the lowest prices of a type among the zones of one region. 0 means that it is not sold that way.
type Quote struct {
	Type
	Region           string
	Price, SpotPrice float64
}

// Accelerators quotes each type that has an accelerator, in each region that sells it.
// Of the many hosts that one can be attached to, it gives that which a launch would pick.
func (c *Catalog) Accelerators(ctx context.Context, rules Rules) (quotes []Quote, notes []string, err error) {
	t, err := c.load(ctx, rules)
	if err != nil {
		return nil, nil, err
	}
	type key struct{ instanceType, accelerator, region string }
	best := map[key]Quote{}
	for _, p := range t.products {
		s := search{rules: rules}
		s.want.Accelerator = p.Accelerator
		if p.Accelerator.Count == 0 || p.byNameOnly || p.optional && !s.hasSize(p) {
			continue
		}
		k := key{instanceType: p.InstanceType, accelerator: p.Accelerator.String()}
		if p.optional {
			k.instanceType = ""
		}
		for region, q := range t.quote(p) {
			k.region = region
			if rival, ok := best[k]; !ok || rival.Price == 0 || q.Price > 0 && q.Price < rival.Price {
				best[k] = q
			}
		}
	}
	return slices.SortedFunc(maps.Values(best), func(a, b Quote) int {
		return cmp.Or(cmp.Compare(a.Accelerator.Name, b.Accelerator.Name), cmp.Compare(a.Accelerator.Count, b.Accelerator.Count),
			cmp.Compare(a.InstanceType, b.InstanceType), cmp.Compare(a.Region, b.Region))
	}), t.notes, nil
}

func (t *table) quote(p *product) map[string]Quote {
	quotes := map[string]Quote{}
	for l := range p.prices() {
		region := t.places[l.Place].Region
		q := quotes[region]
		quotes[region] = Quote{Type: p.Type, Region: region, Price: lower(q.Price, l.OnDemand), SpotPrice: lower(q.SpotPrice, l.Spot)}
	}
	return quotes
}

func lower(a, b float64) float64 {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}
