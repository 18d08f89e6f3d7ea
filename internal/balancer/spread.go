package balancer

import (
	"encoding/json"
	"fmt"
	"math"
	"time"
)

const (
	// With eight steps to each doubling, the middle of a step is within 4.5% of all that the step holds.
	stepsPerDoubling = 8
	// The steps go from shortest to 14 minutes.
	steps    = 24 * stepsPerDoubling
	shortest = 50 * time.Microsecond
)

// Spread counts answers by their latency. Its JSON has only the steps that are not empty.
type Spread [steps]uint32

func stepOf(latency time.Duration) int {
	return min(int(stepsPerDoubling*math.Log2(float64(max(latency, shortest))/float64(shortest))), steps-1)
}

// Quantile returns, within 5%, the latency that a share of the answers stayed within. It is 0 if there were none.
func (s *Spread) Quantile(share float64) time.Duration {
	var all, passed float64
	for _, count := range s {
		all += float64(count)
	}
	for step, count := range s {
		if passed += float64(count); count > 0 && passed >= share*all {
			return time.Duration(float64(shortest) * math.Exp2((float64(step)+0.5)/stepsPerDoubling))
		}
	}
	return 0
}

// MarshalJSON implements json.Marshaler.
func (s Spread) MarshalJSON() ([]byte, error) {
	counts := map[uint8]uint32{}
	for step, count := range s {
		if count > 0 {
			counts[uint8(step)] = count
		}
	}
	return json.Marshal(counts)
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Spread) UnmarshalJSON(text []byte) error {
	var counts map[uint8]uint32
	if err := json.Unmarshal(text, &counts); err != nil {
		return fmt.Errorf("reading latencies: %w", err)
	}
	*s = Spread{}
	for step, count := range counts {
		s[min(step, steps-1)] += count
	}
	return nil
}
