package jobs

import (
	"maps"
	"slices"
	"time"
)

const (
	// maxLaunching bounds the clusters that are being made at once, in each lane.
	maxLaunching = 64
	// maxQueued bounds the launches that wait in providers' queues without a permit. Each keeps a lease and a few watches open.
	maxQueued = 512
	// Where nobody knows what is free, this many launches that are alike go at once, and one more for each that works.
	firstWindow, lastWindow = 32, 48

	// soldOutPause is the first wait after a launch that found no room, and misjudgedPause where there had seemed to be room.
	soldOutPause   = time.Minute
	misjudgedPause = 5 * time.Second
	// shortageLife is how long an unused shortage is remembered.
	shortageLife = 10 * time.Minute
)

// lane is a kind of launch. Each has permits of its own, so that launches which keep failing hold up no others.
type lane int

const (
	firstLane lane = iota
	recoveryLane
	retryLane
	numLanes
)

// throttle bounds the launches that are under way, and pauses those that have found no capacity.
type throttle struct {
	launching [numLanes]int
	queued    int
	// shortages is by Way.Key.
	shortages map[string]*shortage
}

// shortage is how the launches that are alike have fared.
type shortage struct {
	providers         []string
	launching, window int
	// failures counts the rounds that have failed in a row. The next begins no sooner than retry.
	failures    int
	retry, used time.Time
}

// permit is one launch's part in those counts.
type permit struct {
	lane               lane
	shortage           *shortage
	isQueued, released bool
}

// isSoldOut reports whether a way has to wait, for its pause or for the one launch that is trying it again.
func (t *throttle) isSoldOut(way *Way, now time.Time) bool {
	s := t.shortages[way.Key]
	return s != nil && s.failures > 0 && (now.Before(s.retry) || s.launching > 0)
}

// acquire returns nil if too many launches are under way.
func (t *throttle) acquire(way *Way, recovering, isListed bool, now time.Time) *permit {
	s := t.shortages[way.Key]
	if s == nil {
		s = &shortage{providers: way.Providers, window: firstWindow}
		t.shortages[way.Key] = s
	}
	s.used = now
	lane := firstLane
	if recovering {
		lane = recoveryLane
	} else if s.failures > 0 {
		lane = retryLane
	}
	isWindowFull := !isListed && !recovering && s.launching >= s.window
	if t.launching[lane] >= maxLaunching || isWindowFull || t.isSoldOut(way, now) {
		return nil
	}
	t.launching[lane]++
	s.launching++
	return &permit{lane: lane, shortage: s}
}

// queue frees the permit of a launch that waits in its provider's queue, unless too many do.
func (t *throttle) queue(p *permit) {
	if p != nil && !p.isQueued && !p.released && t.queued < maxQueued {
		t.launching[p.lane]--
		p.shortage.launching--
		p.isQueued = true
		t.queued++
	}
}

func (t *throttle) release(p *permit) {
	switch {
	case p == nil || p.released:
		return
	case p.isQueued:
		t.queued--
	default:
		t.launching[p.lane]--
		p.shortage.launching--
	}
	p.released = true
}

func (t *throttle) succeeded(way *Way) {
	if s := t.shortages[way.Key]; s != nil {
		s.failures, s.window = 0, min(s.window+1, lastWindow)
	}
}

// foundNoRoom pauses a way. Launches that fail together count as one failure.
func (t *throttle) foundNoRoom(way *Way, isListed bool, now time.Time) {
	s := t.shortages[way.Key]
	if s == nil || s.failures > 0 && now.Before(s.retry) {
		return
	}
	first := soldOutPause
	if isListed {
		first = misjudgedPause
	}
	s.failures, s.window, s.used = s.failures+1, 1, now
	s.retry = now.Add(backoff(first).Delay(s.failures))
}

// retryOn ends the pauses on a provider, which has just been given some machines back.
func (t *throttle) retryOn(provider string) {
	for _, s := range t.shortages {
		if slices.Contains(s.providers, provider) {
			s.retry = time.Time{}
		}
	}
}

func (t *throttle) forgetUnused(now time.Time) {
	maps.DeleteFunc(t.shortages, func(_ string, s *shortage) bool { return s.launching == 0 && now.Sub(s.used) > shortageLife })
}
