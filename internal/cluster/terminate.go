package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// terminateTimeout bounds the removal of one cluster.
	terminateTimeout = 30 * time.Minute
	// clearedAtOnce bounds the places that are cleared at the same time.
	clearedAtOnce = 8
	// clearWait is how long a refresh spends on the places that failover has left.
	clearWait = 15 * time.Second
)

// terminate removes a cluster, and its record once the providers have confirmed that.
func (m *Manager) terminate(ctx context.Context, c *store.Cluster, events event.Sink) error {
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return err
	}
	m.Connections.drop(c.ID)
	if err := m.awaitListing(ctx, p, c, events); err != nil {
		return err
	}
	if err := m.setStatus(ctx, c, store.Init, terminating); err != nil {
		events.Warnf("%v", err) // a full disk must not keep machines running
	}
	ctx, cancel := context.WithTimeout(ctx, terminateTimeout)
	defer cancel()
	err = p.Terminate(ctx, launchRef(c), events)
	if err == nil && len(c.Tried) > 0 {
		_ = m.Store.EndUsage(ctx, c, time.Now()) // or else it ends with the record
		events.Progressf("clearing the places that were tried first")
	}
	// A failure above must not keep a machine running somewhere else.
	cleared, clearErr := m.clear(ctx, triedRefs(c, c.Tried))
	c.Tried = without(c.Tried, cleared)
	if err = errors.Join(err, clearErr); err != nil {
		return errors.Join(err, m.setStatus(ctx, c, store.Init, "could not be terminated: "+err.Error()))
	}
	if c.EverUp {
		m.noteVolumeUse(ctx, c)
	}
	return m.Store.RemoveCluster(context.WithoutCancel(ctx), c)
}

