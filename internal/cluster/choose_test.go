package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv/seeded"
)

// seller is a provider that only makes offers.
type seller struct {
	provider.Provider
	name   string
	offers func(task.Resources) ([]provider.Offer, error)
}

func (s seller) Traits() provider.Traits { return provider.Traits{Name: s.name, Title: s.name} }
func (seller) Configured() bool          { return true }

func (s seller) Offers(_ context.Context, req provider.Request) ([]provider.Offer, []provider.Refusal) {
	offers, err := s.offers(req.Resources)
	if err != nil {
		return nil, []provider.Refusal{{Place: provider.Place{Provider: s.name, Region: "lab"}, Reason: err.Error()}}
	}
	return offers, nil
}

// row is a line of a price list.
type row struct {
	cloud, region, zone string
	gpu                 task.Accelerator
	cpus, memory        float64
	price, spotPrice    float64
}

func (r row) instanceType() string { return fmt.Sprintf("%s-%v-%v", r.gpu, r.cpus, r.memory) }

// cost is the whole specification of a match: what a row costs a candidate, or 0 if it will not do.
func (r row) cost(want task.Resources) float64 {
	within := func(have float64, a task.Amount) bool {
		return a.Value == 0 || a.PerCPU && have >= a.Value*r.cpus || !a.PerCPU && (have == a.Value || a.AtLeast && have > a.Value)
	}
	is := func(have, wanted string) bool { return wanted == "" || strings.EqualFold(have, wanted) }
	price := r.price
	if want.Spot() {
		price = r.spotPrice
	}
	query, deviceGB := want.AcceleratorByMemory, map[string]float64{"L4": 24, "H100": 80}[r.gpu.Name]
	if is(r.cloud, want.Cloud) && is(r.region, want.Region) && is(r.zone, want.Zone) && is(r.instanceType(), want.InstanceType) &&
		within(r.cpus, want.CPUs) && within(r.memory, want.MemoryGB) && (want.MaxHourlyCost == 0 || price <= want.MaxHourlyCost) &&
		(want.Accelerator.Count == 0 || is(r.gpu.Name, want.Accelerator.Name) && r.gpu.Count == want.Accelerator.Count) &&
		(query.Count == 0 || within(deviceGB, query.MemoryGB) && r.gpu.Count == query.Count) {
		return price
	}
	return 0
}

func pick[T any](t *rapid.T, values ...T) T { return rapid.SampledFrom(values).Draw(t, "") }

func drawRows(t *rapid.T, cloud string) (rows []row, list string) {
	list = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region,AvailabilityZone\n"
	for i := range rapid.IntRange(1, 30).Draw(t, "rows") {
		r := row{
			cloud: cloud, region: pick(t, "east", "west"), cpus: pick[float64](t, 4, 8), memory: pick[float64](t, 16, 32, 64),
			gpu: pick(t, task.Accelerator{}, task.Accelerator{Name: "L4", Count: 1}, task.Accelerator{Name: "H100", Count: 1},
				task.Accelerator{Name: "H100", Count: 8}),
			price: float64(rapid.IntRange(1-min(i, 1), 9).Draw(t, "price")), spotPrice: float64(rapid.IntRange(0, 4).Draw(t, "spot")),
		}
		r.zone = r.region + pick(t, "-a", "-b")
		rows = append(rows, r)
		list += fmt.Sprintf("%s,%s,%v,%v,%v,%v,%v,%s,%s\n",
			r.instanceType(), r.gpu.Name, r.gpu.Count, r.cpus, r.memory, r.price, r.spotPrice, r.region, r.zone)
	}
	return rows, list
}

func drawCandidate(t *rapid.T, rows []row) task.Resources {
	r := task.Resources{
		Cloud: pick(t, "", "", "one", "two"), Region: pick(t, "", "", "east"), Zone: pick(t, "", "", "", "east-b"),
		InstanceType: pick(t, "", "", "", pick(t, rows...).instanceType()),
		CPUs:         pick(t, task.Amount{}, task.Amount{Value: 4}, task.Amount{Value: 6, AtLeast: true}),
		MemoryGB:     pick(t, task.Amount{}, task.Amount{Value: 32}, task.Amount{Value: 32, AtLeast: true}, task.Amount{Value: 8, PerCPU: true}),
		Accelerator:  pick(t, task.Accelerator{}, task.Accelerator{Name: "l4", Count: 1}, task.Accelerator{Name: "H100", Count: 8}),
		UseSpot:      new(pick(t, false, true)), MaxHourlyCost: pick[float64](t, 0, 0, 3),
	}
	if r.Accelerator.Count == 0 && pick(t, false, true) {
		r.AcceleratorByMemory = task.DeviceQuery{MemoryGB: task.Amount{Value: 24, AtLeast: pick(t, false, true)}, Count: 1}
	}
	return r
}

func listedSeller(t *testing.T, cloud, list string) seller {
	prices := catalogtest.Of(t, cloud, list)
	return seller{name: cloud, offers: func(want task.Resources) (offers []provider.Offer, _ error) {
		matches, err := prices.Match(t.Context(), catalog.Rules{Cloud: cloud}, want)
		for _, m := range matches.Machines {
			place := provider.Place{Provider: cloud, Region: m.Region, Zone: m.Zone}
			offers = append(offers, provider.Offer{Place: place, InstanceType: m.InstanceType, Accelerator: m.Accelerator, HourlyCost: m.Price})
		}
		return offers, err
	}}
}

