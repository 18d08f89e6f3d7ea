package api

import (
	"context"
	"sync"

	"github.com/aloft-run/aloft/internal/store"
)

// EndsMachines reports whether a request only stops or removes clusters, now or once they are idle. Such a request runs
// even if nothing can be recorded, since the providers and the nodes are the authority on what it changes.
func (in Invocation) EndsMachines() bool {
	switch in.Request.(type) {
	case *DownRequest, *StopRequest, *AutostopRequest:
		return true
	}
	return false
}

// withBestEffortStore returns the context in which an invocation runs.
func withBestEffortStore(ctx context.Context, in Invocation) context.Context {
	if !in.EndsMachines() {
		return ctx
	}
	return store.BestEffort(ctx, sync.OnceFunc(func() {
		in.Events.Warnf("aloft's disk is full, so this goes on unrecorded. Free some space, and run `aloft status --refresh`.")
	}))
}
