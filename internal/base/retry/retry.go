// Package retry repeats a call that failed in a way that may pass.
package retry

import (
	"context"
	"math"
	"math/rand/v2"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
)

// Policy says how long to pause between attempts, and when to give up. The zero Policy repeats at once and for ever.
type Policy struct {
	// Pause follows the first attempt.
	Pause time.Duration
	// Growth, if set, multiplies the pause after each attempt, up to MaxPause.
	Growth   float64
	MaxPause time.Duration
	// Jitter is the fraction by which a pause may be shorter or longer, so that callers who failed together do not return together.
	Jitter float64
	// Attempts, if set, is the most attempts that are made.
	Attempts int
	// Limit, if set, is the time after which a failed attempt is the last. It does not interrupt an attempt.
	Limit time.Duration
}

// Delay returns the pause after an attempt, counted from 1.
func (p Policy) Delay(attempt int) time.Duration {
	pause := float64(p.Pause)
	if p.Growth > 0 {
		pause = min(pause*math.Pow(p.Growth, float64(attempt-1)), float64(p.MaxPause))
	}
	return time.Duration(pause * (1 + p.Jitter*(2*rand.Float64()-1)))
}

// Do makes attempts, counted from 1, for as long as call returns the result of Again, If or After.
// It returns the last attempt's own error, or the cause of ctx if that ends during a pause.
func (p Policy) Do(ctx context.Context, call func(attempt int) error) error {
	began := time.Now()
	for attempt := 1; ; attempt++ {
		err := call(attempt)
		failure, repeat := err.(temporary) //nolint:errorlint // only the call's own verdict counts
		if !repeat {
			return err
		}
		if attempt == p.Attempts || p.Limit > 0 && time.Since(began) > p.Limit {
			return failure.error
		}
		pause := p.Delay(attempt)
		if failure.pause != nil {
			pause = *failure.pause
		}
		if err := wake.After(ctx, pause); err != nil {
			return err
		}
	}
}

// temporary is an error that is worth another attempt.
type temporary struct {
	error
	pause *time.Duration
}

// Again asks Do for another attempt, unless err is nil.
func Again(err error) error { return If(true, err) }

// If asks Do for another attempt if err is not nil and repeat is true.
func If(repeat bool, err error) error {
	if err == nil || !repeat {
		return err
	}
	return temporary{error: err}
}

// After asks Do for another attempt after a given pause, such as a server's Retry-After. Err must not be nil.
func After(pause time.Duration, err error) error { return temporary{err, &pause} }