func TestPlannerAgreesWithBruteForce(t *testing.T) {
	type way struct {
		candidate int
		place     string
	}
	compared := 0
	seeded.Check(t, func(rt *rapid.T) {
		m := &Manager{Config: &config.Config{}}
		var rows []row
		for _, cloud := range []string{"one", "two"} {
			more, list := drawRows(rt, cloud)
			rows, m.Providers = append(rows, more...), append(m.Providers, listedSeller(t, cloud, list))
		}
		job := &task.Task{NumNodes: pick(rt, 1, 3), Ordered: pick(rt, false, true)}
		cheapest := map[way]float64{}
		for i := range rapid.IntRange(1, 6).Draw(rt, "candidates") {
			job.Resources = append(job.Resources, drawCandidate(rt, rows))
			for _, r := range rows {
				if w, cost := (way{i, r.cloud + r.zone}), r.cost(job.Resources[i]); cost > 0 {
					cheapest[w] = min(cost, cmp.Or(cheapest[w], cost))
				}
			}
		}

		planned := m.choose(t.Context(), job, nil, requestsOf(job))
		if len(planned.Choices) != len(cheapest) || len(planned.Choices)+len(planned.Refusals) == 0 {
			rt.Fatalf("got %+v; want %v", planned, cheapest)
		}
		var order []float64
		for _, c := range planned.Choices {
			w := way{c.Candidate, c.Offer.Provider + c.Offer.Zone}
			listed := slices.ContainsFunc(rows, func(r row) bool {
				return r.cloud+r.zone == w.place && r.instanceType() == c.Offer.InstanceType && r.cost(job.Resources[c.Candidate]) == c.Offer.HourlyCost
			})
			if !listed || c.Offer.HourlyCost != cheapest[w] {
				rt.Fatalf("got %+v; the cheapest there costs %v", c, cheapest[w])
			}
			delete(cheapest, w)
			rank := c.Offer.HourlyCost
			if job.Ordered {
				rank += 100 * float64(c.Candidate)
			}
			order, compared = append(order, rank), compared+1
		}
		if !slices.IsSorted(order) {
			rt.Fatalf("the order is %v", order)
		}
	})
	if compared < 200 {
		t.Errorf("only %d choices were compared", compared)
	}
}

type stockist struct {
	seller
	provider.GPULister
}

func TestAcceleratorsByMemoryWhereTheyAreKnownByName(t *testing.T) {
	lab := stockist{seller: seller{name: "k8s", offers: func(want task.Resources) ([]provider.Offer, error) {
		for _, has := range []string{"H100", "A100-80GB", "L4"} {
			if accelerator.Matches(want.Accelerator.Name, has) {
				place := provider.Place{Provider: "k8s", Region: "lab"}
				return []provider.Offer{{Place: place, Accelerator: task.Accelerator{Name: has, Count: want.Accelerator.Count}}}, nil
			}
		}
		return nil, fmt.Errorf("no node has %s", want.Accelerator.Name)
	}}}
	m := &Manager{Config: &config.Config{}, Providers: []provider.Provider{lab}}
	for query, want := range map[task.DeviceQuery]string{
		{MemoryGB: task.Amount{Value: 40, AtLeast: true}, Count: 2}: "A100-80GB:2 H100:2",
		{MemoryGB: task.Amount{Value: 24}, Count: 1}:                "L4:1",
		{MemoryGB: task.Amount{Value: 192}, Maker: "amd", Count: 1}: "no accelerator of amd:192GB:1 fits; for MI300X, no node has MI300X",
		{MemoryGB: task.Amount{Value: 40}, Count: 1}:                "it has no known accelerator of 40GB:1",
	} {
		job := &task.Task{NumNodes: 1, Resources: []task.Resources{{AcceleratorByMemory: query}}}
		planned := m.choose(t.Context(), job, nil, requestsOf(job))
		var got []string
		for _, c := range planned.Choices {
			got = append(got, c.Request.Resources.Accelerator.String())
		}
		for _, refusal := range planned.Refusals {
			got = append(got, refusal.Reason)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q", query, got)
		}
	}
}

func TestAJobHoldsTheAcceleratorsThatItsTaskImplies(t *testing.T) {
	c := &store.Cluster{
		Offer: provider.Offer{InstanceType: "big", Accelerator: task.Accelerator{Name: "H100", Count: 8}}, Request: provider.Request{NumNodes: 1},
	}
	byMemory := func(gb, count float64) task.Resources {
		return task.Resources{AcceleratorByMemory: task.DeviceQuery{MemoryGB: task.Amount{Value: gb, AtLeast: true}, Count: count}}
	}
	for want, resources := range map[string]task.Resources{
		"<H100:8>": {InstanceType: "big"},
		"<H100:2>": byMemory(80, 2),
		"<>":       {},
		"141GB+:1 in the task and H100:8 in the cluster": byMemory(141, 1),
		"H100:16 in the task":                            byMemory(80, 16),
	} {
		held, err := fitting(c, &task.Task{NumNodes: 1, Resources: []task.Resources{resources}}, execFit)
		if got := fmt.Sprintf("<%s> %v", held.Accelerator, err); !strings.Contains(got, want) || strings.HasPrefix(want, "<") && err != nil {
			t.Errorf("got %s; want %s", got, want)
		}
	}
}

func requestsOf(job *task.Task) (reqs []provider.Request) {
	for _, resources := range job.Resources {
		reqs = append(reqs, provider.Request{Resources: resources, NumNodes: job.NumNodes})
	}
	return reqs
}
