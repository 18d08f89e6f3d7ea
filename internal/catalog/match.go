package catalog

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/task"
)

// Matches is the machines that satisfy a request.
type Matches struct {
	// Machines has the cheapest fitting type in each region and zone, cheapest first.
	Machines []Machine
	// Lacking names the regions that the request allows and that have no such machine.
	Lacking []string
	// Notes say, for example, that the prices are stale.
	Notes []string
}

// Match finds the machines for a request. The error says why there are none, and suggests
// near ones. Zones are as the list spells them: where it has ids, put the id in want.Zone.
func (c *Catalog) Match(ctx context.Context, rules Rules, want task.Resources) (Matches, error) {
	t, err := c.load(ctx, rules)
	if err != nil {
		return Matches{}, err
	}
	s := search{table: t, rules: rules, want: want, left: t.products}
	for _, narrow := range []func() error{s.checkPlace, s.byInstanceType, s.byAccelerator, s.bySize, s.byLocalDisk} {
		if err := narrow(); err != nil {
			return Matches{Notes: t.notes}, err
		}
	}
	matches := Matches{Machines: s.cheapest(s.allows), Notes: t.notes}
	if len(matches.Machines) == 0 {
		return matches, s.notSoldThere()
	}
	matches.Notes = slices.Concat(t.notes, source{c.vars, rules}.reprice(ctx, matches.Machines))
	served := map[string]bool{}
	for _, m := range matches.Machines {
		served[m.Region] = true
	}
	matches.Lacking = regionsOf(slices.DeleteFunc(slices.Clone(t.places), func(p place) bool { return !s.allows(p) || served[p.Region] }))
	return matches, nil
}

// search narrows a table one requirement at a time, so that it can say which one left nothing.
type search struct {
	*table
	rules Rules
	want  task.Resources
	left  []*product
}

// keep narrows the search, unless that would leave nothing.
func (s *search) keep(fits func(*product) bool) bool {
	var kept []*product
	for _, p := range s.left {
		if fits(p) {
			kept = append(kept, p)
		}
	}
	if len(kept) > 0 {
		s.left = kept
	}
	return len(kept) > 0
}

func (s *search) allows(p place) bool {
	return (s.want.Region == "" || strings.EqualFold(p.Region, s.want.Region)) && (s.want.Zone == "" || strings.EqualFold(p.Zone, s.want.Zone))
}

func (s *search) checkPlace() error {
	if s.want.Region+s.want.Zone == "" || slices.ContainsFunc(s.places, s.allows) {
		return nil
	}
	return s.noSuchPlace()
}

func (s *search) byInstanceType() error {
	if name := s.want.InstanceType; name != "" && !s.keep(func(p *product) bool { return strings.EqualFold(p.InstanceType, name) }) {
		return s.noSuchType()
	}
	return nil
}

func (s *search) byAccelerator() error {
	if s.keep(s.hasAccelerator) {
		return nil
	}
	return s.noSuchAccelerator()
}

func (s *search) hasAccelerator(p *product) bool {
	switch named, query := s.want.Accelerator, s.want.AcceleratorByMemory; {
	case s.want.InstanceType == "" && p.byNameOnly:
		return false
	case named.Count > 0:
		return p.isCalled(named.Name) && sameCount(p.Accelerator.Count, named.Count)
	case s.want.InstanceType != "" && query.Count == 0:
		return !p.optional
	case p.Arch != "amd64" && s.want.InstanceType == "":
		// Most tasks would fail on Arm, so it is picked only by the name of a type or an accelerator.
		return false
	case query.Count > 0:
		return query.Accepts(p.Device) && sameCount(p.Accelerator.Count, query.Count)
	}
	return p.attached == nil && (s.rules.General == nil || s.rules.General(p.InstanceType))
}

func (p *product) isCalled(name string) bool {
	return strings.EqualFold(p.Accelerator.Name, name) || strings.EqualFold(p.model, name)
}

// sameCount lets 0.33 stand for a third.
func sameCount(a, b float64) bool { return math.Abs(a-b) <= 0.01 }

func (s *search) bySize() error {
	if s.keep(s.hasSize) {
		return nil
	}
	return s.noSuchSize()
}

func (s *search) hasSize(p *product) bool {
	cpus, memory := s.want.CPUs, s.want.MemoryGB
	if memory.PerCPU {
		memory = task.Amount{Value: memory.Value * p.CPUs, AtLeast: true}
	}
	least := s.defaultSize(p)
	return meets(p.CPUs, cpus) && meets(p.MemoryGB, memory) && p.CPUs >= least.CPUs &&
		p.MemoryGB >= max(least.MemoryGB, least.MemoryPerCPU*p.CPUs)
}

// defaultSize is what the rules add to the task's own bounds on a product.
func (s *search) defaultSize(p *product) Size {
	if s.rules.Default == nil || s.want.InstanceType != "" || s.want.MemoryGB.Value > 0 {
		return Size{}
	}
	var asked task.Accelerator
	if s.want.Accelerator.Count > 0 || s.want.AcceleratorByMemory.Count > 0 {
		asked = p.Accelerator
	}
	size := s.rules.Default(asked)
	if s.want.CPUs.Value > 0 {
		size.CPUs = 0
	}
	return size
}

func meets(have float64, want task.Amount) bool {
	return want.Value == 0 || have == want.Value || want.AtLeast && have > want.Value
}

func (s *search) byLocalDisk() error {
	want := s.want.LocalDisk
	if want.Mode == "" || s.keep(func(p *product) bool {
		return meets(math.Round(p.LocalDisk.SizeGB), want.SizeGB) && p.LocalDisk.SizeGB > 0 && (p.LocalDisk.NVMe || want.Mode != "nvme")
	}) {
		return nil
	}
	return s.noSuchLocalDisk()
}

// cheapest returns the best of what is left in each allowed place, cheapest first.
func (s *search) cheapest(allowed func(place) bool) []Machine {
	type bid struct {
		product *product
		price   float64
	}
	best, spot := make([]bid, len(s.places)), s.want.Spot()
	for _, p := range s.left {
		for l := range p.prices() {
			price, rival := l.price(spot), best[l.Place]
			if price > 0 && (rival.product == nil || price < rival.price || price == rival.price && p.InstanceType < rival.product.InstanceType) {
				best[l.Place] = bid{p, price}
			}
		}
	}
	var machines []Machine
	for i, b := range best {
		if p, where := b.product, s.places[i]; p != nil && allowed(where) {
			machines = append(machines, Machine{
				InstanceType: p.InstanceType, Region: where.Region, Zone: where.Zone, Arch: p.Arch, CPUs: p.CPUs, MemoryGB: p.MemoryGB,
				Accelerator: p.Accelerator, LocalDisk: p.LocalDisk, StorageGB: p.StorageGB, Generation: p.Generation, Spot: spot, Price: b.price,
			})
		}
	}
	slices.SortFunc(machines, func(a, b Machine) int {
		return cmp.Or(cmp.Compare(a.Price, b.Price), cmp.Compare(a.Region, b.Region), cmp.Compare(a.Zone, b.Zone))
	})
	return machines
}
