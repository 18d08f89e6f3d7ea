package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/task"
)

// mostSuggested keeps a reason to one line.
const mostSuggested = 6

func (s *search) noSuchPlace() error {
	var zones []string
	for _, p := range s.places {
		if s.want.Region == "" || strings.EqualFold(p.Region, s.want.Region) {
			zones = append(zones, p.Zone)
		}
	}
	switch {
	case len(zones) == 0:
		return fmt.Errorf("it has no region %s%s", s.want.Region, suggest(s.want.Region, regionsOf(s.places)))
	case slices.Max(zones) == "":
		return fmt.Errorf("it has no zones; remove the zone %s", s.want.Zone)
	}
	return fmt.Errorf("%s has no zone %s%s", cmp.Or(s.want.Region, "it"), s.want.Zone, suggest(s.want.Zone, zones))
}

func (s *search) noSuchType() error {
	names := s.describeLeft(func(p *product) string { return p.InstanceType })
	if near, ok := yamlfile.Nearest(s.want.InstanceType, names); ok {
		return fmt.Errorf("it has no instance type %s; did you mean %q?", s.want.InstanceType, near)
	}
	return fmt.Errorf("it has no instance type %s", s.want.InstanceType)
}

func (s *search) noSuchAccelerator() error {
	want := cmp.Or(s.want.Accelerator.String(), s.want.AcceleratorByMemory.String())
	if want == "" {
		return errors.New("it has no general-purpose machines; name an accelerator or an instance_type")
	}
	if s.want.InstanceType != "" {
		has := s.describeLeft(func(p *product) string { return p.Accelerator.String() })
		return fmt.Errorf("%s comes with %s, not %s", s.left[0].InstanceType, cmp.Or(few(has), "no accelerator"), want)
	}
	if near := s.nearAccelerators(); len(near) > 0 {
		return fmt.Errorf("it has no %s; the nearest are %s", want, few(near))
	}
	return fmt.Errorf("it has no %s", want)
}

// nearAccelerators offers other counts of the same device first, and then those with a similar name.
func (s *search) nearAccelerators() []string {
	named, query := s.want.Accelerator, s.want.AcceleratorByMemory
	var slip string
	if _, known := accelerator.Lookup(named.Name); !known {
		slip, _ = yamlfile.Nearest(named.Name, s.describeLeft(func(p *product) string { return p.Accelerator.Name }))
	}
	exact := func(p *product) bool {
		return p.isCalled(named.Name) || query.Count > 0 && query.Accepts(p.Device)
	}
	family := func(model string) string {
		first, _, _ := strings.Cut(strings.TrimPrefix(strings.ToUpper(model), "TPU-"), "-")
		return first
	}
	wanted := family(accelerator.Name(named.Name))
	s.left = slices.DeleteFunc(slices.Clone(s.left), func(p *product) bool {
		name := p.Accelerator.Name
		return name == "" || !exact(p) && (named.Count == 0 || name != slip && family(p.model) != wanted)
	})
	distance := func(p *product) float64 {
		d := math.Abs(math.Log(p.Accelerator.Count / (named.Count + query.Count)))
		if !exact(p) {
			d += 100
		}
		return d
	}
	slices.SortStableFunc(s.left, func(a, b *product) int { return cmp.Compare(distance(a), distance(b)) })
	return s.describeLeft(func(p *product) string { return p.Accelerator.String() })
}

func (s *search) noSuchSize() error {
	cpus, memory, least := s.want.CPUs, s.want.MemoryGB, s.defaultSize(s.left[0])
	if least.CPUs > 0 {
		cpus = task.Amount{Value: least.CPUs, AtLeast: true}
	}
	var needs []string
	if cpus.Value > 0 {
		needs = append(needs, cpus.String()+" vCPUs")
	}
	switch {
	case memory.PerCPU || least.MemoryPerCPU > 0:
		needs = append(needs, task.FormatNumber(max(memory.Value, least.MemoryPerCPU))+"+ GB per vCPU")
	case memory.Value > 0:
		needs = append(needs, memory.String()+" GB")
	case least.MemoryGB > 0:
		needs = append(needs, task.FormatNumber(least.MemoryGB)+"+ GB")
	}
	distance := func(p *product) (d float64) {
		if cpus.Value > 0 {
			d += math.Abs(math.Log(p.CPUs / cpus.Value))
		}
		if memory.Value > 0 && !memory.PerCPU {
			d += math.Abs(math.Log(p.MemoryGB / memory.Value))
		}
		return d
	}
	p := slices.MinFunc(s.left, func(a, b *product) int { return cmp.Compare(distance(a), distance(b)) })
	return fmt.Errorf("it has no %s with %s; the nearest is %s, with %s vCPUs and %s GB",
		s.subject(), strings.Join(needs, " and "), p.InstanceType, task.FormatNumber(p.CPUs), task.FormatNumber(p.MemoryGB))
}

func (s *search) noSuchLocalDisk() error {
	want := s.want.LocalDisk
	reason := fmt.Sprintf("it lists no %s of that size with local_disk %s:%s", s.subject(), want.Mode, want.SizeGB)
	has := s.describeLeft(func(p *product) string {
		switch {
		case p.LocalDisk.SizeGB == 0:
			return ""
		case p.LocalDisk.NVMe:
			return fmt.Sprintf("nvme:%.0f", p.LocalDisk.SizeGB)
		}
		return fmt.Sprintf("ssd:%.0f", p.LocalDisk.SizeGB)
	})
	if len(has) > 0 {
		reason += "; there are " + few(has)
	}
	return errors.New(reason)
}

// notSoldThere explains a search that left types, but no price for any in an allowed place.
func (s *search) notSoldThere() error {
	way, remedy := "on demand", "use_spot"
	if s.want.Spot() {
		way, remedy = "as spot", "it without use_spot"
	}
	elsewhere := s.cheapest(func(place) bool { return true })
	if len(elsewhere) == 0 {
		return fmt.Errorf("it sells no such %s %s; try %s", s.subject(), way, remedy)
	}
	var places []string
	for _, m := range elsewhere {
		if s.want.Zone != "" && strings.EqualFold(m.Region, s.want.Region) {
			places = append([]string{m.Zone}, places...)
		} else {
			places = append(places, m.Region)
		}
	}
	return fmt.Errorf("it sells no such %s %s in %s, but does in %s",
		s.subject(), way, cmp.Or(s.want.Zone, s.want.Region), few(distinct(places)))
}

func (s *search) subject() string {
	if kind := cmp.Or(s.want.InstanceType, s.want.Accelerator.String(), s.want.AcceleratorByMemory.String()); kind != "" {
		return kind + " machine"
	}
	return "general-purpose machine"
}

func (s *search) describeLeft(describe func(*product) string) []string {
	words := make([]string, len(s.left))
	for i, p := range s.left {
		words[i] = describe(p)
	}
	return distinct(words)
}

// distinct drops empty words and repeats, and keeps the order.
func distinct(words []string) []string {
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(words, func(word string) bool {
		repeat := seen[word]
		seen[word] = true
		return repeat
	})
}

func suggest(word string, known []string) string {
	if near, ok := yamlfile.Nearest(word, known); ok {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	if len(known) == 0 {
		return ""
	}
	return "; there are " + few(distinct(known))
}

func few(words []string) string {
	if more := len(words) - mostSuggested; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(words[:mostSuggested], ", "), more)
	}
	return strings.Join(words, ", ")
}
