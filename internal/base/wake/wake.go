// Package wake lets goroutines wait for "something changed" in a select.
package wake

import (
	"context"
	"sync"
	"time"
)

// Signal wakes every waiter on each Broadcast. The zero value is ready to use.
// Take Next before reading the state it guards, so that no change is missed.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Broadcast closes.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Broadcast wakes all current waiters.
func (s *Signal) Broadcast() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// After sleeps for d, or returns why ctx ended first.
func After(ctx context.Context, d time.Duration) error {
	if d <= 0 { // under synctest and the race detector, Go 1.26 can crash on a timer that has already fired
		return context.Cause(ctx)
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// Acquire puts a token into a semaphore, or returns why ctx ended first. The caller takes the token out when it is done.
func Acquire(ctx context.Context, semaphore chan<- struct{}) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
