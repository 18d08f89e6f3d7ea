package cluster

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
)

// dropTooLarge rules out the choices with more nodes than their place's machines could hold if they were empty.
// A managed job would wait for those for ever.
func (m *Manager) dropTooLarge(ctx context.Context, p Plan) Plan {
	p.Choices = slices.DeleteFunc(p.Choices, func(c plan.Choice) bool {
		most, isKnown := m.mostNodes(ctx, c)
		if !isKnown || most >= c.Request.NumNodes {
			return false
		}
		reason := fmt.Sprintf("num_nodes is %d, and its machines could hold %d such nodes if they were empty; "+
			"ask for less, or if it adds machines on demand, name its autoscaler in the config", c.Request.NumNodes, most)
		p.Refusals = append(p.Refusals, provider.Refusal{Place: c.Offer.Place, Reason: reason})
		return true
	})
	return p
}

func (m *Manager) mostNodes(ctx context.Context, c plan.Choice) (most int, isKnown bool) {
	p, _ := m.Provider(c.Offer.Provider) // it has made the offer
	lister, isLister := p.(provider.MachineLister)
	if !isLister || c.Request.NumNodes == 1 { // the offer has checked that one fits
		return 0, false
	}
	need := lister.NodeNeed(c.Offer, c.Request)
	if need == nil {
		return 0, false
	}
	machines, err := lister.ListMachines(ctx, c.Offer.Place)
	for _, machine := range machines {
		has, wants := machine.Size, need.Size
		fitting := float64(c.Request.NumNodes)
		if need.Spread {
			fitting = 1
		}
		for _, amounts := range [][2]float64{{has.GPUs, wants.GPUs}, {has.CPUs, wants.CPUs}, {has.MemoryGB, wants.MemoryGB}} {
			if amounts[1] > 0 {
				fitting = min(fitting, math.Floor(amounts[0]/amounts[1]))
			}
		}
		if need.Suits(machine) {
			most += int(fitting)
		}
	}
	return most, err == nil
}