// removeFailedLaunch removes a new cluster whose launch has failed before it had a way to end itself.
func (m *Manager) removeFailedLaunch(ctx context.Context, c *store.Cluster, failure error, events event.Sink) error {
	if errors.Is(context.Cause(ctx), store.ErrLeaseLost) {
		return failure
	}
	c.StatusReason = "" // the provider knows what it has asked for
	// Also after Ctrl-C: a request left pending would be filled, and billed, later.
	if err := events.Step("Cleaning up", func() error { return m.terminate(context.WithoutCancel(ctx), c, events) }); err != nil {
		if none, ok := errors.AsType[*NoPlaceError](failure); ok { // its headline would not be true
			failure = errors.New(strings.Join(none.Reasons, "\n"))
		}
		return provider.Errorf(provider.TheRequest, "%w\nCleaning up failed too, so %s stays on record; run `aloft down %[2]s`: %w",
			failure, c.Name, err)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return failure
}

// awaitListing gives the providers time to list the nodes that a killed launch may have asked for. The launch may have been killed
// while it cleaned up, and a refresh may have changed the status reason since. Only a launch's own clean-up has no reason.
func (m *Manager) awaitListing(ctx context.Context, p provider.Provider, c *store.Cluster, events event.Sink) error {
	const waiting = "waiting for machines that the interrupted launch may have asked for"
	// A repair may have spent any time on removing a dead node before it asked for another.
	if !mayHaveUnlistedNodes(c) && c.RepairBegan.IsZero() || !c.EverUp && c.StatusReason == "" {
		return nil
	}
	for deadline := time.Now().Add(p.Traits().ListingLag); !IsQueued(c) && time.Now().Before(deadline); {
		if found, err := p.Inspect(ctx, c.Ref()); err != nil {
			return err
		} else if len(found.Nodes) >= c.Request.NumNodes {
			break
		}
		events.Progressf(waiting)
		if err := wake.After(ctx, time.Second); err != nil {
			return err
		}
	}
	if wait := m.untilTriedAreListed(c); wait > 0 {
		events.Progressf(waiting)
		return wake.After(ctx, wait)
	}
	return nil
}

// mayHaveUnlistedNodes reports whether a launch or a repair that has not finished began so lately that its nodes may be yet to show.
func mayHaveUnlistedNodes(c *store.Cluster) bool {
	if c.EverUp {
		return time.Since(c.RepairBegan) <= listingLag
	}
	return time.Since(c.Launched) <= listingLag
}

// untilTriedAreListed is how long the places that an unfinished launch has tried may still hide a machine.
func (m *Manager) untilTriedAreListed(c *store.Cluster) (wait time.Duration) {
	for _, place := range c.Tried {
		if p, err := m.Provider(place.Provider); err == nil && !c.EverUp {
			wait = max(wait, p.Traits().ListingLag-max(0, time.Since(c.Launched)))
		}
	}
	return wait
}

// triedRefs name what a cluster's first launch made in some places. They spare what any other launch has made there since.
func triedRefs(c *store.Cluster, places []provider.Place) (refs []provider.Ref) {
	for _, place := range places {
		ref := c.Ref()
		ref.Place, ref.Launch = place, launchID(c)
		refs = append(refs, ref)
	}
	return refs
}

// overlap reports whether clearing one place may remove what the same cluster has in another.
func (m *Manager) overlap(a, b provider.Place) bool {
	p, _ := m.Provider(a.Provider)
	withdrawer, knows := p.(provider.Withdrawer)
	return a.Provider == b.Provider && (!knows || withdrawer.Overlap(a, b))
}

// triedApart returns the tried places that can be cleared while the cluster lives. The others hold nothing that is billed.
func (m *Manager) triedApart(c *store.Cluster) []provider.Place {
	return slices.DeleteFunc(slices.Clone(c.Tried), func(place provider.Place) bool { return m.overlap(place, c.Offer.Place) })
}

// clear terminates a cluster in several places, and returns those that are now empty.
// Of places that overlap, one goes first and removes what they share.
func (m *Manager) clear(ctx context.Context, refs []provider.Ref) (cleared []provider.Place, _ error) {
	var first, rest []int
	for i, ref := range refs {
		if slices.ContainsFunc(first, func(j int) bool { return m.overlap(ref.Place, refs[j].Place) }) {
			rest = append(rest, i)
		} else {
			first = append(first, i)
		}
	}
	errs := make([]error, len(refs))
	for _, turn := range [][]int{first, rest} {
		var calls errgroup.Group
		calls.SetLimit(clearedAtOnce)
		for _, i := range turn {
			calls.Go(func() error {
				p, err := m.Provider(refs[i].Provider)
				if err == nil {
					err = p.Terminate(ctx, refs[i], nil)
				}
				errs[i] = err
				return nil
			})
		}
		_ = calls.Wait() // each failure is in errs
	}
	for i, ref := range refs {
		if errs[i] == nil {
			cleared = append(cleared, ref.Place)
		} else {
			errs[i] = fmt.Errorf("%s: %w", m.Describe(ref.Place), errs[i])
		}
	}
	return cleared, errors.Join(errs...)
}

// ClearTried is the part of Refresh that removes what failover has left. It is safe for a cluster that a controller holds.
func (m *Manager) ClearTried(ctx context.Context, c *store.Cluster, events event.Sink) error {
	if len(m.triedApart(c)) == 0 {
		return nil
	}
	err := m.Store.WithLease(ctx, leaseName(c.Name), "refresh", func(ctx context.Context) error {
		c, err := m.Get(ctx, c.Name)
		if err != nil {
			return err
		}
		m.clearTried(ctx, c, events)
		return m.Store.UpdateTried(ctx, c)
	})
	_, isBusy := errors.AsType[*store.HeldError](err)
	if _, isGone := errors.AsType[*NotFoundError](err); isBusy || isGone {
		return nil
	}
	return err
}

// clearTried goes on with what a cluster's launch had no time to clear, or failed to.
func (m *Manager) clearTried(ctx context.Context, c *store.Cluster, events event.Sink) {
	if m.untilTriedAreListed(c) > 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, clearWait)
	defer cancel()
	cleared, err := m.clear(ctx, triedRefs(c, m.triedApart(c)))
	c.Tried = without(c.Tried, cleared)
	if err != nil {
		events.Warnf("What %s left where it was tried first is not yet removed: %v", c.Name, err)
	}
}

func without(places, gone []provider.Place) []provider.Place {
	return slices.DeleteFunc(slices.Clone(places), func(place provider.Place) bool { return slices.Contains(gone, place) })
}
