package vast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/containernode"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	// searchTimeout allows for a search that must wait its turn behind others.
	searchTimeout = 3 * time.Minute
	// headroom is how much more than the cheapest host a planned price may be, so that it covers other hosts if that one is taken.
	headroom = 1.1

	leastReliability = 0.95
	leastRental      = 3 * 24 * time.Hour
	leastCUDA        = 12.1
	// mostTrafficPrice is in dollars for a gigabyte.
	mostTrafficPrice = 0.04
	hoursInMonth     = 30 * 24
)

// ask is a host's offer, as Vast calls it.
type ask struct {
	ID          int64
	Card        string  `json:"gpu_name"`
	GPUs        int     `json:"num_gpus"`
	GPUMemoryMB float64 `json:"gpu_ram"`
	CPUs        float64 `json:"cpu_cores_effective"`
	MemoryMB    float64 `json:"cpu_ram"`
	Geolocation string
	Rent        float64 `json:"dph_base"`
	Total       float64 `json:"dph_total"`
	LeastBid    float64 `json:"min_bid"`
	// Storage is the price of a gigabyte for a month.
	Storage float64 `json:"storage_cost"`

	// bid is 0 unless the host is wanted as spot. price is for an hour, with the disk.
	bid, price float64
}

// is holds the conditions on one field of a search.
type is[T any] struct {
	Equal   *T  `json:"eq,omitempty"`
	AtLeast *T  `json:"gte,omitempty"`
	AtMost  *T  `json:"lte,omitempty"`
	In      []T `json:"in,omitempty"`
}

func equal[T any](value T) is[T]   { return is[T]{Equal: &value} }
func atLeast[T any](value T) is[T] { return is[T]{AtLeast: &value} }

type search struct {
	Type   string      `json:"type"`
	DiskGB int         `json:"allocated_storage"`
	Order  [][2]string `json:"order"`
	Limit  int         `json:"limit"`

	Card      is[string] `json:"gpu_name,omitzero"`
	GPUs      is[int]    `json:"num_gpus"`
	GPUMemory is[int]    `json:"gpu_ram,omitzero"`
	CPUs      is[int]    `json:"cpu_cores_effective"`
	MemoryMB  is[int]    `json:"cpu_ram"`
	Country   is[string] `json:"geolocation,omitzero"`

	Rentable    is[bool]    `json:"rentable"`
	Verified    is[bool]    `json:"verified"`
	Datacenter  is[bool]    `json:"datacenter,omitzero"`
	Arch        is[string]  `json:"cpu_arch"`
	Maker       is[string]  `json:"gpu_arch"`
	Space       is[int]     `json:"disk_space"`
	Ports       is[int]     `json:"direct_port_count"`
	Seconds     is[float64] `json:"duration"`
	Reliability is[float64] `json:"reliability"`
	CUDA        is[float64] `json:"cuda_max_good"`
	PriceIn     is[float64] `json:"inet_down_cost"`
	PriceOut    is[float64] `json:"inet_up_cost"`
}

// searchFor asks for the hosts that are fit to run a task, and that have at least a size.
func (c *cloud) searchFor(want task.Resources, region string, least size) search {
	disk, ports := cmp.Or(want.DiskGB, task.DefaultDiskGB), 1
	for _, open := range want.Ports {
		ports += open.Last - open.First + 1
	}
	cuda, _ := strconv.ParseFloat(containernode.CUDAOf(want.Image.Container), 64) // most names state none
	traffic := is[float64]{AtMost: new(mostTrafficPrice)}
	s := search{
		Type: "ondemand", DiskGB: disk, Order: [][2]string{{"dph_total", "asc"}}, Limit: 256,
		GPUs: is[int]{In: []int{least.gpus}}, CPUs: atLeast(least.cpus), MemoryMB: atLeast(least.memoryMB),
		Rentable: equal(true), Verified: equal(true), Arch: equal("amd64"), Maker: equal("nvidia"), Space: atLeast(disk), Ports: atLeast(ports),
		Seconds: atLeast(leastRental.Seconds()), Reliability: atLeast(leastReliability), CUDA: atLeast(max(cuda, leastCUDA)),
		PriceIn: traffic, PriceOut: traffic,
	}
	if want.Spot() {
		s.Type = "bid"
	}
	if least.card != "" {
		s.Card.In = []string{least.card}
	}
	if region != "" {
		s.Country.In = []string{countryOf(region)}
	}
	if c.settings.datacenterOnly {
		s.Datacenter = equal(true)
	}
	// A driver reports a little less memory than a card is sold with.
	if _, gigabytes := cardsCalled(want.Accelerator.Name); gigabytes > 0 || want.AcceleratorByMemory.Count > 0 {
		s.GPUMemory = atLeast(int(max(float64(gigabytes), want.AcceleratorByMemory.MemoryGB.Value) * 0.92 * 1024))
	}
	return s
}

// find returns the hosts that a search matches, cheapest first.
func (c *cloud) find(ctx context.Context, s search, want task.Resources) ([]ask, error) {
	reply, err := rest.Do[struct{ Offers []ask }](ctx, &c.Client, rest.Post("/v0/bundles/", s))
	if err != nil {
		return nil, fmt.Errorf("searching the market: %w", err)
	}
	var asks []ask
	for _, a := range reply.Offers {
		disk := a.Storage * float64(s.DiskGB) / hoursInMonth
		a.price = max(a.Total, a.Rent+disk)
		if want.Spot() {
			a.bid = cmp.Or(c.settings.bid, max(math.Ceil(a.LeastBid*1000)/1000, 0.001))
			a.price = a.bid + disk
		}
		query := want.AcceleratorByMemory
		if a.price > 0 && (!want.Spot() || a.bid >= a.LeastBid) && (query.Count == 0 || query.Accepts(a.device())) {
			asks = append(asks, a)
		}
	}
	slices.SortStableFunc(asks, func(a, b ask) int { return cmp.Compare(a.price, b.price) })
	return asks, nil
}

