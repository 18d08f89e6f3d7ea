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
			best, bestScore := -1, [5]float64{}
			for i, slot := range part.Slots {
				machine := slot.Resource
				left := has(machine).Minus(taken[machine])
				if !left.Covers(slot.Takes) || part.Spread && siblings[machine] > 0 {
					continue
				}
				// The nodes of one job prefer different machines, and a job without GPUs one that has none.
				score := [5]float64{0, siblings[machine], 0, left[GPUs], left[CPUs]}
				if cost != nil {
					score[0] = cost(Slot{machine, slot.Takes.Plus(taken[machine])})
				}
				if slot.Takes[GPUs] == 0 && p.Resources[machine][GPUs] > 0 {
					score[2] = 1
				}
				if best < 0 || slices.Compare(score[:], bestScore[:]) < 0 {
					best, bestScore = i, score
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
