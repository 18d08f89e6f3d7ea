package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// bootTimeout allows for large GPU machines, which can take a quarter of an hour.
	bootTimeout = 40 * time.Minute
	// createGrace lets a create that is under way end after Ctrl-C, so that its outcome is known.
	createGrace = 10 * time.Second
	// createAttempts bounds the requests for one machine whose outcome stays unknown.
	createAttempts = 3
	// startLag is how long a machine may still be listed as off after it was told to start.
	startLag = 45 * time.Second
)

// Ensure implements provider.Provider.
func (p *Provider) Ensure(ctx context.Context, spec provider.Spec, events event.Sink) ([]provider.Node, error) {
	nodes, err := p.ensure(ctx, spec, events)
	p.setVacant(spec.Ref, false) // even a refused create may have left a machine
	if err != nil && ctx.Err() == nil && p.hasLost(ctx, spec.Ref, err) {
		p.lost.Store(spec.Ref.Launch, true)
		return nil, provider.ErrNameTaken
	}
	return nodes, err
}

func (p *Provider) ensure(ctx context.Context, spec provider.Spec, events event.Sink) ([]provider.Node, error) {
	if len(spec.Request.Resources.Ports) > 0 && !slices.Contains(p.facts().Honours, task.SettingPorts) {
		return nil, fmt.Errorf("cannot honour %s; remove it, and use `aloft port-forward`", task.SettingPorts)
	}
	order, err := p.order(ctx, spec)
	if err != nil {
		return nil, err
	}
	ctx, stopWatching := p.watchStart(ctx, spec)
	defer stopWatching()
	limit := bootTimeout + p.facts().QueueFor
	booting, cancel := context.WithTimeoutCause(ctx, limit, provider.Errorf(provider.ThisOffer, "the machines did not boot within %s", limit))
	defer cancel()
	r := &machineStarter{p: p, order: order, events: events, slots: make([]slot, spec.Request.NumNodes/max(1, spec.Offer.Hosts))}
	nodes, err := r.run(booting)
	if booting.Err() != nil {
		return nil, context.Cause(booting)
	} else if err != nil {
		return nil, provider.WithDefaultScope(provider.ThisOffer, err)
	}
	return nodes, p.claimAll(ctx, order, nodes, p.firewallOf(spec.Request.Resources.Ports, r.running), events)
}

// machineStarter brings a cluster's machines to the state Running, one list at a time.
type machineStarter struct {
	p      *Provider
	order  Order
	events event.Sink
	create CreateBatch
	slots  []slot
	// keyHeldSince is when Prepare first found another's key under the cluster's name.
	keyHeldSince time.Time
	// running is the machines, once all are up.
	running []Machine
}

// slot is what has been done about the machine at one index.
type slot struct {
	// due means that its machine is to be asked for in this round.
	due     bool
	batch   *batch
	creates int
	asked   time.Time
	// doubt is the error of the last create, which may have worked all the same.
	doubt   error
	seen    bool
	started time.Time
	deleted bool
	// addressed means that an AddressAssigner has been called.
	addressed bool
}

func (r *machineStarter) run(ctx context.Context) ([]provider.Node, error) {
	var pace pacer
	for first, list := true, r.p.listUnlessVacant; ; first, list = false, r.p.list {
		machines, err := list(ctx, r.order.Ref)
		if err != nil {
			return nil, provider.WithDefaultScope(provider.ThisRegion, err)
		}
		current := inUse(machines)
		contested, err := r.removeRivals(ctx, machines)
		if err != nil {
			return nil, err
		}
		if r.create == nil && (len(current) < len(r.slots) || first && r.order.mayShareMore()) {
			if contested, err = r.prepare(ctx, current); err != nil {
				return nil, provider.WithDefaultScope(provider.ThisRegion, err)
			}
		}
		if contested {
			r.events.Progressf("waiting to see whether another launch wants the name %s", r.order.Ref.Name)
			if err := pace.wait(ctx, r.p.pollEvery()); err != nil {
				return nil, err
			}
			continue
		}
		if err := r.advance(ctx, machines); err != nil {
			return nil, err
		}
		nodes := r.p.nodes(current)
		waiting := slices.IndexFunc(nodes, func(n provider.Node) bool { return n.Problem != "" })
		if len(nodes) >= r.order.Request.NumNodes && waiting < 0 && !r.duplicateMayAppear() {
			r.running = current
			return nodes[:r.order.Request.NumNodes], r.deleteDuplicates(ctx, machines, current)
		} else if waiting >= 0 && !nodes[waiting].Stopped {
			r.events.Progressf("waiting for %s: %s", wire.NodeName(nodes[waiting].Index), nodes[waiting].Problem)
		}
		if err := pace.wait(ctx, r.p.pollEvery()); err != nil {
			return nil, err
		}
	}
}

// prepare reports whether it must be called again, as the name of the cluster's key is held.
func (r *machineStarter) prepare(ctx context.Context, existing []Machine) (held bool, _ error) {
	// No machine has followed the key, so it is what an earlier cluster left.
	if !r.keyHeldSince.IsZero() && time.Since(r.keyHeldSince) > listingLag {
		r.order.SpareKeys = false
	}
	r.order.Existing = existing
	create, err := r.prepareCreate(ctx)
	if errors.Is(err, ErrKeyNameHeld) {
		r.keyHeldSince = cmp.Or(r.keyHeldSince, time.Now())
		return true, nil
	}
	r.create = create
	return false, err
}