func (a ask) device() task.Device {
	return task.Device{Maker: "nvidia", MemoryGB: math.Round(a.GPUMemoryMB / 1024)}
}

// leastSize is the smallest instance that will do. Hosts come in odd sizes, so an exact number counts as a least one.
func leastSize(want task.Resources) (size, error) {
	count := cmp.Or(want.Accelerator.Count, want.AcceleratorByMemory.Count)
	least := size{gpus: int(math.Ceil(max(count, 1)))}
	switch {
	case want.InstanceType != "":
		var err error
		if least, err = parseSize(want.InstanceType); err != nil {
			return least, err
		}
		cards, _ := cardsCalled(want.Accelerator.Name)
		if count > 0 && count != float64(least.gpus) || want.Accelerator.Name != "" && !slices.Contains(cards, least.card) {
			return least, fmt.Errorf("the instance type %s does not have the accelerators that the task asks for", want.InstanceType)
		}
	case count == 0 && want.Cloud != name:
		return least, errors.New("it rents only GPUs, and the task asks for none")
	}
	return least.grownTo(want), nil
}

// grownTo raises a size to the CPUs and memory that a task asks for.
func (s size) grownTo(want task.Resources) size {
	s.cpus = max(s.cpus, int(math.Ceil(want.CPUs.Value)), 1)
	memoryGB := want.MemoryGB.Value
	if want.MemoryGB.PerCPU {
		memoryGB *= float64(s.cpus)
	}
	s.memoryMB = max(s.memoryMB, int(math.Ceil(memoryGB*1024)))
	return s
}

// Match implements vm.Market. Each machine stands for the cheapest hosts of one card in one country, at the price of the dearest of them.
func (c *cloud) Match(ctx context.Context, req provider.Request) (catalog.Matches, error) {
	want := req.Resources
	least, err := leastSize(want)
	if err := cmp.Or(c.settings.check(want), err); err != nil {
		return catalog.Matches{}, err
	}
	s := c.searchFor(want, want.Region, least)
	if least.card == "" && want.Accelerator.Name != "" {
		s.Card.In, _ = cardsCalled(want.Accelerator.Name)
	}
	_, question := rest.Post("", s).Payload()
	asks, err := c.searches.Get(fmt.Sprint(string(question), want.AcceleratorByMemory), func() ([]ask, error) {
		ctx, cancel := context.WithTimeout(ctx, searchTimeout)
		defer cancel()
		return c.find(ctx, s, want)
	})
	if err != nil {
		return catalog.Matches{}, fmt.Errorf("%w: %w", catalog.ErrUnavailable, err)
	}
	matches := catalog.Matches{Notes: []string{fmt.Sprintf(
		"The price includes the disk. Traffic costs up to $%.2f a GB. The host's owner can read the instance's data.", mostTrafficPrice)}}
	for _, group := range groups(asks) {
		matches.Machines = append(matches.Machines, machineOf(group, want, least))
	}
	if len(matches.Machines) == 0 {
		return matches, fmt.Errorf("no verified host offers %s with %d CPUs, %d GB of memory and %d GB of disk there now",
			cmp.Or(want.InstanceType, want.Accelerator.String(), want.AcceleratorByMemory.String(), "a GPU"),
			least.cpus, least.memoryMB/1024, s.DiskGB)
	}
	slices.SortStableFunc(matches.Machines, func(a, b catalog.Machine) int { return cmp.Compare(a.Price, b.Price) })
	return matches, nil
}

// groups gathers asks that are sorted by price into those of one card, in one country, at nearly one price.
func groups(asks []ask) (all [][]ask) {
	const most = 40
	for _, a := range asks {
		i := slices.IndexFunc(all, func(group []ask) bool {
			first := group[0]
			return first.Card == a.Card && countryOf(first.Geolocation) == countryOf(a.Geolocation) && a.price <= first.price*headroom
		})
		if i >= 0 {
			all[i] = append(all[i], a)
		} else if len(all) < most && countryOf(a.Geolocation) != "" {
			all = append(all, []ask{a})
		}
	}
	return all
}

// machineOf describes what every host of a group has. Where the task is exact, it keeps the task's own words.
func machineOf(group []ask, want task.Resources, least size) catalog.Machine {
	first := group[0]
	shared := size{first.GPUs, first.Card, math.MaxInt, math.MaxInt}
	for _, a := range group {
		shared.cpus, shared.memoryMB = min(shared.cpus, max(int(a.CPUs), 1)), min(shared.memoryMB, int(a.MemoryMB))
	}
	if want.InstanceType != "" || want.CPUs.Value > 0 && !want.CPUs.AtLeast {
		shared.cpus = least.cpus
	}
	if want.InstanceType != "" || want.MemoryGB.Value > 0 && !want.MemoryGB.AtLeast && !want.MemoryGB.PerCPU {
		shared.memoryMB = least.memoryMB
	}
	return catalog.Machine{
		InstanceType: cmp.Or(want.InstanceType, shared.String()), Region: cmp.Or(want.Region, countryOf(first.Geolocation)), Arch: "amd64",
		CPUs: float64(shared.cpus), MemoryGB: math.Floor(float64(shared.memoryMB) / 1024), Spot: want.Spot(), Price: group[len(group)-1].price,
		Accelerator: task.Accelerator{Name: cmp.Or(want.Accelerator.Name, acceleratorOf(first.Card)), Count: float64(first.GPUs)},
	}
}
