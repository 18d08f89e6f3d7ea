package jobs

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/wake"
)

const (
	// waysLife is how long a waiting task goes without another look at the offers.
	waysLife = 5 * time.Minute
	// failedWaysLife spares a provider that is down a question from each job of a sweep.
	failedWaysLife = time.Second
)

// wayCache lets the jobs of one submission share a look at the offers.
type wayCache struct {
	mu      sync.Mutex
	entries map[waysKey]*cachedWays
	swept   time.Time
}

type waysKey struct {
	submission    string
	variant, task int
}

type cachedWays struct {
	// turn is held by whoever reads or fills the entry.
	turn    chan struct{}
	ways    []Way
	err     error
	expires time.Time
	// used is guarded by the cache's lock.
	used time.Time
}

func newWayCache() *wayCache {
	return &wayCache{entries: map[waysKey]*cachedWays{}}
}

func (c *wayCache) get(ctx context.Context, key waysKey, lookUp func() ([]Way, error)) ([]Way, error) {
	entry := c.entry(key)
	if err := wake.Acquire(ctx, entry.turn); err != nil {
		return nil, err
	}
	defer func() { <-entry.turn }()
	if time.Now().Before(entry.expires) {
		return entry.ways, entry.err
	}
	ways, err := lookUp()
	if err == nil {
		entry.ways, entry.err, entry.expires = ways, nil, time.Now().Add(waysLife)
	} else if ctx.Err() == nil && !errcode.IsKind(err, errcode.RejectedByPolicy) { // a policy has judged only this job's values
		entry.ways, entry.err, entry.expires = nil, err, time.Now().Add(failedWaysLife)
	}
	return ways, err
}

func (c *wayCache) entry(key waysKey) *cachedWays {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if now.Sub(c.swept) > waysLife {
		maps.DeleteFunc(c.entries, func(_ waysKey, entry *cachedWays) bool { return now.Sub(entry.used) > waysLife })
		c.swept = now
	}
	if c.entries[key] == nil {
		c.entries[key] = &cachedWays{turn: make(chan struct{}, 1)}
	}
	c.entries[key].used = now
	return c.entries[key]
}

func (c *wayCache) forget(key waysKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, key)
}
