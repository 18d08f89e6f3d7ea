package queue

import (
	"math"

	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// cpusPerJob is what a job holds on each of its nodes, whatever it asked for.
	cpusPerJob = 0.5
	// wholeDevice is the unit of device shares. Integers keep ten tenths a whole.
	wholeDevice = 10_000
)

// slot is what a job holds on one node.
type slot struct {
	Node int `json:"node"`
	// Devices are indices into the node's devices. The job holds Share of each.
	Devices []int `json:"devices,omitempty"`
	Share   int   `json:"share,omitempty"`
}

// allocate finds a job its nodes, in cluster order, beside the slots in use.
// It returns nil if they are not all free.
func allocate(nodes []wire.Member, inUse []slot, numNodes int, devices float64) []slot {
	jobs := make([]int, len(nodes))
	shares := make([]map[int]int, len(nodes))
	for _, s := range inUse {
		if s.Node >= len(nodes) {
			continue
		}
		jobs[s.Node]++
		if shares[s.Node] == nil {
			shares[s.Node] = map[int]int{}
		}
		for _, device := range s.Devices {
			shares[s.Node][device] += s.Share
		}
	}

	var slots []slot
	for i, node := range nodes {
		if float64(jobs[i]+1)*cpusPerJob > max(1, math.Floor(node.CPUs)) {
			continue
		}
		if s, ok := pickDevices(len(node.Devices), shares[i], devices); ok {
			s.Node = i
			if slots = append(slots, s); len(slots) == numNodes {
				return slots
			}
		}
	}
	return nil
}

func pickDevices(total int, used map[int]int, wanted float64) (slot, bool) {
	if wanted == 0 {
		return slot{}, true
	}
	if wanted < 1 {
		// The fullest device that has room, which keeps whole devices free.
		share, best := max(1, int(wanted*wholeDevice+1e-6)), -1
		for device := range total {
			if used[device]+share <= wholeDevice && (best < 0 || used[device] > used[best]) {
				best = device
			}
		}
		return slot{Devices: []int{best}, Share: share}, best >= 0
	}
	s := slot{Share: wholeDevice}
	for device := range total {
		if used[device] == 0 {
			if s.Devices = append(s.Devices, device); float64(len(s.Devices)) >= wanted {
				return s, true
			}
		}
	}
	return slot{}, false
}
