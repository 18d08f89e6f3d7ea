package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	retryPause = 30 * time.Second
	// askedAhead is how many of the next places are asked about their stock while one is tried.
	askedAhead = 8
)

// create brings up a cluster that has never been up, failing over from one choice to the next. This is the only place
// that decides failover. If it succeeds, finish must be called before the cluster's lease is given up.
func (m *Manager) create(
	ctx context.Context, c *store.Cluster, l Launch, reqs []provider.Request, events event.Sink,
) (finish func(), err error) {
	if IsQueued(c) { // its controller has restarted, and it keeps its place
		resumed := &search{m: m, c: c, launch: l, events: events, isOnRecord: true}
		finish, err = resumed.end(ctx, m.bringUp(ctx, c, l, c.Request, events))
		if err == nil || provider.ScopeOf(err) == provider.TheRequest {
			return finish, err
		}
	} else if c.Status != "" { // what an interrupted launch left, perhaps of another task
		if err := events.Step("Removing what an earlier launch left", func() error { return m.terminate(ctx, c, events) }); err != nil {
			return nil, err
		}
	}
	err = retry.Policy{Pause: retryPause}.Do(ctx, func(round int) (err error) {
		p := Plan{Choices: l.Choices}
		if round > 1 || len(p.Choices) == 0 {
			p = m.choose(ctx, l.Task, l.Files, reqs)
		}
		// Only a task that is ruled out from the start, by places that all answered, is not worth another round.
		unasked := slices.ContainsFunc(p.Refusals, func(r provider.Refusal) bool { return r.Broken })
		switch {
		case len(p.Choices) > 0:
			s := &search{m: m, c: c, launch: l, events: events}
			finish, err = s.end(ctx, s.tryEach(ctx, p.Choices))
		case round == 1 && !unasked:
			return m.NoPlaceErrorFor(p.Refusals)
		default:
			err = m.NoPlaceErrorFor(p.Refusals)
		}
		if _, soldOut := errors.AsType[*NoPlaceError](err); !soldOut || !l.RetryUntilUp {
			return err
		}
		events.Notef("No place has room; trying again in %s.", retryPause)
		return retry.Again(err)
	})
	return finish, err
}

// search is one round of failover. From its first create until it ends, the cluster's record names every place that was tried.
type search struct {
	m      *Manager
	c      *store.Cluster
	launch Launch
	events event.Sink

	isOnRecord bool
	background []*placeWork
}

func (s *search) tryEach(ctx context.Context, choices []plan.Choice) error {
	var asking sync.WaitGroup
	defer asking.Wait()
	ahead, stopAsking := context.WithCancel(ctx)
	defer stopAsking()

	if err := s.m.fitCloudName(ctx, s.c, choices); err != nil {
		return err
	}
	failures := &NoPlaceError{Attempted: true}
	choices, tooDear := plan.WithinCeiling(choices, s.launch.Task.PriceCeiling)
	for len(choices) > 0 {
		choice := choices[0]
		wasMade, err := s.attempt(ctx, choice, choices[1:])
		if err == nil || ctx.Err() != nil || provider.ScopeOf(err) == provider.TheRequest {
			return err
		}
		reason := s.m.Describe(choice.Offer.Place) + ": " + err.Error()
		failures.Reasons = append(failures.Reasons, reason)
		reach := provider.ScopeOf(err)
		choices, tooDear = plan.Unaffected(choices[1:], choice.Offer, reach), plan.Unaffected(tooDear, choice.Offer, reach)
		if len(choices) == 0 {
			break
		}
		s.events.Warnf("%s", reason)
		if wasMade {
			s.withdraw(ctx)
		}
		// The providers keep the answers. A launch whose first place works has troubled no other.
		for _, next := range choices[1:min(len(choices), askedAhead)] {
			asking.Go(func() { _, _ = s.m.resolve(ahead, next) })
		}
	}
	if len(tooDear) > 0 {
		failures.Reasons = append(failures.Reasons, plan.DescribeTooDear(tooDear, *s.launch.Task.PriceCeiling))
	}
	return failures
}

