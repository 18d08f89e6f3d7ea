package slurm

import (
	"context"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
)

const (
	// callGap is the least time between one answer and the next call of the same kind.
	callGap = 500 * time.Millisecond
	// failureLasts is how long a failure stands for an answer.
	failureLasts = 5 * time.Second
)

// spaced is a question that many ask, and that is put to the cluster once for all who can use the same answer.
type spaced[T any] struct {
	turn            chan struct{}
	asked, answered time.Time
	value           T
	err             error
}

func newSpaced[T any]() *spaced[T] { return &spaced[T]{turn: make(chan struct{}, 1)} }

// get returns an answer to a call that began no earlier than since.
func (s *spaced[T]) get(ctx context.Context, since time.Time, ask func() (T, error)) (none T, _ error) {
	if err := wake.Acquire(ctx, s.turn); err != nil {
		return none, err
	}
	defer func() { <-s.turn }()
	// A slow failure serves all who have waited for it, or each would wait as long again.
	if s.err == nil && !s.asked.Before(since) || s.err != nil && !s.answered.Before(since) && time.Since(s.answered) < failureLasts {
		return s.value, s.err
	}
	if err := wake.After(ctx, time.Until(s.answered.Add(callGap))); err != nil {
		return none, err
	}
	asked := time.Now()
	value, err := ask()
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	s.asked, s.answered, s.value, s.err = asked, time.Now(), value, err
	return value, err
}

func ago(d time.Duration) time.Time { return time.Now().Add(-d) }
