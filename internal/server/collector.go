package server

import (
	"context"
	"runtime"
	"runtime/debug"
	gometrics "runtime/metrics"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
)

// paceCollector suits Go's garbage collector to what the server is doing, unless GOGC is set.
func (s *Server) paceCollector(ctx context.Context) error {
	samples := []gometrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	gometrics.Read(samples)
	for wake.After(ctx, time.Second) == nil {
		before := samples[0].Value.Uint64()
		gometrics.Read(samples)
		if s.Vars["GOGC"] == "" {
			debug.SetGCPercent(heapGrowth(runtime.NumGoroutine(), samples[0].Value.Uint64()-before, samples[1].Value.Uint64()))
		}
	}
	return nil
}

// heapGrowth is by how many percent the heap may grow between collections, given the bytes allocated in the last second.
func heapGrowth(goroutines int, allocated, live uint64) int {
	const crowd, rush, room = 5000, 20 << 20, 64 << 20
	switch {
	case goroutines > crowd: // Go would let the heap grow by as much again as all their stacks
		return 20
	case allocated > rush: // a balancer's small heap would be collected dozens of times a second
		return max(100, int(100*room/max(live, 4<<20)))
	}
	return 100
}
