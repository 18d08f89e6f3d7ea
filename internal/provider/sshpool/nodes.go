package sshpool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/openssh"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// tags is what each host keeps with its node.
type tags struct {
	Ref      provider.Ref     `json:"ref"`
	Record   []byte           `json:"record"`
	NumNodes int              `json:"num_nodes"`
	Ports    []task.PortRange `json:"ports,omitempty"`
}

// hostedNode is a node, and the host that reported it.
type hostedNode struct {
	on     hostReply
	hosted wire.HostedNode
	tags   tags
}

func (r hostedNode) node() provider.Node { return sshnode.Node(r.on.target.Address, r.hosted) }

// hostedNodes lists the nodes that were launched into a pool, in order. One machine may go by several addresses.
func hostedNodes(replies []hostReply, region string) []hostedNode {
	var found []hostedNode
	for _, s := range replies {
		for _, hosted := range s.Nodes {
			r := hostedNode{on: s, hosted: hosted}
			if json.Unmarshal(hosted.Tags, &r.tags) == nil && r.tags.Ref.Region == region &&
				!slices.ContainsFunc(found, func(other hostedNode) bool { return other.hosted.Instance == hosted.Instance }) {
				found = append(found, r)
			}
		}
	}
	slices.SortStableFunc(found, func(a, b hostedNode) int { return a.hosted.Index - b.hosted.Index })
	return found
}

func nodesOf(ref provider.Ref, replies []hostReply) []hostedNode {
	return slices.DeleteFunc(hostedNodes(replies, ref.Region), func(r hostedNode) bool { return r.hosted.Name != ref.CloudName })
}

func (s hostReply) has(ref provider.Ref) bool { return len(nodesOf(ref, []hostReply{s})) > 0 }

func isWhole(nodes []hostedNode) bool { return len(nodes) > 0 && len(nodes) >= nodes[0].tags.NumNodes }

// clusterReport is what the hosts say of a cluster.
type clusterReport struct {
	members placement
	replies []hostReply
	nodes   []hostedNode
	// doubt names the hosts that may have a node and could not be asked.
	doubt error
}

// locate asks the hosts of a cluster's placement and, if nodes are missing, the
// rest of the pool: another client may have put them there.
func (p *Provider) locate(ctx context.Context, ref provider.Ref) (w clusterReport, err error) {
	if w.members, err = p.placement(ref); err != nil {
		return w, err
	}
	listed, listErr := p.hostsOf(ref)
	var known []openssh.Target
	for _, m := range w.members {
		known = append(known, current(m.Target, listed))
	}
	w.replies = p.survey(ctx, ref.Region, known, wire.SurveyRequest{}, nil)
	w.doubt = failures(w.replies)
	if w.nodes = nodesOf(ref, w.replies); isWhole(w.nodes) || w.doubt != nil {
		return w, context.Cause(ctx)
	}
	if len(known) == 0 && listErr != nil {
		return w, listErr
	}

	others := slices.DeleteFunc(listed, func(t openssh.Target) bool {
		_, asked := w.members.find(t.Address)
		return asked
	})
	// Without a placement, a part of a cluster means that the rest may be on any host.
	isEnough := func(nodes []hostedNode) bool { return len(known) > 0 || len(nodes) == 0 || isWhole(nodes) }
	more := p.survey(ctx, ref.Region, others, wire.SurveyRequest{}, func(so []hostReply) bool { return isEnough(nodesOf(ref, so)) })
	w.replies = append(w.replies, more...)
	w.nodes = nodesOf(ref, w.replies)
	if !isEnough(w.nodes) || !slices.ContainsFunc(w.replies, func(s hostReply) bool { return s.err == nil }) {
		w.doubt = failures(more)
	}
	return w, context.Cause(ctx)
}

