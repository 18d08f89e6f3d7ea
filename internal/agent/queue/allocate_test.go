package queue

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft-run/aloft/internal/testenv/seeded"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestAllocateNeverOverbooks(t *testing.T) {
	seeded.Check(t, func(r *rapid.T) {
		nodes := make([]wire.Member, rapid.IntRange(1, 4).Draw(r, "nodes"))
		for i := range nodes {
			nodes[i] = wire.Member{CPUs: 3, Devices: make([]string, 4)}
		}
		var running [][]slot
		for range 30 {
			if len(running) > 0 && rapid.Bool().Draw(r, "release") {
				i := rapid.IntRange(0, len(running)-1).Draw(r, "which")
				running = slices.Delete(running, i, i+1)
			}
			count := rapid.IntRange(1, len(nodes)).Draw(r, "count")
			devices := rapid.SampledFrom([]float64{0, 0.1, 0.5, 0.7, 1, 2, 4}).Draw(r, "devices")
			slots := allocate(nodes, slices.Concat(running...), count, devices)
			if slots == nil {
				if len(running) == 0 {
					r.Fatalf("an empty cluster has no room for %d × %v", count, devices)
				}
				continue
			}
			if len(slots) != count || len(slices.CompactFunc(slices.Clone(slots), func(a, b slot) bool { return a.Node == b.Node })) != count {
				r.Fatalf("%d distinct nodes were wanted: %+v", count, slots)
			}
			running = append(running, slots)
			jobs, shares := map[int]int{}, map[[2]int]int{}
			for _, s := range slices.Concat(running...) {
				if jobs[s.Node]++; jobs[s.Node] > 6 {
					r.Fatalf("node %d runs more than two jobs a CPU", s.Node)
				}
				for _, device := range s.Devices {
					if shares[[2]int{s.Node, device}] += s.Share; shares[[2]int{s.Node, device}] > wholeDevice {
						r.Fatalf("device %d of node %d is overbooked", device, s.Node)
					}
				}
			}
		}
	})
}

func TestTenTenthsShareOneDevice(t *testing.T) {
	nodes := []wire.Member{{CPUs: 8, Devices: []string{"0"}}}
	var inUse []slot
	for range 11 {
		inUse = append(inUse, allocate(nodes, inUse, 1, 0.1)...)
	}
	if len(inUse) != 10 {
		t.Errorf("%d jobs got a tenth of the device", len(inUse))
	}
}
