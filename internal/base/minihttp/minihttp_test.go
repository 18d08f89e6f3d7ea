package minihttp

import (
	"bufio"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http/httpproxy"
)

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	user, password, _ := r.BasicAuth()
	fmt.Fprint(w, r.Method, " ", r.URL.RequestURI(), " ", user, ":", password, " ", r.Header.Get("X-Word"), " ")
	w.(http.Flusher).Flush() // the answer is then sent in chunks
	_, _ = w.Write(body)
}

func trusting(server *httptest.Server) *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return roots
}

func TestRequestsOverTLSShareAConnectionAndSurviveItsLoss(t *testing.T) {
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(echo))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.StartTLS()
	defer server.Close()
	client, body := Client{MaxBody: 1 << 20, Roots: trusting(server), KeepAlive: true}, strings.Repeat("é", 100_000)
	req := Request{"PUT", strings.Replace(server.URL, "//", "//me:p%40ss@", 1) + "/a%2Fb?c=d", map[string]string{"x-word": "hi"}, []byte(body)}
	for round, want := range []int32{1, 1, 2} {
		if round == 2 {
			server.CloseClientConnections()
		}
		res, err := client.Do(t.Context(), req)
		if err != nil || res.Status != "200 OK" || string(res.Body) != "PUT /a%2Fb?c=d me:p@ss hi "+body || connections.Load() != want {
			t.Fatalf("round %d gave %s, %.40q and %v after %d connections", round, res.Status, res.Body, err, connections.Load())
		}
	}
	stranger := Client{Roots: x509.NewCertPool()}
	if _, err := stranger.Do(t.Context(), req); err == nil || !strings.Contains(err.Error(), "unknown authority") {
		t.Errorf("a server that is not trusted gave %v", err)
	}
	req.Headers["x-word"] = "hi\r\nX-Other: there"
	if _, err := client.Do(t.Context(), req); err == nil || !strings.Contains(err.Error(), "does not allow") {
		t.Errorf("a header with a line break gave %v", err)
	}
}

// answering returns a client whose server reads a request and then runs serve.
func answering(serve func(net.Conn)) *Client {
	return &Client{MaxBody: 8, Dial: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			_, _ = http.ReadRequest(bufio.NewReader(far))
			serve(far)
		}()
		return near, nil
	}}
}

func TestAnswers(t *testing.T) {
	const ok, chunked = "HTTP/1.1 200 OK\r\n", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	for answer, want := range map[string]string{
		ok + "Content-Length: 2\r\n\r\nhi there":                     "200 hi",
		ok + "Content-Length: 10\r\n\r\n0123456789":                  "200 01234567",
		"HTTP/1.0 404 Not Found\r\n\r\nno":                           "404 no",
		"HTTP/1.1 100 Continue\r\n\r\n" + ok + "\r\nhi":              "200 hi",
		"HTTP/1.1 204 No Content\r\n\r\nmore":                        "204 ",
		chunked + "1;a=b\r\nh\r\n1\r\ni\r\n0\r\nA: b\r\n\r\n":        "200 hi",
		chunked + "a\r\n0123456789\r\n0\r\n\r\n":                     "200 01234567",
		chunked + "1\r\nh\r\n":                                       "error",
		chunked + "1\r\nhi\r\n0\r\n\r\n":                             "error",
		chunked + "-1\r\n":                                           "error",
		ok + "Content-Length: 5\r\n\r\nhi":                           "error",
		ok + "Content-Length: -1\r\n\r\n":                            "error",
		ok + "A: " + strings.Repeat("b", 2*maxOverhead) + "\r\n\r\n": "error",
		"SSH-2.0-OpenSSH\r\n":                                        "error",
		"":                                                           "error",
	} {
		res, err := answering(func(conn net.Conn) { _, _ = io.WriteString(conn, answer) }).Get(t.Context(), "http://server.test")
		got := fmt.Sprintf("%d %s", res.Code, res.Body)
		if err != nil {
			got = "error"
		}
		if got != want {
			t.Errorf("%.80q gave %q (%v), not %q", answer, got, err, want)
		}
	}
}

