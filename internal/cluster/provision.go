package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	// These status reasons say which step a cluster is in, or was left in.
	launching   = "launching"
	unfinished  = "its launch did not finish"
	queued      = "waiting in its provider's queue"
	terminating = "terminating"

	retryPause = 30 * time.Second
	// terminateTimeout bounds a provider's removal of one cluster.
	terminateTimeout = 30 * time.Minute
)

// create brings up a cluster that has never been up, failing over from one
// choice to the next. This is the only place that decides failover.
func (m *Manager) create(ctx context.Context, c *store.Cluster, l Launch, reqs []provider.Request, events event.Sink) error {
	if IsQueued(c) { // its controller has restarted, and it keeps its place
		if err := m.bringUp(ctx, c, l, c.Request, events); err == nil || provider.ScopeOf(err) == provider.TheRequest {
			return err
		}
	} else if c.Status != "" { // what an interrupted launch left, perhaps of another task
		if err := events.Step("Removing what an earlier launch left", func() error { return m.terminate(ctx, c, events) }); err != nil {
			return err
		}
	}
	return retry.Policy{Pause: retryPause}.Do(ctx, func(round int) (err error) {
		choices := l.Choices
		if round > 1 || len(choices) == 0 {
			p := m.choose(ctx, l.Task, l.Files, reqs)
			// Only a task that is ruled out from the start, by places that all answered, is not worth another round.
			unasked := slices.ContainsFunc(p.Refusals, func(r provider.Refusal) bool { return r.Broken })
			if choices, err = p.Choices, m.NoPlaceErrorFor(p.Refusals); len(choices) == 0 && round == 1 && !unasked {
				return err
			}
		}
		if len(choices) > 0 {
			err = m.tryEach(ctx, c, l, choices, events)
		}
		if _, soldOut := errors.AsType[*NoPlaceError](err); !soldOut || !l.RetryUntilUp {
			return err
		}
		events.Notef("No place has room; trying again in %s.", retryPause)
		return retry.Again(err)
	})
}

func (m *Manager) tryEach(ctx context.Context, c *store.Cluster, l Launch, choices []plan.Choice, events event.Sink) error {
	var blocked plan.Blocklist
	failures := &NoPlaceError{Attempted: true}
	for i, choice := range choices {
		if blocked.Blocks(choice.Offer) {
			continue
		}
		err := m.attempt(ctx, c, l, choice, events)
		if err == nil || provider.ScopeOf(err) == provider.TheRequest {
			return err
		}
		blocked.Add(choice.Offer, provider.ScopeOf(err))
		reason := m.Describe(choice.Offer.Place) + ": " + err.Error()
		failures.Reasons = append(failures.Reasons, reason)
		if slices.ContainsFunc(choices[i+1:], func(next plan.Choice) bool { return !blocked.Blocks(next.Offer) }) {
			events.Warnf("%s", reason)
		}
	}
	return failures
}

// attempt brings a cluster up in one place, or leaves nothing there.
func (m *Manager) attempt(ctx context.Context, c *store.Cluster, l Launch, choice plan.Choice, events event.Sink) error {
	p, err := m.Provider(choice.Offer.Provider)
	if err != nil {
		return err
	}
	listed := choice
	if lister, ok := p.(provider.PriceLister); ok {
		if choice.Offer, err = lister.ResolveOffer(ctx, choice.Offer); err != nil {
			return provider.WithDefaultScope(provider.ThisRegion, err)
		}
	}
	if choice.Request, _, err = m.withAutoMounts(ctx, p, choice.Offer.Place, choice.Request); err != nil {
		return provider.WithDefaultScope(provider.ThisRegion, err)
	}
	c.Offer, c.Request, c.Nodes, c.Launched = choice.Offer, choice.Request, nil, time.Now()
	// Never empty, which is how a discovered cluster says that it does not know.
	c.Shape = strings.Join(append(m.nodeSettings(c.Offer.Place), "."), " ")
	c.Request.Autostop = nil // recorded when the timer is set
	c.Status, c.StatusReason, c.Updated = store.Init, launching, time.Now()

	// Nodes that are not on record may be running someone's jobs, and a failure here would remove them.
	if found, err := p.Inspect(ctx, c.Ref()); err != nil {
		return provider.WithDefaultScope(provider.ThisRegion, err)
	} else if len(found.Nodes) > 0 {
		return m.nameTaken(c)
	}
	if err := m.withinLimits(ctx, c, l.Limits, func() error { return m.Store.AddCluster(ctx, c, newKeys()) }); err != nil {
		return err
	}
	err = m.bringUp(ctx, c, l, choice.Request, events)
	m.rememberSoldOut(ctx, listed, err)
	return err
}

