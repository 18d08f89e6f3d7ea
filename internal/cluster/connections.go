package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// Connections keeps connections to agents, so that the operations of one command share them.
// The zero value is ready to use.
type Connections struct {
	// Lean has them made by wire.ConnectLean.
	Lean bool

	mu   sync.Mutex
	open map[connectionKey]node.Client
}

type connectionKey struct {
	cluster  string
	index    int
	instance string
}

func (l *Connections) get(key connectionKey) (node.Client, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	client, ok := l.open[key]
	return client, ok && !client.Broken()
}

// keep returns the connection to use, which is another if one was made meanwhile.
func (l *Connections) keep(key connectionKey, client node.Client) node.Client {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other, ok := l.open[key]; ok && !other.Broken() {
		client.Drop()
		return other
	}
	if l.open == nil {
		l.open = map[connectionKey]node.Client{}
	}
	// A server lives long, and never hears of a cluster that ends by itself.
	maps.DeleteFunc(l.open, func(_ connectionKey, other node.Client) bool { return other.Broken() })
	l.open[key] = client
	return client
}

// drop closes the connections to one cluster, or for "" to all.
func (l *Connections) drop(clusterID string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, client := range l.open {
		if clusterID == "" || key.cluster == clusterID {
			client.Drop()
			delete(l.open, key)
		}
	}
}

// Close closes every connection.
func (l *Connections) Close() { l.drop("") }

// UnreachableError means that no connection could be made to a node's agent.
type UnreachableError struct {
	Cluster string
	Node    int
	Err     error
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("the %s of %s could not be reached: %v", wire.NodeName(e.Node), e.Cluster, e.Err)
}

func (e *UnreachableError) Unwrap() error { return e.Err }

func isUnreachable(err error) bool {
	_, ok := errors.AsType[*UnreachableError](err)
	return ok
}

// connect returns a connection to the agent on one of a cluster's nodes.
func (m *Manager) connect(ctx context.Context, c *store.Cluster, index int) (node.Client, error) {
	target, _ := findNode(c.Nodes, index)
	key := connectionKey{c.ID, index, target.Instance}
	if client, ok := m.Connections.get(key); ok {
		return client, nil
	}
	keys, err := m.Store.Keys(ctx, c)
	if err != nil {
		return node.Client{}, err
	}
	connect := wire.Connect
	if m.Connections.Lean {
		connect = wire.ConnectLean
	}
	for attempt := 1; ; attempt++ {
		transport, err := m.dial(ctx, c, index)
		if err != nil {
			return node.Client{}, err
		}
		conn, err := connect(ctx, transport, keys.Client, keys.Nodes.Host.Public())
		if err == nil {
			return m.Connections.keep(key, node.Client{Conn: conn}), nil
		}
		if attempt == wire.RestartAttempts || !wire.WasCut(err) {
			return node.Client{}, unreachable(ctx, c, index, err)
		}
	}
}

func (m *Manager) dial(ctx context.Context, c *store.Cluster, index int) (net.Conn, error) {
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return nil, err
	}
	if m.Env.Team && p.Traits().OnClient {
		return nil, m.WhyNotAllowed(p)
	}
	target, ok := findNode(c.Nodes, index)
	if target.Stopped {
		return nil, unreachable(ctx, c, index, errors.New("it is stopped"))
	} else if !ok {
		return nil, unreachable(ctx, c, index, errors.New("it does not exist yet"))
	}
	dialing, cancel := context.WithTimeout(ctx, wire.HandshakeTimeout)
	defer cancel()
	transport, err := p.Dial(dialing, c.Ref(), target)
	if err != nil {
		return nil, unreachable(ctx, c, index, err)
	}
	return transport, nil
}

// unreachable blames the node, unless the caller was the one to give up.
func unreachable(ctx context.Context, c *store.Cluster, index int, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return &UnreachableError{c.Name, index, err}
}

// onHead makes a call that is safe to repeat, and repeats it if the agent restarts meanwhile.
func (m *Manager) onHead(ctx context.Context, c *store.Cluster, call func(node.Client) error) error {
	return retry.Policy{Attempts: wire.RestartAttempts}.Do(ctx, func(int) error {
		head, err := m.connect(ctx, c, 0)
		if err != nil {
			return err
		}
		if err = call(head); !errors.Is(err, wire.ErrInterrupted) {
			return err
		}
		head.Drop()
		return retry.Again(err)
	})
}

func findNode(nodes []provider.Node, index int) (provider.Node, bool) {
	for _, n := range nodes {
		if n.Index == index {
			return n, true
		}
	}
	return provider.Node{}, false
}
