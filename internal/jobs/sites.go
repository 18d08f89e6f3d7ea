package jobs

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

const (
	// The machines that managed jobs give up are known at once. A site is listed, while jobs wait for it, to see what others do.
	// That is done less often where it is slow, and where nothing has started for long.
	leastListPause = 500 * time.Millisecond
	mostQuietPause = 5 * time.Second
	mostListPause  = 30 * time.Second
	listTimeout    = time.Minute
	// staleAfter is how long past its due time a listing may still be used.
	staleAfter = 2 * time.Second

	// The job that is first in line on a site that may grow is tried after firstTrial, and then at each trialPause.
	firstTrial = time.Minute
	trialPause = 5 * time.Minute
)

// listing is what is known of a site.
type listing struct {
	site     *Site
	machines []provider.Machine
	// err is why the last look failed.
	err      error
	isListed bool
	// removed has the clusters that have gone since the look that is under way began. It is nil if none is.
	removed map[string]bool
	// isOutdated means that the look that is under way has begun too early to be used.
	isOutdated bool
	// due is when to look again, wanted when a job last waited for it, and started when one last started there.
	due, wanted, started time.Time
	// nextTrial is zero while no job is blocked there.
	nextTrial time.Time
	// tried is the task whose trial is under way.
	tried *ticket
}

func (l *listing) remove(cluster string) {
	for _, machine := range l.machines {
		delete(machine.Used, cluster)
	}
	if l.removed != nil {
		l.removed[cluster] = true
	}
}

// relistLocked lets nothing start where a holding was sent until its sites have been looked at anew.
// It is for a holding that is forgotten while its cluster may live on, which the last look may have come too early to see.
func (q *queue) relistLocked(key taskKey) {
	h := q.holdings[key]
	if h == nil {
		return
	}
	for _, node := range h.nodes {
		if l := q.sites[node.site]; l != nil {
			l.isListed, l.isOutdated, l.due = false, true, time.Now()
		}
	}
}

// isDenied means that launches must find out for themselves whether there is room.
func (l *listing) isDenied() bool { return errors.Is(l.err, provider.ErrMayNotList) }

// refusal is the error of a site that will take no job again, such as a pool that is being removed.
func (l *listing) refusal() error {
	if _, isRefused := errors.AsType[*RefusedError](l.err); isRefused {
		return l.err
	}
	return nil
}

// listingOf returns what is known of a site for which a job waits.
func (q *queue) listingOf(site *Site, now time.Time) *listing {
	l := q.sites[site.Key]
	if l == nil {
		l = &listing{started: now}
		q.sites[site.Key] = l
	}
	if l.removed == nil && now.Sub(l.due) > staleAfter {
		l.isListed = false
	}
	// Users may have different rights there, and anyone's that suffice serve them all.
	if l.site == nil || l.wanted.Before(now) || l.site.isDenied && !site.isDenied {
		l.site, l.wanted = site, now
	}
	if l.isDenied() && !site.isDenied {
		l.isListed, l.due = false, now
	}
	return l
}

// listDue starts a look at each site that is due one, and forgets those for which nobody waits.
func (q *queue) listDue(ctx context.Context, looks *sync.WaitGroup, now time.Time) {
	for key, l := range q.sites {
		switch {
		case l.removed != nil, now.Before(l.due):
		case l.wanted.Before(now):
			if l.tried == nil && l.nextTrial.Before(now) {
				delete(q.sites, key)
			}
		default:
			l.removed, l.isOutdated = map[string]bool{}, false
			site := l.site
			looks.Go(func() { q.list(ctx, l, site) })
		}
	}
}

func (q *queue) list(ctx context.Context, l *listing, site *Site) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	began := time.Now()
	machines, err := site.List(ctx)
	q.change(func() {
		removed := l.removed
		l.removed = nil
		if l.isOutdated {
			return
		}
		l.machines, l.err, l.isListed = machines, err, true
		site.isDenied = l.isDenied()
		for cluster := range removed {
			l.remove(cluster)
		}
		pause := max(leastListPause, 20*time.Since(began), min(time.Since(l.started)/100, mostQuietPause))
		l.due = time.Now().Add(min(pause, mostListPause))
	})
}