// resolve completes the offer of a choice, unless its provider can tell that it cannot be had.
func (m *Manager) resolve(ctx context.Context, choice plan.Choice) (provider.Offer, error) {
	p, err := m.Provider(choice.Offer.Provider)
	lister, isListed := p.(provider.PriceLister)
	if !isListed {
		return choice.Offer, err
	}
	offer, err := lister.ResolveOffer(ctx, choice.Offer)
	if checker, tells := p.(provider.StockChecker); tells && err == nil {
		err = checker.CheckStock(ctx, offer, choice.Request.NumNodes)
	}
	return offer, provider.WithDefaultScope(provider.ThisRegion, err)
}

// attempt brings the cluster up in one place. It reports whether it got as far as asking for something there.
func (s *search) attempt(ctx context.Context, choice plan.Choice, later []plan.Choice) (wasMade bool, _ error) {
	m, next := s.m, *s.c
	p, err := m.Provider(choice.Offer.Provider)
	if err != nil {
		return false, err
	}
	if next.Offer, err = m.resolve(ctx, choice); err != nil {
		return false, err
	}
	req, _, err := m.withAutoMounts(ctx, p, next.Offer.Place, choice.Request)
	if err != nil {
		return false, provider.WithDefaultScope(provider.ThisRegion, err)
	}
	if err := s.awaitBackground(next.Offer.Place); err != nil {
		return false, err
	}
	if err := m.checkVacant(ctx, p, &next); err != nil {
		return false, err
	}
	ahead := s.nextApart(ctx, &next, later)
	if err := s.record(ctx, &next, req, ahead); err != nil {
		return false, err
	}
	s.prepareAhead(ctx, ahead)
	err = m.bringUp(ctx, s.c, s.launch, req, s.events)
	m.rememberSoldOut(ctx, choice, err)
	return true, err
}

// checkVacant must pass before a place goes on record. Nodes that are not on record may be running someone's jobs,
// and the clean-up after a failure would remove them.
func (m *Manager) checkVacant(ctx context.Context, p provider.Provider, c *store.Cluster) error {
	found, err := p.Inspect(ctx, launchRef(c))
	if err != nil {
		return provider.WithDefaultScope(provider.ThisRegion, err)
	} else if len(found.Nodes) > 0 {
		return m.nameTaken(c)
	}
	return nil
}

// record moves the cluster to the place of next. Until that is saved the cluster stays as it was, since a clean-up goes by it.
func (s *search) record(ctx context.Context, next *store.Cluster, req provider.Request, ahead *provider.Spec) error {
	m, now := s.m, time.Now()
	next.Request, next.Nodes, next.Launched = req, nil, now
	next.Request.Autostop = nil // recorded when the timer is set
	next.Status, next.StatusReason, next.Updated = store.Init, launching, now
	// Never empty, which is how a discovered cluster says that it does not know.
	next.Shape = strings.Join(append(m.nodeSettings(next.Offer.Place), "."), " ")
	if s.isOnRecord {
		next.Tried = without(append(slices.Clip(s.c.Tried), s.c.Offer.Place), append(s.cleared(), next.Offer.Place))
	}
	if ahead != nil {
		next.Tried = append(next.Tried, ahead.Ref.Place)
	}
	err := m.withinLimits(ctx, next, s.launch.Limits, func() error {
		if !s.isOnRecord {
			return m.Store.AddCluster(ctx, next, newKeys())
		}
		// The machines that failed may have been given the old keys.
		return errors.Join(m.Store.SetKeys(ctx, next, newKeys()), m.Store.UpdateCluster(ctx, next))
	})
	if err == nil {
		*s.c, s.isOnRecord = *next, true
	}
	return err
}

// end takes the outcome of a search. After a failure it leaves nothing anywhere, or says what it has left.
func (s *search) end(ctx context.Context, failure error) (finish func(), _ error) {
	if failure == nil {
		return s.clearInBackground(ctx), nil
	}
	for _, w := range s.background {
		w.stop() // the clean-up takes over
	}
	switch {
	case !s.isOnRecord:
		return nil, failure
	case ctx.Err() != nil && IsQueued(s.c): // the controller's own record says whether to resume it or remove it
		return nil, context.Cause(ctx)
	}
	s.c.Tried = without(s.c.Tried, s.cleared())
	return nil, s.m.removeFailedLaunch(ctx, s.c, failure, s.events)
}
