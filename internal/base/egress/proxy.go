package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpproxy"
	socks "golang.org/x/net/proxy"

	"github.com/aloft-run/aloft/internal/base/duplex"
	"github.com/aloft-run/aloft/internal/base/environ"
)

// proxy holds another program to a policy. It sees each connection that the program makes, those of redirects and sign-ins too.
type proxy struct {
	Policy
	// upstream returns the proxy that this machine itself must use for a URL, or nil.
	upstream        func(*url.URL) (*url.URL, error)
	direct, chained *http.Transport
	refused         atomic.Pointer[RefusedError]
}

func (p Policy) newProxy(vars environ.Vars) *proxy {
	const idleConnections = 64
	x := &proxy{Policy: p, upstream: upstreamOf(vars), chained: OpenTransport(vars)}
	x.direct = &http.Transport{DialContext: p.DialContext, DisableCompression: true, MaxIdleConnsPerHost: idleConnections}
	x.chained.MaxIdleConnsPerHost = idleConnections
	return x
}

func upstreamOf(vars environ.Vars) func(*url.URL) (*url.URL, error) {
	settings := httpproxy.Config{
		HTTPProxy: cmp.Or(vars["HTTP_PROXY"], vars["http_proxy"]), HTTPSProxy: cmp.Or(vars["HTTPS_PROXY"], vars["https_proxy"]),
		NoProxy: cmp.Or(vars["NO_PROXY"], vars["no_proxy"]),
	}
	return settings.ProxyFunc()
}

// OpenTransport connects anywhere, through the proxies that vars name.
func OpenTransport(vars environ.Vars) *http.Transport {
	upstream := upstreamOf(vars)
	return &http.Transport{Proxy: func(r *http.Request) (*url.URL, error) { return upstream(r.URL) }, DisableCompression: true}
}

// Transport holds this process's own requests to the policy. It uses the proxies that vars name.
func (p Policy) Transport(vars environ.Vars) http.RoundTripper { return p.newProxy(vars) }

// StartProxy starts an HTTP proxy on loopback, which itself uses the proxies that vars name.
// Stop ends it, and returns a *RefusedError if it refused a connection.
func (p Policy) StartProxy(ctx context.Context, vars environ.Vars) (address string, stop func() error, err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, fmt.Errorf("starting a proxy: %w", err)
	}
	x := p.newProxy(vars)
	// A program that is interrupted still needs the proxy, to call off its uploads.
	serving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	server := &http.Server{Handler: x, ReadHeaderTimeout: time.Minute, BaseContext: func(net.Listener) context.Context { return serving }}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	return "http://" + listener.Addr().String(), func() error {
		cancel()
		_ = server.Close()
		x.direct.CloseIdleConnections()
		x.chained.CloseIdleConnections()
		if refused := x.refused.Load(); refused != nil {
			return refused
		}
		return nil
	}, nil
}

func (x *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect {
		// The query is put back as it came, since it may be signed.
		keepQuery := func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery }
		forwarder := httputil.ReverseProxy{Rewrite: keepQuery, Transport: x, ErrorHandler: x.fail, ErrorLog: log.New(io.Discard, "", 0)}
		forwarder.ServeHTTP(w, r)
		return
	}
	target, err := x.tunnel(r.Context(), r.URL.Host)
	if err != nil {
		x.fail(w, r, err)
		return
	}
	defer target.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	if _, err := io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n"); err == nil {
		duplex.Join(r.Context(), client, target)
	}
}

// fail hangs up on any failure but a refusal, so that the program takes it for one of the network's and tries again.
func (x *proxy) fail(w http.ResponseWriter, _ *http.Request, err error) {
	refused, ok := errors.AsType[*RefusedError](err)
	if !ok {
		panic(http.ErrAbortHandler)
	}
	x.refused.Store(refused)
	http.Error(w, refused.Error(), http.StatusForbidden)
}

// RoundTrip forwards one plain request.
func (x *proxy) RoundTrip(r *http.Request) (*http.Response, error) {
	if via, err := x.route(r.Context(), r.URL); err != nil {
		return nil, err
	} else if via != nil {
		return x.chained.RoundTrip(r)
	}
	return x.direct.RoundTrip(r)
}

// route returns the upstream proxy for a URL that the policy allows, or nil for a direct connection, which is judged as it is made.
func (x *proxy) route(ctx context.Context, target *url.URL) (*url.URL, error) {
	via, err := x.upstream(target)
	if err == nil && via != nil {
		err = x.CheckHost(ctx, target.Hostname())
	}
	return via, err
}

func (x *proxy) tunnel(ctx context.Context, address string) (net.Conn, error) {
	via, err := x.route(ctx, &url.URL{Scheme: "https", Host: address})
	switch {
	case err != nil:
		return nil, err
	case via == nil:
		return x.DialContext(ctx, "tcp", address)
	case via.Scheme == "http" || via.Scheme == "https":
		return connectThrough(ctx, via, address)
	}
	dialer, err := socks.FromURL(via, &net.Dialer{Timeout: connectTimeout})
	if err != nil {
		return nil, err
	}
	return dialer.(socks.ContextDialer).DialContext(ctx, "tcp", address)
}

// connectThrough asks an HTTP proxy for a tunnel.
func connectThrough(ctx context.Context, via *url.URL, address string) (net.Conn, error) {
	port := cmp.Or(via.Port(), via.Scheme)
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(via.Hostname(), port))
	if err != nil {
		return nil, err
	} else if via.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: via.Hostname(), MinVersion: tls.VersionTLS12})
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	password, _ := via.User.Password()
	if via.User != nil {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	_ = conn.SetDeadline(time.Now().Add(3 * connectTimeout))
	var response *http.Response
	if err = request.Write(conn); err == nil {
		// In TLS the client speaks first, so nothing follows the reply that the buffer could swallow.
		response, err = http.ReadResponse(bufio.NewReader(conn), request) //nolint:bodyclose // its body is the tunnel
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the proxy answered %s", response.Status)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, conn.SetDeadline(time.Time{})
}
