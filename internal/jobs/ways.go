package jobs

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/deadline"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/scheduler"
	"github.com/aloft-run/aloft/internal/task"
)

// Way is one way for a task to get machines. For a group that has no place yet, it covers all the group's tasks.
type Way struct {
	// Key is the same for launches that would meet the same shortage.
	Key string
	// Providers are those that it would ask, and Infra names them for display.
	Providers []string
	Infra     string
	// Site is nil where nobody can tell what is free, so that only a launch finds out.
	Site *Site
	// Queue is set where a launch waits in its provider's own queue.
	Queue *Queue
	Parts []Part
	// Option is set for a task with a deadline, and try once its policy has chosen the way.
	Option deadline.Option
	try    deadline.Try
}

// Site is a fixed set of machines: a Kubernetes cluster, an SSH node pool, this machine, or the workers of a pool.
type Site struct {
	// Key is the same for everyone who uses those machines.
	Key string
	// MayGrow means that a launch may bring a machine that is not listed.
	MayGrow bool
	List    func(context.Context) ([]provider.Machine, error)
	// isDenied means that List lacks the right. The queue's lock guards it.
	isDenied bool
}

// Part is the cluster of one task.
type Part struct {
	Task, Nodes int
	// Accelerator and HourlyCost are for one node.
	Accelerator task.Accelerator
	HourlyCost  float64
	// Takes says how much a node would take of a site's machine, if it can go there.
	Takes  func(provider.Machine) (scheduler.Amount, bool)
	Spread bool
	// Accepts picks the choices that are this way's. If it is nil, all are.
	Accepts func(plan.Choice) bool
}

func (p *Part) gpus() float64 { return p.Accelerator.Count * float64(p.Nodes) }

// total is what the cluster counts for against its owner's limits.
func (p *Part) total() scheduler.Amount {
	return scheduler.Amount{scheduler.GPUs: p.gpus(), scheduler.Clusters: 1, scheduler.HourlyCost: p.HourlyCost * float64(p.Nodes)}
}

func amountOf(size provider.Size) scheduler.Amount {
	return scheduler.Amount{scheduler.GPUs: size.GPUs, scheduler.CPUs: size.CPUs, scheduler.MemoryGB: size.MemoryGB}
}

// Ways implements Infra.
func (c Clusters) Ways(ctx context.Context, o AttemptSpec, where PlaceRules) ([]Way, *Admitted, error) {
	admitted, err := c.Admit(ctx, o.Job, o.Task)
	if err != nil {
		return nil, nil, err
	}
	others, err := c.choose(ctx, admitted, o, where)
	if err != nil {
		return nil, nil, err
	}
	m, t := admitted.Manager, admitted.Launch.Task
	shape := sha256.New()
	for _, part := range []any{o.Job.OwnerID, m.Config, t.Resources, t.NumNodes, t.Volumes, len(others)} {
		_ = json.NewEncoder(shape).Encode(part) // plain structs always encode
	}

	var ways []Way
	choices := admitted.Launch.Choices
	if t.Deadline != nil {
		ways, choices = optionWays(m, o, choices), nil
	}
	var unlisted []plan.Choice
	// A launch fails over between neighbouring choices whose machines are not listed, so those stay together.
	flush := func() {
		ways, unlisted = append(ways, unlistedWays(m, o.Task, unlisted, others)...), nil
	}
	for _, choice := range choices {
		if way, isListed := listedWay(m, o.Task, choice, others); isListed {
			flush()
			ways = append(ways, way)
		} else if part, queue := queuedPart(m, o, choice); queue != nil {
			flush()
			providers := []string{choice.Offer.Provider}
			ways = append(ways, Way{Key: queue.Key, Providers: providers, Infra: queue.Infra, Queue: queue, Parts: []Part{part}})
		} else {
			if len(unlisted) > 0 && (unlisted[0].Offer.HourlyCost > 0) != (choice.Offer.HourlyCost > 0) {
				flush() // the paid ones may not be open to it yet
			}
			unlisted = append(unlisted, choice)
		}
	}
	flush()
	for i := range ways {
		ways[i].Key = fmt.Sprintf("%.12x %s", shape.Sum(nil), ways[i].Key)
	}
	return ways, admitted, nil
}

// otherTask is a task that must start in the same place as the one that picks the group's place.
type otherTask struct {
	index   int
	manager *cluster.Manager
	choices []plan.Choice
}

// bestIn returns the task's best choice in a place, if it has one.
func (t otherTask) bestIn(place provider.Place) (plan.Choice, bool) {
	if i := slices.IndexFunc(t.choices, PlaceRules{Within: &place}.allows); i >= 0 {
		return t.choices[i], true
	}
	return plan.Choice{}, false
}

