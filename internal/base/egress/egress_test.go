package egress

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
)

func allowing(t *testing.T, entries ...string) (p Policy) {
	for _, entry := range entries {
		if err := p.Allow(entry); err != nil {
			t.Fatal(err)
		}
	}
	return p
}

// This test makes no connection.
func TestWhichAddressesNeedAnAllowance(t *testing.T) {
	const private = `127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 168.63.129.16 224.0.0.1
		255.255.255.255 :: ::1 fe80::1%eth0 fd00:ec2::254 ::ffff:127.0.0.1 ::ffff:169.254.169.254 64:ff9b::a00:1 2002:7f00:1::1 ::7f00:1`
	for addresses, refused := range map[string]bool{private: true, "203.0.113.7 172.32.0.1 2001:db8::1 64:ff9b::cb00:7107": false} {
		for address := range strings.FieldsSeq(addresses) {
			if err := (Policy{}).check("store.test", netip.MustParseAddr(address)); (err != nil) != refused {
				t.Errorf("%s: %v", address, err)
			}
		}
	}
	p := allowing(t, "10.0.0.0/16", "192.168.1.1", "MinIO.internal.")
	for pair, allowed := range map[string]bool{
		"a 10.0.3.4": true, "a 10.1.3.4": false, "a ::ffff:192.168.1.1": true, "a 192.168.1.2": false,
		"minio.internal 172.16.0.1": true, "x.minio.internal 172.16.0.1": false,
	} {
		if host, address, _ := strings.Cut(pair, " "); (p.check(host, netip.MustParseAddr(address)) == nil) != allowed {
			t.Errorf("%s should be allowed: %t", pair, allowed)
		}
	}
	for _, entry := range []string{"", "*", "minio:9000", "http://minio", "10.0.0.0/33", "10.0.0"} {
		if new(Policy).Allow(entry) == nil {
			t.Errorf("%q was accepted", entry)
		}
	}
}

// fetch asks a server for a URL through a new proxy, and returns what the proxy says as it stops.
func fetch(t *testing.T, p Policy, vars environ.Vars, server *httptest.Server, target string) error {
	address, stop, err := p.StartProxy(t.Context(), vars)
	if err != nil {
		t.Fatal(err)
	}
	via, _ := url.Parse(address)
	transport := server.Client().Transport.(*http.Transport).Clone()
	transport.Proxy = http.ProxyURL(via)
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, target, nil)
	if response, err := transport.RoundTrip(request); err == nil {
		_ = response.Body.Close()
	}
	return stop()
}

func TestProxyConnectsOnlyWhereItMay(t *testing.T) {
	for _, start := range []func(http.Handler) *httptest.Server{httptest.NewServer, httptest.NewTLSServer} {
		var reached atomic.Int32
		server := start(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) }))
		defer server.Close()
		for _, target := range []string{server.URL, strings.Replace(server.URL, "127.0.0.1", "localhost", 1)} {
			if err := fetch(t, Policy{}, nil, server, target); !errors.As(err, new(*RefusedError)) || reached.Load() > 0 {
				t.Errorf("%s was reached %d times: %v", target, reached.Load(), err)
			}
		}
		if err := fetch(t, allowing(t, "127.0.0.1"), nil, server, server.URL); err != nil || reached.Load() != 1 {
			t.Errorf("with an allowance, %s was reached %d times: %v", server.URL, reached.Load(), err)
		}
	}
}

func TestProxyUsesTheMachinesOwnProxy(t *testing.T) {
	asked := make(chan string, 2)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.Method + " " + r.Host + " " + r.Header.Get("Proxy-Authorization")
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer upstream.Close()
	withLogin := strings.Replace(upstream.URL, "//", "//a:b@", 1)
	vars := environ.Vars{"HTTP_PROXY": withLogin, "https_proxy": withLogin}
	// An allowed name is not looked up, so only the upstream proxy hears of it.
	for target, want := range map[string]string{"http://store.test/": "GET store.test", "https://store.test/": "CONNECT store.test:443"} {
		if err := fetch(t, allowing(t, "store.test"), vars, upstream, target); err != nil || len(asked) != 1 {
			t.Fatalf("%s: %v", target, err)
		} else if got := <-asked; got != want+" Basic YTpi" {
			t.Errorf("for %s it was asked %q", target, got)
		}
	}
	if err := (Policy{}).CheckHost(t.Context(), "127.0.0.1"); err == nil {
		t.Error("a loopback address would be passed on")
	}
}