func TestAContextEndsTheWaitForAnAnswer(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("enough")
	client := answering(func(conn net.Conn) { cancel(cause); _, _ = io.Copy(io.Discard, conn) })
	if _, err := client.Get(ctx, "http://server.test"); !errors.Is(err, cause) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyGetFollowsRedirectsAndKeepsAPasswordToItsServer(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(echo))
	defer other.Close()
	mux := http.NewServeMux()
	mux.HandleFunc("/here", echo)
	for from, to := range map[string]string{"/near": "here", "/far": other.URL + "/there", "/loop": "/loop"} {
		mux.Handle(from, http.RedirectHandler(to, http.StatusFound))
	}
	server := httptest.NewServer(mux)
	defer server.Close()
	client, base := Client{MaxBody: 100}, strings.Replace(server.URL, "//", "//me:pass@", 1)
	for path, want := range map[string]string{"/near": "GET /here me:pass  ", "/far": "GET /there :  "} {
		if res, err := client.Get(t.Context(), base+path); err != nil || string(res.Body) != want {
			t.Errorf("%s gave %q (%v)", path, res.Body, err)
		}
	}
	if _, err := client.Get(t.Context(), base+"/loop"); err == nil {
		t.Error("a loop gave no error")
	}
	if res, err := client.Do(t.Context(), Request{Method: "POST", URL: base + "/near"}); err != nil || res.Code != http.StatusFound {
		t.Errorf("Do gave %s (%v)", res.Status, err)
	}
}

func TestTheProxyIsTheOneThatNetHTTPChooses(t *testing.T) {
	t.Setenv("HTTP_PROXY", "plain.test:3128")
	t.Setenv("HTTPS_PROXY", "socks5://me:pass@secure.test")
	t.Setenv("no_proxy", "")
	rules := []string{
		"", "*", "a.test", ".a.test", "*.a.test", "A.test:443", "x, a.test:80 ,", "10.0.0.0/8", "10.1.2.3", "10.1.2.3:80", "2.3",
		"fd00::1", "[fd00::1]:443", "fd00::/8",
	}
	for _, rule := range rules {
		t.Setenv("NO_PROXY", rule)
		theirs := httpproxy.FromEnvironment().ProxyFunc()
		for _, host := range []string{"a.test", "B.a.test", "ba.test", "a.test:81", "localhost", "127.0.0.2", "[::1]", "10.1.2.3", "[fd00::1]"} {
			for _, scheme := range []string{"http", "https"} {
				target := &url.URL{Scheme: scheme, Host: host}
				want, _ := theirs(target)
				if got, err := proxyFor(target); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
					t.Errorf("with NO_PROXY=%s, %s goes through %v (%v), not %v", rule, target, got, err, want)
				}
			}
		}
	}
}

func join(client net.Conn, server *httptest.Server) {
	defer client.Close()
	if far, err := new(net.Dialer).DialContext(context.Background(), "tcp", server.Listener.Addr().String()); err == nil {
		go func() { _, _ = io.Copy(far, client); _ = far.Close() }()
		_, _ = io.Copy(client, far)
	}
}

// The proxies here lead every name to the test's own server, whose certificate is for example.com.
func TestThroughProxies(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(echo))
	defer server.Close()
	forward := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Proxy-Authorization") != "Basic bWU6cGFzcw==":
			w.WriteHeader(http.StatusProxyAuthRequired)
		case r.RequestURI == "example.com:443":
			conn, _, _ := w.(http.Hijacker).Hijack()
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
			join(conn, server)
		case r.RequestURI == "http://example.com/a":
			echo(w, r)
		}
	})
	plain, secure := httptest.NewServer(forward), httptest.NewTLSServer(forward)
	defer plain.Close()
	defer secure.Close()
	socks, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer socks.Close()
	go func() {
		if conn, err := socks.Accept(); err == nil {
			for _, reply := range []string{"\x05\x02", "\x01\x00", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"} {
				_, _ = conn.Read(make([]byte, 100))
				_, _ = io.WriteString(conn, reply)
			}
			join(conn, server)
		}
	}()
	t.Setenv("NO_PROXY", "other.test")
	get := func(proxy, scheme string) (Response, error) {
		t.Setenv(strings.ToUpper(scheme)+"_PROXY", proxy)
		client := Client{MaxBody: 100, Roots: trusting(server), UseProxy: true}
		client.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if !strings.HasPrefix(address, "127.0.0.1:") {
				return nil, errors.New("the proxy was passed by")
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		return client.Get(t.Context(), scheme+"://example.com/a")
	}
	for _, route := range [][2]string{
		{plain.URL, "http"}, {plain.URL, "https"}, {secure.URL, "http"}, {secure.URL, "https"}, {"socks5://" + socks.Addr().String(), "https"},
	} {
		if res, err := get(strings.Replace(route[0], "//", "//me:pass@", 1), route[1]); err != nil || string(res.Body) != "GET /a :  " {
			t.Errorf("%s gave %q (%v)", route, res.Body, err)
		}
	}
	_, err = get(strings.Replace(plain.URL, "//", "//me:wrong@", 1), "https")
	if err == nil || !strings.Contains(err.Error(), "407") || strings.Contains(err.Error(), "wrong") {
		t.Errorf("a wrong password gave %v", err)
	}
}