// advance takes the next step for each index.
func (r *machineStarter) advance(ctx context.Context, machines []Machine) error {
	err := untilFailure(ctx, len(r.slots), func(index int) error {
		m := Machine{Name: MachineName(r.order.Ref, index), State: Gone}
		if i := slices.IndexFunc(machines, func(other Machine) bool { return other.Name == m.Name }); i >= 0 {
			m = machines[i]
		}
		return r.step(ctx, &r.slots[index], m)
	})
	if err != nil {
		return err
	}
	due := r.dueBatches()
	return untilFailure(ctx, len(due), func(i int) error { return r.request(ctx, due[i]) })
}

// untilFailure makes calls in parallel. A failure skips those that have not begun, and cancels none, whose outcome would be lost.
func untilFailure(ctx context.Context, count int, call func(int) error) error {
	calls, skip := errgroup.WithContext(ctx)
	calls.SetLimit(maxParallel)
	for i := range count {
		calls.Go(func() error {
			if skip.Err() == nil {
				return call(i)
			}
			return nil
		})
	}
	return calls.Wait()
}

func (r *machineStarter) step(ctx context.Context, s *slot, m Machine) error {
	made := s.creates > 0
	s.seen = s.seen || made && m.State < Deleting
	switch {
	case made && m.Fault != nil && s.seen:
		return m.Fault
	case made && m.State >= Failed && s.seen:
		return fmt.Errorf("the machine failed as it started: %s", cmp.Or(m.Detail, "it is gone"))
	case m.State == Gone:
		return r.markDue(s, m)
	case m.State == Dead && !s.deleted:
		s.deleted = true
		return r.p.cloud.Delete(ctx, r.order.Ref, m)
	case m.State == Stopped || m.State == Failed:
		return r.start(ctx, s, m)
	case m.State == Running && !s.addressed && !r.order.Settings.UseInternalIPs && len(m.Hosts) > 0 && m.Hosts[0].PublicIP == "":
		if assigner, ok := r.p.cloud.(AddressAssigner); ok {
			s.addressed = true
			return assigner.AssignAddress(ctx, r.order, m)
		}
	}
	return nil
}

// markDue has a machine asked for, unless an earlier request may yet show up.
func (r *machineStarter) markDue(s *slot, m Machine) error {
	mayRepeat := r.p.facts().Idempotent && s.creates < createAttempts
	switch {
	case s.doubt != nil && !mayRepeat && time.Since(s.asked) < listingLag:
		return nil
	case s.doubt == nil && r.p.pendingIn(r.order.Ref.Place).has(m.Name):
		return nil // it was accepted, so only the list is late
	case s.creates > 0 && s.doubt == nil:
		return cmp.Or(m.Fault, errors.New("the machine was accepted, but never came up"))
	case s.creates == createAttempts:
		return s.doubt
	}
	s.due = true
	return nil
}

// request asks for a batch, and notes the outcome in those of its slots that were due.
func (r *machineStarter) request(ctx context.Context, b *batch) error {
	names := make([]string, b.count)
	for i := range names {
		names[i] = MachineName(r.order.Ref, b.first+i)
	}
	r.events.Progressf("asking for %s", r.order.Offer.InstanceType)
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(createGrace, cancel) })()
	err := r.create(lingering, names)
	if isRefusal(err) {
		return err
	}
	listedWithin := latestListing
	if err != nil && r.p.facts().Idempotent { // it is asked again at once, and an answer to that extends the wait
		listedWithin = listingLag
	}
	for i, name := range names {
		if s := &r.slots[b.first+i]; s.due {
			s.due, s.creates, s.asked, s.doubt = false, s.creates+1, time.Now(), err
			r.p.pendingIn(r.order.Ref.Place).expect(name, listedWithin)
		}
	}
	if err != nil {
		r.events.Progressf("looking for the machine, as the reply was lost: %v", err)
	}
	return nil
}

func (r *machineStarter) start(ctx context.Context, s *slot, m Machine) error {
	power, canStart := r.p.cloud.(Stopper)
	switch {
	case !canStart:
		return fmt.Errorf("%s is %s, and cannot be started", m.Name, cmp.Or(m.Detail, "off"))
	case s.started.IsZero():
		r.events.Progressf("starting %s", wire.NodeName(indexOf(m)))
		err := power.Start(ctx, r.order.Ref, m)
		s.started = time.Now()
		return err
	case time.Since(s.started) > startLag:
		return cmp.Or(m.Fault, fmt.Errorf("%s did not start: it is %s", m.Name, cmp.Or(m.Detail, "still off")))
	}
	return nil
}

// duplicateMayAppear reports whether a create that was repeated may yet show a second machine.
func (r *machineStarter) duplicateMayAppear() bool {
	for index, s := range r.slots {
		if s.creates > 1 && r.p.pendingIn(r.order.Ref.Place).has(MachineName(r.order.Ref, index)) {
			return true
		}
	}
	return false
}

// deleteDuplicates deletes the second machine of a name, which a create that was repeated can leave.
func (r *machineStarter) deleteDuplicates(ctx context.Context, machines, kept []Machine) error {
	for _, m := range machines {
		if m.State < Deleting && !slices.ContainsFunc(kept, func(other Machine) bool { return other.ID == m.ID }) {
			if err := r.p.cloud.Delete(ctx, r.order.Ref, m); err != nil {
				return fmt.Errorf("deleting a second %s: %w", m.Name, err)
			}
		}
	}
	return nil
}
