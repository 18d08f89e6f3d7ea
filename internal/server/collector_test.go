package server

import "testing"

func TestOnlyASmallBusyHeapGetsMoreRoom(t *testing.T) {
	const mib = 1 << 20
	for name, test := range map[string]struct {
		goroutines      int
		allocated, live uint64
		want            int
	}{
		"idle":               {50, mib, 8 * mib, 100},
		"busy and small":     {200, 100 * mib, 8 * mib, 800},
		"busy and large":     {200, 100 * mib, 500 * mib, 100},
		"not yet collected":  {200, 100 * mib, 0, 1600},
		"thousands of links": {20_000, 100 * mib, 8 * mib, 20},
	} {
		if got := heapGrowth(test.goroutines, test.allocated, test.live); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}
