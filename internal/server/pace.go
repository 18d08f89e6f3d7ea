package server

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/wake"
)

// The most calls that may be open at once, streams and tunnels included.
const (
	maxOpenCalls     = 10_000
	maxOpenPerCaller = 2_000
)

// limiter makes work queue for a few places. One that has had its place for long
// is waiting rather than working, perhaps for hours, and gives the place up.
type limiter struct {
	places chan struct{}
	hold   time.Duration
}

func newHeavyLimiter() *limiter {
	return &limiter{make(chan struct{}, max(2, runtime.GOMAXPROCS(0))), 250 * time.Millisecond}
}

func newUploadLimiter() *limiter { return &limiter{make(chan struct{}, 8), 10 * time.Second} }

func (g *limiter) enter(ctx context.Context) (leave func(), err error) {
	if err := wake.Acquire(ctx, g.places); err != nil {
		return nil, err
	}
	vacate := sync.OnceFunc(func() { <-g.places })
	overdue := time.AfterFunc(g.hold, vacate)
	return func() {
		overdue.Stop()
		vacate()
	}, nil
}

// openCalls counts the calls that are being answered.
type openCalls struct {
	mu     sync.Mutex
	byUser map[string]int
	open   int
	ever   int64
}

func (o *openCalls) add(userID string) (remove func(), err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.open >= maxOpenCalls || o.byUser[userID] >= maxOpenPerCaller {
		return nil, &errcode.Error{
			Code: errcode.Busy, Message: fmt.Sprintf("the server is at its limit of %d open calls for each user, or %d in all",
				maxOpenPerCaller, maxOpenCalls),
		}
	}
	if o.byUser == nil {
		o.byUser = map[string]int{}
	}
	o.open, o.ever, o.byUser[userID] = o.open+1, o.ever+1, o.byUser[userID]+1
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.open--
		o.byUser[userID]--
	}, nil
}

func (o *openCalls) count() (open int, ever int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.open, o.ever
}
