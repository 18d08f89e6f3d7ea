package scheduler

import (
	"cmp"
	"slices"
)

// place gives each node of an option a machine, out of what has says there is. If it fails, the parts that found none are nil.
// The machine of the least cost wins, if there is a cost, and then the tightest fit, which keeps whole machines free.
func (p *pass) place(option *Option, has func(machine int) Amount, cost func(Slot) float64) (nodes [][]Slot, ok bool) {
	if len(option.Parts) == 0 {
		return nil, true
	}
	nodes, taken := make([][]Slot, len(option.Parts)), map[int]Amount{}
	for _, index := range largestFirst(option.Parts) {
		part := option.Parts[index]
		var placed []Slot
		siblings := map[int]float64{}
		for range part.Nodes {
			best, bestScore := -1, score{}
			for i, slot := range part.Slots {
				machine := slot.Resource
				left := has(machine).Minus(taken[machine])
				if !left.Covers(slot.Takes) || part.Spread && siblings[machine] > 0 {
					continue
				}
				own := score{siblings: siblings[machine], left: left}
				if cost != nil {
					own.cost = cost(Slot{machine, slot.Takes.Plus(taken[machine])})
				}
				if slot.Takes[GPUs] == 0 {
					own.needlessGPUs = p.Resources[machine][GPUs]
				}
				if best < 0 || own.isBetter(bestScore) {
					best, bestScore = i, own
				}
			}
			if best < 0 {
				return nodes, false
			}
			slot := part.Slots[best]
			placed, taken[slot.Resource] = append(placed, slot), taken[slot.Resource].Plus(slot.Takes)
			siblings[slot.Resource]++
		}
		nodes[index] = placed
	}
	return nodes, true
}

// score is how well a machine suits a node. Less is better, field by field.
type score struct {
	cost float64
	// siblings counts the job's other nodes there, and needlessGPUs the machine's GPUs if the node wants none.
	siblings, needlessGPUs float64
	left                   Amount
}

func (s score) isBetter(than score) bool {
	return cmp.Or(cmp.Compare(s.cost, than.cost), cmp.Compare(s.siblings, than.siblings), cmp.Compare(s.needlessGPUs, than.needlessGPUs),
		slices.Compare(s.left[:], than.left[:])) < 0
}

// largestFirst returns the indexes of the parts, with those that are hardest to place first.
func largestFirst(parts []Part) []int {
	indexes := make([]int, len(parts))
	for i := range indexes {
		indexes[i] = i
	}
	size := func(part int) []float64 {
		if len(parts[part].Slots) == 0 {
			return nil
		}
		return parts[part].Slots[0].Takes[:]
	}
	slices.SortStableFunc(indexes, func(a, b int) int {
		return cmp.Or(slices.Compare(size(b), size(a)), cmp.Compare(len(parts[a].Slots), len(parts[b].Slots)))
	})
	return indexes
}
