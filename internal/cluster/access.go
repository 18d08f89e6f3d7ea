package cluster

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// Locate finds the node that a host name means: NAME for the head, or NAME-workerN.
func (m *Manager) Locate(ctx context.Context, host string) (*store.Cluster, int, error) {
	c, index, err := m.locate(ctx, host)
	c, err = m.guarded(c, err)
	return c, index, err
}

// locate is Locate for anyone's cluster.
func (m *Manager) locate(ctx context.Context, host string) (*store.Cluster, int, error) {
	c, err := m.record(ctx, host)
	cut := strings.LastIndex(host, "-worker")
	if !isNotFound(err) || cut < 0 {
		return c, 0, err
	}
	index, _ := strconv.Atoi(host[cut+len("-worker"):])
	if index < 1 {
		return nil, 0, err
	}
	if c, err = m.record(ctx, host[:cut]); err == nil && index >= c.Request.NumNodes {
		err = fmt.Errorf("%s has no %s: it has %d node(s), the head included", c.Name, wire.NodeName(index), c.Request.NumNodes)
	}
	return c, index, err
}

// Connect returns a connection to the node with a host name, whatever state its cluster is recorded in.
func (m *Manager) Connect(ctx context.Context, host string) (node.Client, error) {
	c, index, err := m.Locate(ctx, host)
	if err != nil {
		return node.Client{}, err
	}
	client, err := m.connect(ctx, c, index)
	return client, m.explain(ctx, c, err)
}

// Dial returns a stream to a node's SSH server, for a client that authenticates by itself.
func (m *Manager) Dial(ctx context.Context, host string) (io.ReadWriteCloser, error) {
	c, index, err := m.Locate(ctx, host)
	if err != nil {
		return nil, err
	}
	transport, err := m.dial(ctx, c, index)
	if err != nil {
		return nil, m.explain(ctx, c, err)
	}
	// The server speaks first, so waiting for it turns a dead node into a reason.
	greeted := bufio.NewReader(transport)
	silence := time.AfterFunc(wire.HandshakeTimeout, func() { _ = transport.Close() })
	_, err = greeted.Peek(1)
	if !silence.Stop() {
		err = errors.New("the agent did not answer")
	}
	if err != nil {
		_ = transport.Close()
		return nil, m.explain(ctx, c, &UnreachableError{c.Name, index, err})
	}
	return struct {
		io.Reader
		io.WriteCloser
	}{greeted, transport}, nil
}
