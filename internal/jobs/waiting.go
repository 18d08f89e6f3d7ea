package jobs

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/store"
)

// ticket is a job's place among those that wait for something.
type ticket struct {
	job    *store.ManagedJob
	called chan struct{}
}

// tickets are ordered by priority, and then by age.
type tickets []*ticket

func (q *tickets) add(job *store.ManagedJob) *ticket {
	t := &ticket{job, make(chan struct{})}
	at, _ := slices.BinarySearchFunc(*q, t, func(a, b *ticket) int { return compareJobs(a.job, b.job) })
	*q = slices.Insert(*q, at, t)
	return t
}

func compareJobs(a, b *store.ManagedJob) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.ID, b.ID))
}

// remove reports false for a ticket that has been called.
func (q *tickets) remove(t *ticket) bool {
	at := slices.Index(*q, t)
	if at >= 0 {
		*q = slices.Delete(*q, at, at+1)
	}
	return at >= 0
}

func (q *tickets) wakeFirst() bool {
	if len(*q) == 0 {
		return false
	}
	close((*q)[0].called)
	*q = (*q)[1:]
	return true
}

// slots lets maxLaunching jobs through at a time.
type slots struct {
	mu      sync.Mutex
	taken   int
	waiting tickets
}

func (s *slots) acquire(ctx context.Context, job *store.ManagedJob) error {
	s.mu.Lock()
	if s.taken < maxLaunching {
		s.taken++
		s.mu.Unlock()
		return nil
	}
	t := s.waiting.add(job)
	s.mu.Unlock()
	select {
	case <-t.called:
		return nil
	case <-ctx.Done():
	}
	s.mu.Lock()
	wasCalled := !s.waiting.remove(t)
	s.mu.Unlock()
	if wasCalled {
		s.release()
	}
	return context.Cause(ctx)
}

func (s *slots) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.waiting.wakeFirst() {
		s.taken--
	}
}

// retryQueue is the jobs that pause between launches. Room that another job gives up goes to the first.
type retryQueue struct {
	mu      sync.Mutex
	waiting tickets
}

func (l *retryQueue) wait(ctx context.Context, job *store.ManagedJob, atMost time.Duration) error {
	l.mu.Lock()
	t := l.waiting.add(job)
	l.mu.Unlock()
	select {
	case <-t.called:
	case <-time.After(atMost):
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting.remove(t)
	return context.Cause(ctx)
}

func (l *retryQueue) wakeFirst() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting.wakeFirst()
}
