package cluster

import (
	"context"
	"net"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// loopbackCloud's nodes are all one listener.
type loopbackCloud struct {
	*fakeCloud
	address string
	dials   int
	// resets is how many of the first connections are resetConns.
	resets int
}

func (l *loopbackCloud) Dial(ctx context.Context, _ provider.Ref, _ provider.Node) (net.Conn, error) {
	l.dials++
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.address)
	if err == nil && l.dials <= l.resets {
		return &resetConn{Conn: conn}, nil
	}
	return conn, err
}

// resetConn leads to an agent that died after its greeting, which a write finds out before a read does.
type resetConn struct {
	net.Conn
	greeted bool
}

func (c *resetConn) Write(p []byte) (int, error) {
	if c.greeted {
		return 0, syscall.EPIPE
	}
	c.greeted = true
	return c.Conn.Write(p)
}

// dyingAgent hangs up on its first callers, and greets the rest.
func dyingAgent(t *testing.T, host wire.PrivateKey, deaths int) (address string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	config := &ssh.ServerConfig{NoClientAuth: true}
	signer, _ := host.Signer()
	config.AddHostKey(signer)
	go func() {
		for ; ; deaths-- {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if deaths <= 0 {
				if greeted, _, _, err := ssh.NewServerConn(conn, config); err == nil {
					_ = greeted.Wait()
				}
			}
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestOnlyACutHandshakeIsTriedAgain(t *testing.T) {
	keys := store.Keys{Client: wire.NewKey(), Nodes: wire.NodeKeys{Host: wire.NewKey(), Peer: wire.NewKey()}}
	for name, test := range map[string]struct {
		host                  wire.PrivateKey
		deaths, resets, dials int
		reached               bool
	}{
		"a healthy agent":        {keys.Nodes.Host, 0, 0, 1, true},
		"one that dies once":     {keys.Nodes.Host, 1, 0, 2, true},
		"one that fails a write": {keys.Nodes.Host, 0, 1, 2, true},
		"one that keeps dying":   {keys.Nodes.Host, 9, 0, wire.RestartAttempts, false},
		"another cluster's node": {wire.NewKey(), 0, 0, 1, false},
	} {
		cloud := &loopbackCloud{fakeCloud: &fakeCloud{}, address: dyingAgent(t, test.host, test.deaths), resets: test.resets}
		m := newManager(t, cloud.fakeCloud)
		m.Providers = []provider.Provider{cloud}
		c := &store.Cluster{Name: "c", Offer: provider.Offer{Place: provider.Place{Provider: "fake"}}, Nodes: []provider.Node{{}}}
		if err := m.Store.AddCluster(t.Context(), c, keys); err != nil {
			t.Fatal(err)
		}
		_, err := m.connect(t.Context(), c, 0)
		m.Connections.Close()
		if test.reached != (err == nil) || !test.reached && !isUnreachable(err) || cloud.dials != test.dials {
			t.Errorf("%s: got %v after %d dials", name, err, cloud.dials)
		}
	}
}