// bringUp starts the nodes and agents of a new cluster that is on record. If that fails, it removes the cluster.
func (m *Manager) bringUp(ctx context.Context, c *store.Cluster, l Launch, req provider.Request, events event.Sink) error {
	err := m.ensure(ctx, c, l, req, "Launching", events)
	if err == nil {
		err = m.startAgents(ctx, c, nil, bootTimeout(c, req), events)
	}
	if err == nil {
		err = m.checkGPUs(ctx, c, l.Task, events)
	}
	if err == nil {
		err = m.setStatus(ctx, c, store.Up, "")
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil && IsQueued(c): // the controller's own record says whether to resume it or remove it
		return context.Cause(ctx)
	case errors.Is(err, provider.ErrNameTaken): // failing over would make a second cluster of that name
		err = m.nameTaken(c)
	}
	return m.removeFailedLaunch(ctx, c, err, events)
}

// IsQueued reports whether a controller's cluster has a place in its provider's queue, which another launch of it takes up.
func IsQueued(c *store.Cluster) bool { return !c.EverUp && c.StatusReason == queued }

// removeFailedLaunch removes a new cluster whose launch has failed before it had a way to end itself.
func (m *Manager) removeFailedLaunch(ctx context.Context, c *store.Cluster, failure error, events event.Sink) error {
	if errors.Is(context.Cause(ctx), store.ErrLeaseLost) {
		return failure
	}
	c.StatusReason = "" // the provider knows what it has asked for
	// Also after Ctrl-C: a request left pending would be filled, and billed, later.
	if err := events.Step("Cleaning up", func() error { return m.terminate(context.WithoutCancel(ctx), c, events) }); err != nil {
		return provider.Errorf(provider.TheRequest, "%w\nCleaning up failed too, so %s stays on record; run `aloft down %[2]s`: %w",
			failure, c.Name, err)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return failure
}

func (m *Manager) nameTaken(c *store.Cluster) error {
	return fmt.Errorf("%s already has a cluster of yours named %s that is not on record here; "+
		"run `aloft status --discover` to take it up, or choose another name", m.Describe(c.Offer.Place), c.Name)
}

// launchRef keeps the provider from changing what another launch has made under the name of a cluster that has never been up.
func launchRef(c *store.Cluster) provider.Ref {
	ref := c.Ref()
	if !c.EverUp {
		ref.Launch = strings.ToLower(c.ID)
	}
	return ref
}

// repair makes a cluster that has been up whole again, in place. On a healthy one it changes nothing.
func (m *Manager) repair(ctx context.Context, c *store.Cluster, t *task.Task, req provider.Request, events event.Sink) error {
	req.Autostop = autostopOf(t, req.Autostop)
	// Connect while the provider is asked. If the head turns out to be gone, nobody waits for this.
	early, abandon := context.WithCancel(ctx)
	defer abandon()
	before := *c
	connected := make(chan struct{})
	go func() {
		defer close(connected)
		_, _ = m.connect(early, &before, 0)
	}()
	defer func() { abandon(); <-connected }()

	verb, wasStopped := "Checking", c.Status == store.Stopped
	if wasStopped {
		verb = "Starting"
		if err := m.withinLimits(ctx, c, nil, func() error { return m.setStatus(ctx, c, store.Init, "starting") }); err != nil {
			return err
		}
	}
	if err := m.ensure(ctx, c, Launch{Task: t}, req, verb, events); err != nil {
		_, _ = m.refresh(ctx, c, nil, events) // the record then shows what the failure left
		return err
	}
	if head, ok := findNode(before.Nodes, 0); ok && head.Instance == c.Nodes[0].Instance && head.Login == c.Nodes[0].Login {
		<-connected
	}
	if err := m.startAgents(ctx, c, before.Nodes, 0, events); err != nil {
		return errors.Join(err, m.setStatus(ctx, c, store.Init, err.Error()))
	}
	if !slices.EqualFunc(before.Nodes, c.Nodes, isSameNode) {
		if head, ok := findNode(before.Nodes, 0); c.Request.FUSE && (!ok || !isSameNode(head, c.Nodes[0])) {
			c.Request.MountsLost = true
		}
		// New nodes have had no setup, and must not go without autodown if the rest of the launch fails.
		c.ConfigHash = ""
		if err := m.applyPolicy(ctx, c, c.Request.Autostop, c.Request.Hooks); err != nil {
			return err
		}
	}
	return m.setStatus(ctx, c, store.Up, "")
}

// discoveryRecord is what a provider keeps with a cluster, so that its record can be rebuilt.
type discoveryRecord struct {
	Offer   provider.Offer   `json:"offer"`
	Request provider.Request `json:"request"`
}

// ensure has the provider make the nodes, and records them.
func (m *Manager) ensure(ctx context.Context, c *store.Cluster, l Launch, req provider.Request, verb string, events event.Sink) error {
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return err
	}
	spec := provider.Spec{Ref: launchRef(c), Offer: c.Offer, Request: req, Login: registryLogin(l.Task), Known: c.Nodes, Machines: l.Machines}
	if l.Queued != nil {
		spec.Queued = sync.OnceFunc(func() {
			_ = m.setStatus(ctx, c, store.Init, queued) // without the record, a restart only loses the cluster's place
			l.Queued()
		})
	}
	// The head is the authority on these two, and others can read what a provider keeps.
	req.Autostop, req.Hooks = nil, nil
	spec.Record, _ = json.Marshal(discoveryRecord{c.Offer, req}) // plain structs always encode
	req.Autostop, req.Hooks = c.Request.Autostop, c.Request.Hooks

	return events.Step(fmt.Sprintf("%s %s on %s", verb, c.Name, m.Describe(c.Offer.Place)), func() error {
		nodes, err := p.Ensure(ctx, spec, events)
		if err != nil {
			return err
		}
		c.Nodes, c.Request = nodes, req
		return errors.Join(m.Store.UpdateCluster(ctx, c), m.Store.StartUsage(ctx, c, time.Now()))
	})
}

