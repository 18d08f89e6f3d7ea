package sshpool

import (
	"context"
	"errors"
	"slices"

	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

// Discover implements provider.Discoverer. It rebuilds the placements of what it finds.
func (p *Provider) Discover(ctx context.Context, ownerID string) (found []provider.Found, err error) {
	pools, err := p.pools()
	if err != nil {
		return nil, err
	}
	pools = slices.DeleteFunc(pools, func(pl pool) bool { return !p.allowed(pl) })
	survey := func(pl pool) []hostReply { return p.survey(ctx, pl.region(), pl.hosts, wire.SurveyRequest{}, nil) }
	for i, replies := range parallel.Map(pools, survey) {
		err = errors.Join(err, failures(replies))
		for _, first := range hostedNodes(replies, pools[i].region()) {
			ref := first.tags.Ref
			if ownerID != "" && ref.OwnerID != ownerID || slices.ContainsFunc(found, func(f provider.Found) bool { return f.Ref == ref }) {
				continue
			}
			cluster := provider.Found{Ref: ref, Record: first.tags.Record, Created: first.hosted.Created}
			for _, r := range nodesOf(ref, replies) {
				cluster.Nodes = append(cluster.Nodes, r.node())
			}
			found, err = append(found, cluster), errors.Join(err, p.rebuild(ref, replies))
		}
	}
	return found, err
}

// rebuild writes a placement that is lost. Nodes that are missing may be on any host that did not answer.
func (p *Provider) rebuild(ref provider.Ref, replies []hostReply) error {
	members, err := p.placement(ref)
	nodes := nodesOf(ref, replies)
	for _, s := range replies {
		if s.err != nil && len(members) == 0 && !isWhole(nodes) {
			err = errors.Join(err, p.recordHost(ref, member{Target: s.target}))
		}
	}
	for _, r := range nodes {
		err = errors.Join(err, p.adopt(ref, r))
	}
	return err
}

// adopt records a node that has been found, unless the placement has it.
func (p *Provider) adopt(ref provider.Ref, r hostedNode) error {
	members, err := p.placement(ref)
	if m, _ := members.find(r.on.target.Address); err != nil || m.Instance == r.hosted.Instance {
		return err
	}
	return p.recordHost(ref, member{Target: r.on.target, Instance: r.hosted.Instance})
}
