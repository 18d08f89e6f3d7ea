package sshhost

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// Dial connects from the network's switch, which can reach nothing but the network.
func (n *Network) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if host, _, _ := net.SplitHostPort(address); net.ParseIP(host) == nil { // a lookup would run outside the network
		return nil, fmt.Errorf("%s is not on the test network", address)
	}
	err = within(n.space.path("net"), func() (err error) {
		dialer := net.Dialer{Timeout: 5 * time.Second}
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen listens on the switch, where the hosts can connect.
func (n *Network) Listen() (listener net.Listener) {
	must(n.t, within(n.space.path("net"), func() (err error) {
		var config net.ListenConfig
		listener, err = config.Listen(context.Background(), "tcp", address(1)+":0")
		return err
	}))
	return listener
}

// forward listens on loopback for the host's sshd, and returns the port.
func (h *Host) forward() int {
	t := h.network.t
	ctx, cancel := context.WithCancel(context.Background())
	var config net.ListenConfig
	listener, err := config.Listen(ctx, "tcp", "127.0.0.1:0")
	must(t, err)
	var serving sync.WaitGroup
	h.network.atEnd = append(h.network.atEnd, func() {
		cancel()
		_ = listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { h.serve(ctx, conn.(*net.TCPConn)) })
		}
	})
	return listener.Addr().(*net.TCPAddr).Port
}

func (h *Host) serve(ctx context.Context, near *net.TCPConn) {
	defer near.Close()
	defer context.AfterFunc(ctx, func() { _ = near.Close() })()
	if h.cut.Load() {
		_, _ = io.Copy(io.Discard, near)
		return
	}
	time.Sleep(h.options.Delay) // TCP's own handshake
	far, err := h.network.Dial(ctx, "tcp", net.JoinHostPort(h.IP, "22"))
	if err != nil {
		return
	}
	defer far.Close()
	go func() {
		testenv.Pass(far, near, h.options.Delay/2, &h.Uplink)
		_ = far.Close()
	}()
	testenv.Pass(near, far, h.options.Delay/2, new(testenv.Wire))
}
