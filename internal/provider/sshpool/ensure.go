package sshpool

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
	"github.com/aloft-run/aloft/internal/wire"
)

// launch is one call of Ensure.
type launch struct {
	*Provider
	spec   provider.Spec
	order  wire.NodeOrder
	events event.Sink
	// nodes has a place for each node, whose Instance is empty until it is made.
	nodes []provider.Node
}

// Ensure implements provider.Provider.
func (p *Provider) Ensure(ctx context.Context, spec provider.Spec, events event.Sink) ([]provider.Node, error) {
	order, err := sshnode.Order(spec, p.env.Config)
	if err != nil {
		return nil, err
	}
	// Plain structs always encode.
	order.Tags, _ = json.Marshal(tags{spec.Ref, spec.Record, spec.Request.NumNodes, spec.Request.Resources.Ports})
	l := &launch{Provider: p, spec: spec, order: order, events: events, nodes: make([]provider.Node, spec.Request.NumNodes)}

	taken, err := l.keepExisting(ctx)
	if err == nil {
		err = l.placeMissing(ctx, taken)
	}
	if err == nil {
		err = l.checkRivals(ctx)
	}
	if failure, _ := errors.AsType[*wire.HostFailure](err); err != nil && (failure == nil || !failure.OfRequest) {
		err = &provider.Error{Scope: provider.ThisRegion, Err: err}
	}
	return l.nodes, err
}

// keepExisting completes the nodes that there are, and returns their machines.
func (l *launch) keepExisting(ctx context.Context) (taken []string, err error) {
	ref := l.spec.Ref
	w, err := l.locate(ctx, ref)
	if err != nil {
		return nil, err
	}
	if hasRival(ref, w.replies) {
		return nil, provider.ErrNameTaken
	}
	if w.doubt != nil {
		return nil, fmt.Errorf(
			"%w\nIts node may still be running, so it is not replaced. Bring the host back, or give the cluster up with `aloft down --purge %s`",
			w.doubt, ref.Name)
	}
	for _, s := range w.replies {
		if _, entered := w.members.find(s.target.Address); entered && !s.has(ref) {
			if err := l.release(ctx, ref, w.members, s); err != nil {
				return nil, err
			}
		}
	}
	for i, r := range w.nodes {
		if r.hosted.Index >= len(l.nodes) || i > 0 && w.nodes[i-1].hosted.Index == r.hosted.Index {
			return nil, r.on.withHost(fmt.Errorf("it has a node of another cluster named %s; remove that with `aloft down %[1]s`", ref.Name))
		}
		taken = append(taken, r.on.ID)
	}
	if wanted := l.order.RunOptions; len(wanted) > 0 && len(w.nodes) > 0 && !slices.Equal(wanted, w.nodes[0].hosted.RunOptions) {
		return nil, fmt.Errorf(
			"cannot honour docker.run_options: the containers of %s were made with others; run `aloft down %[1]s` first, or choose another name",
			ref.Name)
	}
	return taken, errors.Join(parallel.Map(w.nodes, func(r hostedNode) error {
		if err := l.adopt(ref, r); err != nil {
			return err
		}
		return l.claim(ctx, r.on, r.hosted.Index, r.hosted.Instance)
	})...)
}

// placeMissing finds hosts for the other nodes. Another client may be quicker to
// a host's GPUs, and then the next host is tried.
func (l *launch) placeMissing(ctx context.Context, taken []string) error {
	missing := l.missing()
	if len(missing) == 0 {
		return nil
	}
	v, err := l.awaitHosts(ctx, len(missing), taken)
	if err != nil {
		return err
	}
	unplanned := func(s hostReply) int { return min(0, slices.Index(l.spec.Machines, s.target.Address)) }
	slices.SortStableFunc(v.free, func(a, b hostReply) int { return unplanned(b) - unplanned(a) })
	for ; len(missing) > 0; missing = l.missing() {
		if len(v.free) < len(missing) {
			return v.shortOf(len(l.nodes), len(l.nodes)-len(missing)+len(v.free))
		}
		if l.order.Image != "" {
			l.events.Progressf("starting %s, which hosts that lack it must pull first", l.order.Image)
		}
		for i, err := range parallel.Map(missing, func(index int) error { return l.place(ctx, v.free[slices.Index(missing, index)], index) }) {
			if errors.Is(err, provider.ErrNameTaken) && len(l.nodes) > 1 { // its other nodes may yet win
				err = l.placeAfterRival(ctx, v.free[i], missing[i])
			}
			if isDeclined(err) {
				v.reasons = append(v.reasons, err.Error())
			} else if err != nil {
				return err
			}
		}
		v.free = v.free[len(missing):]
	}
	return nil
}

// awaitHosts checks the pool's hosts, and waits for busy ones for as long as ssh.provision_timeout allows.
func (l *launch) awaitHosts(ctx context.Context, need int, taken []string) (hostFit, error) {
	const askEvery = 2 * time.Second
	pools, err := l.chosen(strings.TrimPrefix(l.spec.Ref.Region, regionPrefix))
	if err != nil {
		return hostFit{}, err
	}
	var limit time.Duration
	if seconds := l.settings().TimeoutFor(pools[0].name); seconds != nil {
		limit = time.Duration(*seconds) * time.Second
	}
	want := l.spec.Request.Resources
	want.Accelerator = l.spec.Offer.Accelerator
	enough := func(so []hostReply) bool { return len(fitHosts(l.withoutAvoided(so), want, taken).free) >= need }
	for start := time.Now(); ; {
		replies := l.survey(ctx, pools[0].region(), pools[0].hosts, surveyFor(want), enough)
		if hasRival(l.spec.Ref, replies) {
			return hostFit{}, provider.ErrNameTaken
		}
		v := fitHosts(l.withoutAvoided(replies), want, taken)
		if len(v.free) >= need || len(v.free)+len(v.busy) < need || limit >= 0 && time.Since(start) >= limit {
			return v, nil
		}
		l.events.Progressf("waiting for other clusters to give up their GPUs")
		if err := wake.After(ctx, askEvery); err != nil {
			return v, err
		}
	}
}

// withoutAvoided makes the hosts that the launch must avoid count as having failed.
func (l *launch) withoutAvoided(replies []hostReply) []hostReply {
	replies = slices.Clone(replies)
	for i, s := range replies {
		if s.err == nil && slices.Contains(l.spec.Avoid, s.target.Address) {
			replies[i].err = s.withHost(errors.New("it is avoided for a faulty GPU, until `aloft nodes clear`"))
		}
	}
	return replies
}

func (l *launch) missing() (indices []int) {
	for index, node := range l.nodes {
		if node.Instance == "" {
			indices = append(indices, index)
		}
	}
	return indices
}

func isDeclined(err error) bool {
	failure, ok := errors.AsType[*wire.HostFailure](err)
	return ok && failure.Declined
}

// place makes a new node on a host.
func (l *launch) place(ctx context.Context, s hostReply, index int) error {
	instance := rand.Text()
	if err := l.recordHost(l.spec.Ref, member{Target: s.target, Instance: instance}); err != nil {
		return err
	}
	err := l.claim(ctx, s, index, instance)
	if isDeclined(err) {
		if err := l.removeHost(l.spec.Ref, s.target.Address); err != nil {
			return err
		}
	}
	return err
}

func (l *launch) claim(ctx context.Context, s hostReply, index int, instance string) error {
	order := l.order
	order.Index, order.Instance = index, instance
	hosted, err := s.host.Claim(ctx, order)
	if err == nil {
		l.nodes[index] = sshnode.Node(s.target.Address, hosted)
	}
	return s.withHost(err)
}
