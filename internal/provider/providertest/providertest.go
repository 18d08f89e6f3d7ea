// Package providertest is the conformance suite that every provider passes.
package providertest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Subject is a provider that works.
type Subject struct {
	Provider provider.Provider
	// Rival is the same provider, for the same user with another state folder. It is nil if state folders share nothing.
	Rival provider.Provider
	// Resources is a candidate that it can run.
	Resources task.Resources
	// OneNode means that it cannot make clusters of two.
	OneNode bool
	// AllOrNothing means that a cluster which loses one node loses them all.
	AllOrNothing bool
	// LoseNode removes a node behind the provider's back, and returns when it is gone.
	LoseNode func(t *testing.T, ref provider.Ref, node provider.Node)
	// Leftovers lists all that still exists of a cluster, asking without the provider.
	Leftovers func(t *testing.T, ref provider.Ref) []string
}

// Run runs the suite. Each of its parallel tests calls newSubject.
func Run(t *testing.T, newSubject func(*testing.T) Subject) {
	for name, test := range map[string]func(*suite){
		"Offers":               (*suite).offers,
		"AbsentCluster":        (*suite).absentCluster,
		"EnsureAndRepair":      (*suite).ensureAndRepair,
		"AgentsAndKeys":        (*suite).agentsAndKeys,
		"SimilarNames":         (*suite).similarNames,
		"RivalLaunches":        (*suite).rivalLaunches,
		"InterruptedEnsure":    (*suite).interruptedEnsure,
		"DiscoverAndEnrolment": (*suite).discoverAndEnrolment,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(&suite{Subject: newSubject(t), t: t, owner: strings.ToLower(rand.Text()[:8])})
		})
	}
}

type suite struct {
	Subject
	t     *testing.T
	owner string
}

func (s *suite) must(doing string, err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%s: %v", doing, err)
	}
}

// spec describes a cluster, and makes sure that it is removed after the test.
func (s *suite) spec(name string, nodes int) provider.Spec {
	s.t.Helper()
	if s.OneNode {
		nodes = 1
	}
	req := provider.Request{Resources: s.Resources, NumNodes: nodes}
	offers, refusals := s.Provider.Offers(s.t.Context(), req)
	if len(offers) == 0 {
		s.t.Fatalf("no offers: %v", refusals)
	}
	if lister, ok := s.Provider.(provider.PriceLister); ok {
		var err error
		offers[0], err = lister.ResolveOffer(s.t.Context(), offers[0])
		s.must("ResolveOffer", err)
	}
	ref := provider.Ref{Place: offers[0].Place, Name: name, CloudName: name + "-" + s.owner, OwnerID: s.owner, OwnerName: "tester"}
	s.t.Cleanup(func() {
		if err := s.Provider.Terminate(context.Background(), ref, nil); err != nil {
			s.t.Errorf("cleaning up: %v", err)
		}
	})
	return provider.Spec{Ref: ref, Offer: offers[0], Request: req, Record: []byte(`{"of":"` + name + `"}`)}
}

func (s *suite) ensure(spec provider.Spec) []provider.Node {
	s.t.Helper()
	nodes, err := s.Provider.Ensure(s.t.Context(), spec, nil)
	s.must("Ensure", err)
	if len(nodes) != spec.Request.NumNodes {
		s.t.Fatalf("Ensure gave %d nodes, want %d", len(nodes), spec.Request.NumNodes)
	}
	for i, n := range nodes {
		if n.Index != i || n.ID == "" || n.Instance == "" || n.IP == "" || n.Problem != "" {
			s.t.Fatalf("node %d is incomplete or out of order: %+v", i, n)
		}
	}
	return nodes
}

func instances(nodes []provider.Node) []string {
	var all []string
	for _, n := range nodes {
		all = append(all, n.Instance)
	}
	return all
}

func (s *suite) wantInventory(ref provider.Ref, want []provider.Node) {
	s.t.Helper()
	inventory, err := s.Provider.Inspect(s.t.Context(), ref)
	s.must("Inspect", err)
	if !slices.Equal(instances(inventory.Nodes), instances(want)) {
		s.t.Fatalf("Inspect found %+v, want %+v", inventory.Nodes, want)
	}
}

