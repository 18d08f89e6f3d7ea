package catalog

import (
	"iter"

	"github.com/aloft-run/aloft/internal/task"
)

// table is a rawList under its cloud's rules. It is never changed once it is made.
type table struct {
	products []*product
	places   []place
	notes    []string
}

type place struct{ Region, Zone string }

// product is a type with all its listings.
type product struct {
	Type
	// model is the accelerator's name without its form factor: H100 for H100-SXM.
	model    string
	listings []listing
	// attached prices an accelerator that is sold apart from this host.
	attached []listing
	// optional means that the host is also sold without it.
	optional bool
	// freeHost means that the price of the attached accelerator covers the host, whose own may be 0.
	freeHost bool
	// These two are what the Rules of those names say.
	spotOnly, byNameOnly bool
}

// listing is what something costs in one place. A price of 0 means that it is not sold that way.
type listing struct {
	Place          int
	OnDemand, Spot float64
}

func (l listing) price(spot bool) float64 {
	if spot {
		return l.Spot
	}
	return l.OnDemand
}

// prices yields the price of the whole machine in each place that has all of it.
func (p *product) prices() iter.Seq[listing] {
	return func(yield func(listing) bool) {
		extras := make(map[int]listing, len(p.attached))
		for _, extra := range p.attached {
			extras[extra.Place] = extra
		}
		for _, l := range p.listings {
			if p.attached != nil {
				extra := extras[l.Place]
				l.OnDemand, l.Spot = p.sum(l.OnDemand, extra.OnDemand), p.sum(l.Spot, extra.Spot)
			}
			if p.spotOnly {
				l.OnDemand = 0
			}
			if l.OnDemand+l.Spot > 0 && !yield(l) {
				return
			}
		}
	}
}

func (p *product) sum(host, accelerator float64) float64 {
	if host == 0 && !p.freeHost || accelerator == 0 {
		return 0
	}
	return host + accelerator
}

func (p *product) isSold() bool {
	for range p.prices() {
		return true
	}
	return false
}

// attach replaces the rows that price an accelerator alone with the machines that can be made of them.
func (t *table) attach(rules *Attachment, hasTwoRates func(task.Accelerator) bool) {
	var machines, accelerators, hosts []*product
	for _, p := range t.products {
		switch {
		case p.InstanceType == "":
			accelerators = append(accelerators, p)
		case rules == nil || rules.BuiltIn(p.InstanceType).Count == 0:
			machines = append(machines, p)
			fallthrough
		default:
			hosts = append(hosts, p)
		}
	}
	t.products = machines
	if rules == nil {
		return
	}
	for _, a := range accelerators {
		if own, ok := rules.OwnHost(a.Accelerator); ok {
			own.Accelerator, own.Device = a.Accelerator, a.Device
			t.products = append(t.products, &product{Type: own, model: a.model, listings: a.listings})
			continue
		}
		for _, host := range hosts {
			builtIn := rules.BuiltIn(host.InstanceType)
			if optional := builtIn.Count == 0; builtIn == a.Accelerator || optional && rules.Accepts(host.Type, a.Accelerator) {
				whole := new(*host)
				whole.model, whole.attached, whole.optional = a.model, a.listings, optional
				whole.Accelerator, whole.Device = a.Accelerator, a.Device
				if hasTwoRates != nil && hasTwoRates(a.Accelerator) {
					whole.attached = undiscounted(a.listings, host.listings)
				}
				if whole.isSold() {
					t.products = append(t.products, whole)
				}
			}
		}
	}
}
