package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// Links keeps connections to agents, so that the operations of one command share them.
// The zero value is ready to use.
type Links struct {
	mu   sync.Mutex
	open map[linkKey]node.Client
}

type linkKey struct {
	cluster  string
	index    int
	instance string
}

func (l *Links) get(key linkKey) (node.Client, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	client, ok := l.open[key]
	return client, ok && !client.Broken()
}

// keep returns the connection to use, which is another if one was made meanwhile.
func (l *Links) keep(key linkKey, client node.Client) node.Client {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other, ok := l.open[key]; ok && !other.Broken() {
		client.Drop()
		return other
	}
	if l.open == nil {
		l.open = map[linkKey]node.Client{}
	}
	l.open[key] = client
	return client
}

// drop closes the connections to one cluster, or for "" to all.
func (l *Links) drop(clusterID string) {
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
func (l *Links) Close() { l.drop("") }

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
	target, ok := findNode(c.Nodes, index)
	if !ok {
		return node.Client{}, &UnreachableError{c.Name, index, errors.New("it does not exist")}
	}
	key := linkKey{c.ID, index, target.Instance}
	if client, ok := m.Links.get(key); ok {
		return client, nil
	}
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return node.Client{}, err
	}
	keys, err := m.Store.Keys(ctx, c)
	if err != nil {
		return node.Client{}, err
	}
	dialing, cancel := context.WithTimeout(ctx, wire.HandshakeTimeout)
	defer cancel()
	transport, err := p.Dial(dialing, c.Ref(), target)
	var conn *wire.Conn
	if err == nil {
		conn, err = wire.Connect(ctx, transport, keys.Client, keys.Nodes.Host.Public())
	}
	if ctx.Err() != nil && err != nil {
		return node.Client{}, context.Cause(ctx)
	} else if err != nil {
		return node.Client{}, &UnreachableError{c.Name, index, err}
	}
	return m.Links.keep(key, node.Client{Conn: conn}), nil
}

// onHead makes a call that is safe to repeat, and repeats it if the agent restarts meanwhile.
func (m *Manager) onHead(ctx context.Context, c *store.Cluster, call func(node.Client) error) error {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		head, err := m.connect(ctx, c, 0)
		if err != nil {
			return err
		}
		if err = call(head); !errors.Is(err, wire.ErrInterrupted) || attempt == attempts {
			return err
		}
		head.Drop()
	}
}

func findNode(nodes []provider.Node, index int) (provider.Node, bool) {
	for _, n := range nodes {
		if n.Index == index {
			return n, true
		}
	}
	return provider.Node{}, false
}
