// Package minihttp is the agent's HTTP/1.1 client. Every launch uploads the agent, and net/http would add 0.5 MB to it.
// Code that does not run on nodes uses net/http.
package minihttp

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"time"
)

const (
	defaultConnectTimeout = 15 * time.Second
	// stallTimeout is how long a server may neither take nor send a byte.
	stallTimeout = time.Minute
	idleTimeout  = time.Minute
	maxRedirects = 10
)

// Request is one call. A user and password in its URL are sent as basic authentication.
type Request struct {
	Method, URL string
	Headers     map[string]string
	Body        []byte
}

// Response is a server's answer, whatever its status.
type Response struct {
	Code int
	// Status reads like "404 Not Found".
	Status string
	Body   []byte

	location string
}

// OK reports whether the status is 2xx.
func (r Response) OK() bool { return r.Code/100 == 2 }

// Client makes requests, and is safe for concurrent use. Its errors never quote a URL, which may hold a password.
type Client struct {
	// MaxBody is how many bytes of an answer are read. The rest is dropped.
	MaxBody int64
	// Roots are the authorities to trust. Nil means those of the machine.
	Roots *x509.CertPool
	// UseProxy makes the client obey HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
	UseProxy bool
	// KeepAlive keeps the latest connection open for the next request. A request that finds it closed is sent again.
	KeepAlive bool
	// ConnectTimeout bounds dialling and the handshakes. Zero means 15 seconds.
	ConnectTimeout time.Duration
	// Dial, if set, replaces TCP.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	mu   sync.Mutex
	idle *connection
}

// Get fetches a URL, and follows redirects.
func (c *Client) Get(ctx context.Context, address string) (Response, error) {
	for range maxRedirects {
		res, err := c.Do(ctx, Request{Method: "GET", URL: address})
		if err != nil || res.Code/100 != 3 || res.location == "" {
			return res, err
		}
		from, _ := url.Parse(address) // Do has parsed it
		to, err := from.Parse(res.location)
		if err != nil {
			return res, errors.New("the server redirects to an address that is not valid")
		}
		address = to.String()
	}
	return Response{}, fmt.Errorf("the server redirects more than %d times", maxRedirects)
}

// Do makes one request, and follows no redirect.
func (c *Client) Do(ctx context.Context, req Request) (Response, error) {
	target, err := url.Parse(req.URL)
	if err != nil || target.Hostname() == "" || target.Scheme != "http" && target.Scheme != "https" {
		return Response{}, errors.New("the address is not a valid http or https URL")
	}
	origin := target.Scheme + "://" + target.Host
	for conn := c.takeIdle(origin); ; conn = nil {
		reused := conn != nil
		if !reused {
			if conn, err = c.connect(ctx, target); err != nil {
				return Response{}, cmp.Or(context.Cause(ctx), err)
			}
		}
		stop := context.AfterFunc(ctx, conn.close)
		res, reusable, err := conn.exchange(req, target, c.MaxBody)
		if stop() && err == nil && reusable && c.KeepAlive {
			c.keepIdle(origin, conn)
		} else {
			conn.close()
		}
		if err == nil {
			return res, nil
		}
		if !reused || !errors.Is(err, errNoAnswer) || ctx.Err() != nil {
			return Response{}, cmp.Or(context.Cause(ctx), err)
		}
	}
}

func (c *Client) takeIdle(origin string) *connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	conn := c.idle
	if conn == nil || conn.origin != origin || !conn.expiry.Stop() {
		return nil
	}
	c.idle = nil
	return conn
}

func (c *Client) keepIdle(origin string, conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle != nil {
		c.idle.close()
	}
	c.idle, conn.origin, conn.expiry = conn, origin, time.AfterFunc(idleTimeout, conn.close)
}

func (c *Client) connect(ctx context.Context, target *url.URL) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.ConnectTimeout, defaultConnectTimeout))
	defer cancel()
	var proxy *url.URL
	var err error
	if c.UseProxy {
		if proxy, err = proxyFor(target); err != nil {
			return nil, err
		}
	}
	conn := &connection{}
	if proxy == nil {
		conn.Conn, err = c.dial(ctx, target)
	} else if err = c.throughProxy(ctx, conn, proxy, target); err != nil {
		err = fmt.Errorf("the proxy %s: %w", proxy.Host, err)
	}
	if err != nil {
		return nil, err
	}
	if conn.Conn, err = c.secure(ctx, conn.Conn, target); err != nil {
		return nil, err
	}
	conn.answers = bufio.NewReader(conn)
	return conn, nil
}

func (c *Client) dial(ctx context.Context, to *url.URL) (net.Conn, error) {
	if c.Dial != nil {
		return c.Dial(ctx, "tcp", hostPort(to))
	}
	return new(net.Dialer).DialContext(ctx, "tcp", hostPort(to))
}

// secure adds TLS if the scheme calls for it, and closes conn if that fails.
func (c *Client) secure(ctx context.Context, conn net.Conn, to *url.URL) (net.Conn, error) {
	if to.Scheme != "https" {
		return conn, nil
	}
	secured := tls.Client(conn, &tls.Config{ServerName: to.Hostname(), RootCAs: c.Roots})
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("starting TLS: %w", err)
	}
	return secured, nil
}

func hostPort(u *url.URL) string { return net.JoinHostPort(u.Hostname(), portOf(u)) }

func portOf(u *url.URL) string {
	return cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme], "1080")
}
