//go:build bench

package main

import (
	"context"
	"encoding/json"
	"io"
	"net"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

// fleet is the provider, and the address of its nodes.
type fleet string

// order opens every connection. The answer is one byte, which is 1 if the node exists. After "dial", SSH follows.
type order struct {
	Verb, Node string
	HostKey    wire.PrivateKey
}

func (f fleet) open(ctx context.Context, o order) (conn net.Conn, exists bool, err error) {
	if conn, err = new(net.Dialer).DialContext(ctx, "tcp", string(f)); err != nil {
		return nil, false, err
	}
	var answer [1]byte
	text, _ := json.Marshal(o)
	if _, err = conn.Write(text); err == nil {
		_, err = io.ReadFull(conn, answer[:])
	}
	if err != nil || o.Verb != "dial" {
		_ = conn.Close()
	}
	return conn, answer[0] == 1, err
}

func (fleet) Traits() provider.Traits                      { return provider.Traits{Name: "sim", Title: "Sim"} }
func (fleet) Configured() bool                             { return true }
func (fleet) Check(context.Context) []provider.RegionCheck { return nil }
func (fleet) AgentDigest(context.Context) (string, error)  { return "sim", nil }

func (fleet) Offers(context.Context, provider.Request) ([]provider.Offer, []provider.Refusal) {
	return []provider.Offer{{Place: provider.Place{Provider: "sim"}, CPUs: 2, MemoryGB: 2}}, nil
}

func head(ref provider.Ref) []provider.Node {
	return []provider.Node{{ID: ref.CloudName, Instance: ref.CloudName, IP: "127.0.0.1"}}
}

func (fleet) Ensure(_ context.Context, spec provider.Spec, _ event.Sink) ([]provider.Node, error) {
	return head(spec.Ref), nil
}

func (f fleet) Inspect(ctx context.Context, ref provider.Ref) (provider.Inventory, error) {
	if _, exists, err := f.open(ctx, order{Verb: "inspect", Node: ref.CloudName}); !exists {
		return provider.Inventory{}, err
	}
	return provider.Inventory{Nodes: head(ref)}, nil
}

func (f fleet) StartAgent(ctx context.Context, ref provider.Ref, _ provider.Node, boot wire.Boot) (wire.Booted, error) {
	_, _, err := f.open(ctx, order{"boot", ref.CloudName, boot.Keys.Host})
	return wire.Booted{}, err
}

func (f fleet) Dial(ctx context.Context, ref provider.Ref, _ provider.Node) (net.Conn, error) {
	conn, _, err := f.open(ctx, order{Verb: "dial", Node: ref.CloudName})
	return conn, err
}

func (f fleet) Terminate(ctx context.Context, ref provider.Ref, _ event.Sink) error {
	_, _, err := f.open(ctx, order{Verb: "remove", Node: ref.CloudName})
	return err
}