func isSameNode(a, b provider.Node) bool { return a.Instance == b.Instance }

func registryLogin(t *task.Task) *provider.RegistryLogin {
	env := jobEnv(t)
	if env["SKYPILOT_DOCKER_PASSWORD"] == "" {
		return nil
	}
	return &provider.RegistryLogin{
		Server: env["SKYPILOT_DOCKER_SERVER"], Username: env["SKYPILOT_DOCKER_USERNAME"], Password: task.Secret(env["SKYPILOT_DOCKER_PASSWORD"]),
	}
}

// awaitListing gives a provider time to list the nodes that a killed launch may have asked for.
func awaitListing(ctx context.Context, p provider.Provider, c *store.Cluster, events event.Sink) error {
	if c.EverUp || c.StatusReason != launching && c.StatusReason != unfinished || time.Since(c.Launched) > listingLag {
		return nil
	}
	for deadline := time.Now().Add(p.Traits().ListingLag); time.Now().Before(deadline); {
		if found, err := p.Inspect(ctx, c.Ref()); err != nil || len(found.Nodes) >= c.Request.NumNodes {
			return err
		}
		events.Progressf("waiting for machines that the interrupted launch may have asked for")
		if err := wake.After(ctx, time.Second); err != nil {
			return err
		}
	}
	return nil
}

// terminate removes a cluster, and its record once the provider has confirmed that.
func (m *Manager) terminate(ctx context.Context, c *store.Cluster, events event.Sink) error {
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return err
	}
	m.Connections.drop(c.ID)
	if err := awaitListing(ctx, p, c, events); err != nil {
		return err
	}
	if err := m.setStatus(ctx, c, store.Init, terminating); err != nil {
		events.Warnf("%v", err) // a full disk must not keep machines running
	}
	ctx, cancel := context.WithTimeout(ctx, terminateTimeout)
	defer cancel()
	if err := p.Terminate(ctx, launchRef(c), events); err != nil {
		return errors.Join(err, m.setStatus(ctx, c, store.Init, "could not be terminated: "+err.Error()))
	}
	return m.Store.RemoveCluster(context.WithoutCancel(ctx), c)
}