// choose sets the choices of an admitted task, in the order that its recovery strategy wants. For a group
// that has no place yet, it leaves out those where some other task could not run, and returns the other tasks.
func (c Clusters) choose(ctx context.Context, admitted *Admitted, o AttemptSpec, where PlaceRules) (others []otherTask, _ error) {
	choicesOf := func(a *Admitted) ([]plan.Choice, error) {
		choices, err := a.Manager.Choices(ctx, WithoutControllerFields(a.Launch.Task), a.Launch.Files)
		return choices, classify(err)
	}
	choices, err := choicesOf(admitted)
	if err != nil {
		return nil, err
	}
	for index := o.Task + 1; o.Job.Group && where.Within == nil && index < len(o.Job.Tasks); index++ {
		their, err := c.Admit(ctx, o.Job, index)
		if err != nil {
			return nil, err
		}
		other := otherTask{index: index, manager: their.Manager}
		if other.choices, err = choicesOf(their); err != nil {
			return nil, err
		}
		choices = slices.DeleteFunc(choices, func(own plan.Choice) bool {
			_, found := other.bestIn(own.Offer.Place)
			return !found
		})
		others = append(others, other)
	}
	if admitted.Launch.Choices = where.Arrange(choices); len(admitted.Launch.Choices) == 0 {
		return nil, refused(errors.New("no one Kubernetes context or cloud zone can run all the tasks of the group"))
	}
	return others, nil
}

// target is as much of a choice as stays the same from one look at the offers to the next.
type target struct {
	provider, region string
	candidate        int
}

func targetOf(c plan.Choice) target { return target{c.Offer.Provider, c.Offer.Region, c.Candidate} }

func partOf(index int, c plan.Choice) Part {
	return Part{Task: index, Nodes: c.Request.NumNodes, Accelerator: c.Offer.Accelerator, HourlyCost: c.Offer.HourlyCost}
}

// listedWay returns the way of a choice, if its provider can tell whether there is room for it and for the other tasks.
func listedWay(m *cluster.Manager, index int, choice plan.Choice, others []otherTask) (Way, bool) {
	place := choice.Offer.Place
	p, _ := m.Provider(place.Provider) // it has made the offer
	lister, ok := p.(provider.MachineLister)
	if !ok {
		return Way{}, false
	}
	site := &Site{Key: place.Site()}
	site.List = func(ctx context.Context) ([]provider.Machine, error) { return lister.ListMachines(ctx, place) }
	way := Way{Key: fmt.Sprint(targetOf(choice)), Providers: []string{place.Provider}, Infra: m.Describe(place), Site: site}

	for _, t := range append([]otherTask{{index, m, []plan.Choice{choice}}}, others...) {
		best, _ := t.bestIn(place)                                              // choose has seen to it
		own, _ := t.manager.Provider(place.Provider)                            // it has the task's own config
		need := own.(provider.MachineLister).NodeNeed(best.Offer, best.Request) //nolint:forcetypeassert // it is of the same type as p
		if need == nil && best.Offer.Accelerator.Count == 0 && len(way.Parts) > 0 {
			way.Parts = append(way.Parts, partOf(t.index, best)) // it is let in with the rest of its group
			continue
		} else if need == nil {
			return Way{}, false
		}
		part, wanted := partOf(t.index, best), targetOf(best)
		part.Accepts = func(c plan.Choice) bool { return targetOf(c) == wanted }
		part.Takes = func(machine provider.Machine) (scheduler.Amount, bool) {
			return amountOf(need.Size), need.Suits(machine)
		}
		part.Spread, site.MayGrow = need.Spread, need.MayGrow
		way.Parts = append(way.Parts, part)
	}
	return way, true
}

// unlistedWays returns one way for each accelerator among some choices, since limits and guarantees may allow only some.
// Whichever of them is granted, the launch tries all the choices that are within its owner's limits.
func unlistedWays(m *cluster.Manager, index int, choices []plan.Choice, others []otherTask) (ways []Way) {
	targets := map[target]bool{}
	var providers, titles []string
	for _, c := range choices {
		targets[targetOf(c)], providers = true, append(providers, c.Offer.Provider)
	}
	providers = slices.Clip(slices.Compact(slices.Sorted(slices.Values(providers))))
	for _, name := range providers {
		titles = append(titles, m.Title(name))
	}
	key := strings.Join(providers, " ")
	if len(targets) == 1 {
		only := targetOf(choices[0])
		key, titles = fmt.Sprint(only), []string{m.Describe(provider.Place{Provider: only.provider, Region: only.region})}
	}
	for _, c := range choices {
		if slices.ContainsFunc(ways, func(w Way) bool { return w.Parts[0].Accelerator == c.Offer.Accelerator }) {
			continue
		}
		way := Way{Key: key, Providers: providers, Infra: strings.Join(titles, ", "), Parts: []Part{partOf(index, c)}}
		way.Parts[0].Accepts = func(c plan.Choice) bool { return targets[targetOf(c)] }
		for _, other := range others {
			best, _ := other.bestIn(c.Offer.Place) // choose has seen to it
			way.Parts = append(way.Parts, partOf(other.index, best))
		}
		ways = append(ways, way)
	}
	return ways
}