// terminate removes a cluster, and checks that it is gone the moment that returns.
func (s *suite) terminate(ref provider.Ref) {
	s.t.Helper()
	s.must("Terminate", s.Provider.Terminate(s.t.Context(), ref, nil))
	if left := s.Leftovers(s.t, ref); len(left) > 0 {
		s.t.Fatalf("Terminate left %v", left)
	}
	s.wantInventory(ref, nil)
}

func (s *suite) offers() {
	traits := s.Provider.Traits()
	if !s.Provider.Configured() {
		s.t.Error("a provider that works must count as configured")
	}
	if checks := s.Provider.Check(s.t.Context()); !slices.ContainsFunc(checks, func(c provider.RegionCheck) bool { return c.Problem == "" }) {
		s.t.Errorf("Check found no working region: %+v", checks)
	}
	if offer := s.spec("offered", 1).Offer; offer.Provider != traits.Name || offer.CPUs <= 0 || offer.MemoryGB <= 0 {
		s.t.Errorf("the offer is incomplete: %+v", offer)
	}

	for mention, change := range map[string]func(*task.Resources){
		"ZX9000":            func(r *task.Resources) { r.Accelerator = task.Accelerator{Name: "ZX9000", Count: 1} },
		"99999":             func(r *task.Resources) { r.CPUs = task.Amount{Value: 99999, AtLeast: true} },
		"resources.volumes": func(r *task.Resources) { r.Disks = []task.Disk{{Path: "/data"}} },
	} {
		resources := s.Resources
		change(&resources)
		offers, refusals := s.Provider.Offers(s.t.Context(), provider.Request{Resources: resources, NumNodes: 1})
		if len(offers) > 0 || len(refusals) == 0 || !strings.Contains(refusals[0].Reason, mention) {
			s.t.Errorf("got offers %+v and refusals %+v; want only a refusal that mentions %s", offers, refusals, mention)
		}
	}
}

func (s *suite) absentCluster() {
	ref := s.spec("absent", 1).Ref
	s.wantInventory(ref, nil)
	s.terminate(ref)
}

func (s *suite) ensureAndRepair() {
	spec := s.spec("repaired", 2)
	nodes := s.ensure(spec)
	s.wantInventory(spec.Ref, nodes)
	if len(s.Leftovers(s.t, spec.Ref)) == 0 {
		s.t.Fatal("Leftovers sees nothing of a live cluster, so it proves nothing")
	}
	if again := s.ensure(spec); !slices.Equal(instances(again), instances(nodes)) {
		s.t.Fatalf("a second Ensure replaced nodes: %+v, then %+v", nodes, again)
	}

	last := len(nodes) - 1
	s.LoseNode(s.t, spec.Ref, nodes[last])
	kept := last
	if s.AllOrNothing {
		kept = 0
	}
	s.wantInventory(spec.Ref, nodes[:kept])
	repaired := s.ensure(spec)
	if !slices.Equal(instances(repaired[:kept]), instances(nodes[:kept])) || repaired[last].Instance == nodes[last].Instance {
		s.t.Fatalf("repair must replace the lost node and no other: %+v, then %+v", nodes, repaired)
	}
	s.terminate(spec.Ref)
	s.terminate(spec.Ref)
}

func (s *suite) connect(ref provider.Ref, node provider.Node, client wire.PrivateKey, host wire.PublicKey) (*wire.Conn, error) {
	ctx, cancel := context.WithCancel(s.t.Context())
	transport, err := s.Provider.Dial(ctx, ref, node)
	cancel() // the stream must outlive the dialling
	s.must("Dial", err)
	conn, err := wire.Connect(s.t.Context(), transport, client, host)
	if err == nil {
		s.t.Cleanup(conn.Drop)
	}
	return conn, err
}

func newBoot(spec provider.Spec) (wire.Boot, wire.PrivateKey) {
	client := wire.NewKey()
	return wire.Boot{Cluster: spec.Ref.Name, Keys: wire.NodeKeys{Host: wire.NewKey(), Peer: wire.NewKey()}, Client: client.Public()}, client
}

