package balancer

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"
)

// The limits on clients.
const (
	maxConnections = 20_000
	maxHeaderBytes = 64 << 10
	// clientTimeout is how long a client may take over its headers, or over any one read or write of a body.
	clientTimeout = 30 * time.Second
	idleTimeout   = 2 * time.Minute
	// shutdownGrace is how long requests have to end once the balancer stops.
	shutdownGrace = 5 * time.Second
)

// Serve answers on a listener until ctx ends.
func (b *Balancer) Serve(ctx context.Context, listener net.Listener) error {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	// Ending this also ends WebSockets, which the server no longer knows of.
	requests, endRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer endRequests()
	server := &http.Server{
		Handler: b, Protocols: &protocols, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: b.patience, IdleTimeout: idleTimeout,
		ErrorLog: b.log, BaseContext: func(net.Listener) context.Context { return requests },
		HTTP2: &http.HTTP2Config{WriteByteTimeout: b.patience},
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(clientListener{netutil.LimitListener(listener, maxConnections), b}) }()
	select {
	case err := <-failed:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	ending, cancel := context.WithTimeout(requests, shutdownGrace)
	defer cancel()
	_ = server.Shutdown(ending) // what is left is cut off
	return server.Close()
}

// clientListener decides on TLS for each connection, as an update can turn that on or off.
type clientListener struct {
	net.Listener
	balancer *Balancer
}

func (l clientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	conn = &writeDeadlineConn{Conn: conn, patience: l.balancer.patience}
	if config := l.balancer.settings.Load().tls; config != nil {
		conn = tls.Server(conn, config)
	}
	return conn, nil
}

// writeDeadlineConn bounds each write, where the server's own timeout would bound a whole stream.
type writeDeadlineConn struct {
	net.Conn
	patience time.Duration
	// renewed is when the deadline was last moved, in Unix seconds. Moving it at every write would cost too much.
	renewed atomic.Int64
}

func (c *writeDeadlineConn) Write(p []byte) (int, error) {
	if now := time.Now(); c.renewed.Swap(now.Unix()) != now.Unix() {
		_ = c.Conn.SetWriteDeadline(now.Add(c.patience)) // it fails only if the write will
	}
	return c.Conn.Write(p)
}

// SetWriteDeadline keeps the server from clearing the deadline after each request.
func (c *writeDeadlineConn) SetWriteDeadline(time.Time) error { return nil }

// SetDeadline does the same for a connection that becomes a WebSocket.
func (c *writeDeadlineConn) SetDeadline(deadline time.Time) error { return c.SetReadDeadline(deadline) }

// clientBody is a request's body, which can go to another replica until some of it has been read.
type clientBody struct {
	body           io.Reader
	patience       time.Duration
	begun, stalled atomic.Bool

	// control is nil once the request has ended, after which it must not be used.
	mu      sync.Mutex
	control *http.ResponseController
	ended   bool
}

func newClientBody(w http.ResponseWriter, body io.Reader, patience time.Duration) *clientBody {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex() // HTTP/2 is so already
	return &clientBody{body: body, control: control, patience: patience}
}

func (b *clientBody) setDeadline(deadline time.Time) (open bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.control != nil {
		_ = b.control.SetReadDeadline(deadline) // it fails only if the read will
	}
	return b.control != nil
}

func (b *clientBody) Read(p []byte) (int, error) {
	b.begun.Store(true)
	if b.ended {
		return 0, io.EOF
	} else if !b.setDeadline(time.Now().Add(b.patience)) {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.body.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		b.stalled.Store(true)
	} else { // the time until the next read is the replica's
		b.setDeadline(time.Time{})
	}
	b.ended = err == io.EOF
	return n, err
}

// Close leaves the body to the server, which closes it at the end.
func (b *clientBody) Close() error { return nil }

// abandon bounds the server's own wait for whatever the replica did not read.
func (b *clientBody) abandon() {
	b.setDeadline(time.Now().Add(b.patience))
	b.mu.Lock()
	defer b.mu.Unlock()
	b.control = nil
}
