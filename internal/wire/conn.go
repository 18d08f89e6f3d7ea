// Package wire is the protocol between a client and an agent, and between
// agents: typed calls, each on its own channel of one SSH connection.
package wire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	// HandshakeTimeout bounds how long either side waits to authenticate the other.
	HandshakeTimeout = 20 * time.Second

	pingEvery = 10 * time.Second
	// maxSilentPings is how many pings in a row may pass with nothing received.
	maxSilentPings = 3
)

// ErrHostKey means that something other than the cluster's own agent answered.
var ErrHostKey = errors.New("the node's host key has changed")

// Conn is an authenticated connection to an agent.
type Conn struct {
	*ssh.Client
	closed  chan struct{}
	watched *Watched
}

// Connect authenticates over a transport, which it owns from then on.
func Connect(ctx context.Context, transport net.Conn, key PrivateKey, host PublicKey) (*Conn, error) {
	return connect(ctx, transport, key, host, true)
}

// ConnectLean is Connect for one of thousands of connections. It spares the
// goroutines through which the node could open channels, as for a remote forward.
func ConnectLean(ctx context.Context, transport net.Conn, key PrivateKey, host PublicKey) (*Conn, error) {
	return connect(ctx, transport, key, host, false)
}

func connect(ctx context.Context, transport net.Conn, key PrivateKey, host PublicKey, takesChannels bool) (*Conn, error) {
	signer, err := key.Signer()
	if err != nil {
		_ = transport.Close()
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, HandshakeTimeout, errors.New("the agent did not answer"))
	defer cancel()
	abort := context.AfterFunc(ctx, func() { _ = transport.Close() })

	watched := Watch(transport)
	conn, channels, requests, err := ssh.NewClientConn(watched, "agent", &ssh.ClientConfig{
		User: "aloft",
		Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)},
		HostKeyCallback: func(_ string, _ net.Addr, got ssh.PublicKey) error {
			if !bytes.Equal(got.Marshal(), host) {
				return ErrHostKey
			}
			return nil
		},
	})
	if !abort() {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		_ = transport.Close()
		return nil, err
	}
	if protocolOf(string(conn.ServerVersion())) > protocolOf(Banner) {
		_ = conn.Close()
		return nil, ErrNewerAgent
	}
	c := &Conn{Client: &ssh.Client{Conn: conn}, closed: make(chan struct{}), watched: watched}
	if takesChannels {
		c.Client = ssh.NewClient(conn, channels, requests)
	}
	go func() {
		defer close(c.closed)
		if takesChannels {
			watched.KeepAlive(conn)
		} else {
			watched.keepAlive(conn, nil, channels, requests)
		}
	}()
	return c, nil
}

// DialTCP connects to the agent at an address on the cluster's network.
func DialTCP(ctx context.Context, address string, key PrivateKey, host PublicKey) (*Conn, error) {
	dialer := net.Dialer{Timeout: HandshakeTimeout}
	transport, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("connecting to the agent: %w", err)
	}
	return Connect(ctx, transport, key, host)
}

// Broken reports whether the connection has ended.
func (c *Conn) Broken() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

// Heard is the last wall-clock time at which the agent sent anything. It stops advancing after a long silence, as when a laptop sleeps.
func (c *Conn) Heard() time.Time { return time.Unix(c.watched.unbrokenUntil.Load(), 0) }

// Drop ends the connection and returns once Broken reports it.
func (c *Conn) Drop() {
	_ = c.Close()
	<-c.closed
}