func (s *suite) agentsAndKeys() {
	spec := s.spec("agents", 2)
	nodes := s.ensure(spec)
	boot, client := newBoot(spec)
	var clusterConfig wire.ClusterConfig
	for _, n := range nodes {
		boot.Index = n.Index
		booted, err := s.Provider.StartAgent(s.t.Context(), spec.Ref, n, boot)
		s.must("StartAgent", err)
		clusterConfig.Nodes = append(clusterConfig.Nodes, wire.Member{IP: n.IP, Port: booted.Port, CPUs: 1})
	}
	host := boot.Keys.Host.Public()
	head, err := s.connect(spec.Ref, nodes[0], client, host)
	s.must("connecting", err)
	_, err = wire.Configure.Call(s.t.Context(), head, clusterConfig)
	s.must("reaching the worker from the head", err)

	boot.Index = 0
	_, err = s.Provider.StartAgent(s.t.Context(), spec.Ref, nodes[0], boot)
	s.must("a second StartAgent", err)
	health, err := wire.Hello.Call(s.t.Context(), head, wire.HelloRequest{Workers: true})
	s.must("using a connection from before a second StartAgent", err)
	digest, err := s.Provider.AgentDigest(s.t.Context())
	s.must("AgentDigest", err)
	if health.Digest != digest || len(health.Workers) != len(nodes)-1 || len(nodes) > 1 && health.Workers[0].Digest != digest {
		s.t.Errorf("the agents are not %s: %+v", digest, health)
	}

	if _, err := s.connect(spec.Ref, nodes[len(nodes)-1], wire.NewKey(), host); err == nil ||
		!strings.Contains(err.Error(), "unable to authenticate") {
		s.t.Errorf("with a wrong key: got %v, want a refusal", err)
	}
	if _, err := s.connect(spec.Ref, nodes[len(nodes)-1], client, wire.NewKey().Public()); !errors.Is(err, wire.ErrHostKey) {
		s.t.Errorf("with a changed host key: got %v, want %v", err, wire.ErrHostKey)
	}
	s.terminate(spec.Ref)
}

func (s *suite) similarNames() {
	short, long := s.spec("twin", 1), s.spec("twin-"+s.owner, 1)
	shortNodes, longNodes := s.ensure(short), s.ensure(long)
	s.wantInventory(short.Ref, shortNodes)
	s.must("Terminate", s.Provider.Terminate(s.t.Context(), short.Ref, nil))
	s.wantInventory(short.Ref, nil)
	s.wantInventory(long.Ref, longNodes)
}

// interruptedEnsure stops an Ensure as soon as anything of the cluster exists.
func (s *suite) interruptedEnsure() {
	spec := s.spec("interrupted", 2)
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	var ensuring sync.WaitGroup
	ensuring.Go(func() {
		defer cancel()
		_, _ = s.Provider.Ensure(ctx, spec, nil) // either outcome must be removable
	})
	for ctx.Err() == nil {
		if len(s.Leftovers(s.t, spec.Ref)) > 0 {
			cancel()
		}
	}
	ensuring.Wait()
	s.terminate(spec.Ref)
}

func (s *suite) discoverAndEnrolment() {
	discoverer, ok := s.Provider.(provider.Discoverer)
	if !ok {
		s.t.Fatal("the provider cannot rebuild lost records, as it is no Discoverer")
	}
	spec := s.spec("found", 1)
	nodes := s.ensure(spec)
	first, firstClient := newBoot(spec)
	_, err := s.Provider.StartAgent(s.t.Context(), spec.Ref, nodes[0], first)
	s.must("StartAgent", err)

	found, err := discoverer.Discover(s.t.Context(), s.owner)
	s.must("Discover", err)
	if len(found) != 1 || found[0].Ref != spec.Ref || !bytes.Equal(found[0].Record, spec.Record) ||
		!slices.Equal(instances(found[0].Nodes), instances(nodes)) {
		s.t.Fatalf("Discover found %+v, want %+v with %+v", found, spec.Ref, nodes)
	}
	if others, err := discoverer.Discover(s.t.Context(), "nobody"); err != nil || len(others) > 0 {
		s.t.Errorf("Discover for another owner found %+v, %v", others, err)
	}

	second, secondClient := newBoot(spec)
	second.Enrol = true
	booted, err := s.Provider.StartAgent(s.t.Context(), found[0].Ref, found[0].Nodes[0], second)
	s.must("enrolling a key", err)
	for _, client := range []wire.PrivateKey{firstClient, secondClient} {
		_, err := s.connect(spec.Ref, nodes[0], client, booted.Keys.Host.Public())
		s.must("connecting after an enrolment", err)
	}
	if !bytes.Equal(booted.Keys.Host, first.Keys.Host) {
		s.t.Error("enrolling a key changed the host key")
	}
}
