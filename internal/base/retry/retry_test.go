package retry_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/base/retry"
)

func TestWhenAttemptsAreMadeAndWhatIsReturned(t *testing.T) {
	busy, broken, late := errors.New("busy"), errors.New("broken"), errors.New("late")
	again, steady := retry.Again(busy), retry.Policy{Pause: time.Second}
	for name, c := range map[string]struct {
		policy  retry.Policy
		results []error // the last one repeats
		times   string
		want    error
	}{
		"success":              {steady, []error{again, again, retry.Again(nil)}, "[0s 1s 2s]", nil},
		"a lasting failure":    {steady, []error{retry.If(true, busy), retry.If(false, broken)}, "[0s 1s]", broken},
		"no pause":             {retry.Policy{Attempts: 3}, []error{again}, "[0s 0s 0s]", busy},
		"a limit":              {retry.Policy{Pause: 2 * time.Second, Limit: 5 * time.Second}, []error{again}, "[0s 2s 4s 6s]", busy},
		"the server's pause":   {steady, []error{retry.After(time.Minute, busy), retry.After(0, busy), again, nil}, "[0s 1m0s 1m0s 1m1s]", nil},
		"the end of a context": {retry.Policy{Pause: 40 * time.Minute}, []error{again}, "[0s 40m0s]", late},
		"growth": {
			retry.Policy{Pause: time.Second, Growth: 3, MaxPause: 10 * time.Second, Attempts: 5}, []error{again}, "[0s 1s 4s 13s 23s]", busy,
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeoutCause(t.Context(), time.Hour, late)
			defer cancel()
			began, times := time.Now(), []time.Duration{}
			err := c.policy.Do(ctx, func(attempt int) error {
				times = append(times, time.Since(began))
				return c.results[min(attempt, len(c.results))-1]
			})
			if !errors.Is(err, c.want) || fmt.Sprint(times) != c.times {
				t.Errorf("%s: got %v after attempts at %v, want %v and %s", name, err, times, c.want, c.times)
			}
		})
	}
}

func TestJitterStillSpreadsTheLongestPause(t *testing.T) {
	policy := retry.Policy{Pause: time.Second, Growth: 2, MaxPause: 10 * time.Second, Jitter: 0.2}
	shortest, longest := time.Hour, time.Duration(0)
	for attempt := 5; attempt < 5000; attempt++ { // far enough for the growth to overflow
		pause := policy.Delay(attempt)
		shortest, longest = min(shortest, pause), max(longest, pause)
	}
	if shortest < 8*time.Second || shortest > 9*time.Second || longest < 11*time.Second || longest > 12*time.Second {
		t.Errorf("the pauses range from %s to %s, want 8s to 12s", shortest, longest)
	}
}