// hostsOf lists the hosts of a cluster's pool, even if new clusters are no longer allowed there.
func (p *Provider) hostsOf(ref provider.Ref) ([]openssh.Target, error) {
	pools, err := p.pools()
	if i := slices.IndexFunc(pools, func(pl pool) bool { return pl.region() == ref.Region }); i >= 0 {
		return pools[i].hosts, nil
	}
	return nil, errors.Join(err, fmt.Errorf("ssh_node_pools.yaml has no pool for %s; put it back", ref.Region))
}

// current gives a recorded login the key that its pool now names. The user stays, as the nodes are that user's.
func current(recorded openssh.Target, listed []openssh.Target) openssh.Target {
	for _, target := range listed {
		if target.Address == recorded.Address && target.User == recorded.User {
			return target
		}
	}
	return recorded
}

func failures(replies []hostReply) error {
	var errs []error
	for _, s := range replies {
		errs = append(errs, s.err)
	}
	return errors.Join(errs...)
}

// Inspect implements provider.Provider.
func (p *Provider) Inspect(ctx context.Context, ref provider.Ref) (inventory provider.Inventory, err error) {
	w, err := p.locate(ctx, ref)
	if err = errors.Join(err, w.doubt); err != nil {
		return inventory, err
	}
	for _, r := range w.nodes {
		inventory.Nodes = append(inventory.Nodes, r.node())
	}
	for _, s := range w.replies {
		ending, ended := s.Ended[ref.CloudName]
		if !ended {
			continue
		}
		inventory.Causes = append(inventory.Causes, s.target.Address+": "+ending.Reason)
		if len(w.nodes) == 0 && (inventory.Ended == nil || ending.Time.After(inventory.Ended.Time)) {
			inventory.Ended = &ending
		}
	}
	return inventory, nil
}

// Terminate implements provider.Provider. It clears every host that it can reach, whatever becomes of the others.
func (p *Provider) Terminate(ctx context.Context, ref provider.Ref, _ event.Sink) error {
	w, err := p.locate(ctx, ref)
	if err != nil {
		return err
	}
	if w.doubt != nil {
		w.doubt = fmt.Errorf(
			"%w\nIts node may still be running. Try again when it is back; if it never will be, `aloft down --purge %s` forgets it",
			w.doubt, ref.Name)
	}
	errs := parallel.Map(w.replies, func(s hostReply) error {
		_, entered := w.members.find(s.target.Address)
		_, ended := s.Ended[ref.CloudName]
		if s.err == nil && (entered || ended || s.has(ref)) {
			return p.release(ctx, ref, w.members, s)
		}
		return nil
	})
	return errors.Join(append(errs, w.doubt)...)
}

// release clears a host of the cluster, and removes it from the placement.
func (p *Provider) release(ctx context.Context, ref provider.Ref, members placement, s hostReply) error {
	// A node of that name may belong to another pool that has the same host.
	if _, named := s.node(ref.CloudName); !named || s.has(ref) {
		m, _ := members.find(s.target.Address)
		if err := s.host.Release(ctx, wire.ReleaseRequest{Name: ref.CloudName, Instance: m.Instance, Launch: ref.Launch}); err != nil {
			return s.withHost(err)
		}
	}
	return p.removeHost(ref, s.target.Address)
}

// Endpoints implements provider.PortOpener. Nodes are on their hosts' network, so there is nothing to open.
func (p *Provider) Endpoints(ctx context.Context, ref provider.Ref) (map[int]string, error) {
	w, err := p.locate(ctx, ref)
	if err != nil || len(w.nodes) == 0 || w.nodes[0].hosted.Index != 0 {
		return nil, errors.Join(err, w.doubt, errors.New("the cluster's head was not found"))
	}
	head, endpoints := w.nodes[0], map[int]string{}
	for _, ports := range head.tags.Ports {
		for port := ports.First; port <= ports.Last; port++ {
			endpoints[port] = net.JoinHostPort(head.on.host.PublicName(head.hosted.IP), strconv.Itoa(port))
		}
	}
	return endpoints, nil
}
