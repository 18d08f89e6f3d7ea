// Package peers is the head's connections to its workers.
package peers

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

// Pool connects to workers on demand and keeps the connections.
type Pool struct {
	keys wire.NodeKeys

	mu    sync.Mutex
	links []*link
}

type link struct {
	address string
	// dialing admits one dial at a time, and guards conn.
	dialing chan struct{}
	conn    *wire.Conn
}

// NewPool returns a pool with no nodes.
func NewPool(keys wire.NodeKeys) *Pool { return &Pool{keys: keys} }

// SetNodes replaces the addresses, and drops connections to those that changed.
func (p *Pool) SetNodes(nodes []wire.Member) {
	p.mu.Lock()
	defer p.mu.Unlock()
	links := make([]*link, len(nodes))
	for i, node := range nodes {
		if i < len(p.links) && p.links[i].address == node.Address() {
			links[i], p.links[i] = p.links[i], nil
		} else {
			links[i] = &link{address: node.Address(), dialing: make(chan struct{}, 1)}
		}
	}
	for _, stale := range p.links {
		if stale != nil {
			go stale.close()
		}
	}
	p.links = links
}

func (l *link) close() {
	l.dialing <- struct{}{}
	defer func() { <-l.dialing }()
	if l.conn != nil {
		_ = l.conn.Close()
	}
}

// Conn returns the connection to a node.
func (p *Pool) Conn(ctx context.Context, index int) (*wire.Conn, error) {
	p.mu.Lock()
	if index >= len(p.links) {
		p.mu.Unlock()
		return nil, fmt.Errorf("the cluster has no %s", wire.NodeName(index))
	}
	l := p.links[index]
	p.mu.Unlock()

	if err := wake.Acquire(ctx, l.dialing); err != nil {
		return nil, err
	}
	defer func() { <-l.dialing }()
	if l.conn == nil || l.conn.Broken() {
		conn, err := wire.DialTCP(ctx, l.address, p.keys.Peer, p.keys.Host.Public())
		if err != nil {
			return nil, err
		}
		l.conn = conn
	}
	return l.conn, nil
}

// Each calls do for every worker at once, and returns each node's error by
// index. A call on a connection that turns out to be dead is repeated once.
func (p *Pool) Each(ctx context.Context, do func(index int, conn *wire.Conn) error) []error {
	p.mu.Lock()
	errs := make([]error, len(p.links))
	p.mu.Unlock()
	var calls sync.WaitGroup
	for index := 1; index < len(errs); index++ {
		calls.Go(func() {
			for range 2 {
				conn, err := p.Conn(ctx, index)
				if err == nil {
					err = do(index, conn)
				}
				errs[index] = nil
				if err != nil {
					errs[index] = fmt.Errorf("%s: %w", wire.NodeName(index), err)
				}
				if conn == nil || !errors.Is(err, wire.ErrInterrupted) {
					return
				}
				conn.Drop()
			}
		})
	}
	calls.Wait()
	return errs
}
