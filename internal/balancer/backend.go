package balancer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
)

const (
	dialTimeout = 3 * time.Second
	// keepIdle is below the five seconds of uvicorn and Node, so that no request is sent on a connection that they are closing.
	keepIdle = 4 * time.Second
	// watchEvery is how often connections are checked for silence.
	watchEvery = time.Second
)

var (
	errUnreached = errors.New("the replica could not be reached")
	errSilent    = errors.New("the replica was silent for longer than stream_timeout_seconds")
)

// Backend is one replica.
type Backend struct {
	// Unreachable is signalled when a connection fails. The replica then gets no requests until MarkReachable is called.
	Unreachable wake.Signal

	dial        func(context.Context) (net.Conn, error)
	weight      float64
	plain, grpc *http.Transport
	inFlight    atomic.Int64
	suspect     atomic.Bool
	version     atomic.Int64

	succeeded, failed atomic.Int64

	mu    sync.Mutex
	conns map[*watchedConn]struct{}
}

// NewBackend returns a replica that a function dials. Its weight is the load that it takes relative to others.
func NewBackend(dial func(context.Context) (net.Conn, error), weight float64) *Backend {
	b := &Backend{dial: dial, weight: weight, conns: map[*watchedConn]struct{}{}}
	b.plain = &http.Transport{DialContext: b.connect, DisableCompression: true, MaxIdleConnsPerHost: 1024, IdleConnTimeout: keepIdle}
	b.grpc = b.plain.Clone()
	b.grpc.Protocols = &http.Protocols{}
	b.grpc.Protocols.SetUnencryptedHTTP2(true)
	return b
}

// InFlight counts the requests that it has.
func (b *Backend) InFlight() int { return int(b.inFlight.Load()) }

// MarkReachable lets a replica that was unreachable get requests again. Held requests learn of that at the next SetBackends.
func (b *Backend) MarkReachable() { b.suspect.Store(false) }

func (b *Backend) roundTrip(req *http.Request) (*http.Response, error) {
	if req.ProtoMajor == 2 && strings.HasPrefix(req.Header.Get("Content-Type"), "application/grpc") {
		return b.grpc.RoundTrip(req)
	}
	return b.plain.RoundTrip(req)
}

func (b *Backend) reach(ctx context.Context) (net.Conn, error) {
	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := b.dial(dialing)
	if err != nil && ctx.Err() == nil {
		b.suspect.Store(true)
		b.Unreachable.Broadcast()
	}
	return conn, err
}

func (b *Backend) connect(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := b.reach(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnreached, err)
	}
	watched := &watchedConn{Conn: conn, backend: b}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.conns[watched] = struct{}{}
	return watched, nil
}

// Watch cuts off what has been silent for too long, and notices a machine that has vanished with
// connections open, as such a machine closes none of them. When ctx ends it cuts off everything.
func (b *Backend) Watch(ctx context.Context, patience time.Duration) {
	defer b.cut(func(*watchedConn) bool { return true })
	for misses := 0; wake.After(ctx, watchEvery) == nil; {
		stuck := false
		b.cut(func(c *watchedConn) bool {
			quiet := time.Duration(c.quiet.Add(1)-1) * watchEvery
			stuck = stuck || quiet > 0 && c.awaiting.Load()
			c.silent.Store(quiet >= patience)
			return quiet >= patience
		})
		if !stuck {
			misses = 0
			continue
		}
		switch conn, err := b.reach(ctx); {
		case err == nil:
			_, misses = conn.Close(), 0
		case errors.Is(err, context.DeadlineExceeded): // one that refuses is there, and may be finishing its work
			if misses++; misses >= 2 {
				b.cut(func(*watchedConn) bool { return true })
			}
		}
	}
}

func (b *Backend) cut(due func(*watchedConn) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for c := range b.conns {
		if due(c) {
			delete(b.conns, c)
			go c.Conn.Close() // closing a tunnel can block
		}
	}
}

// watchedConn notes traffic cheaply, as a tunnel has no deadlines.
type watchedConn struct {
	net.Conn
	backend *Backend
	// quiet counts the looks since the last traffic. awaiting means that this was a write.
	quiet            atomic.Int32
	awaiting, silent atomic.Bool
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.quiet.Store(0)
	c.awaiting.Store(false)
	if err != nil && c.silent.Load() {
		err = errSilent
	}
	return n, err
}

func (c *watchedConn) Write(p []byte) (int, error) {
	c.awaiting.Store(true)
	c.quiet.Store(0)
	return c.Conn.Write(p)
}

func (c *watchedConn) Close() error {
	c.backend.mu.Lock()
	delete(c.backend.conns, c)
	c.backend.mu.Unlock()
	return c.Conn.Close()
}

// SetVersion says which version of the service the replica runs, for Settings.Shuffle.
func (b *Backend) SetVersion(version int) { b.version.Store(int64(version)) }
