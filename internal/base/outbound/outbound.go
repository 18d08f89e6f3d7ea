// Package outbound makes HTTP clients that follow a caller's proxy variables, and not the process's.
package outbound

import (
	"cmp"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/aloft-run/aloft/internal/base/calllog"
	"github.com/aloft-run/aloft/internal/base/environ"
)

const connectTimeout = 10 * time.Second

func proxyConfig(vars environ.Vars) *httpproxy.Config {
	return &httpproxy.Config{
		HTTPProxy:  cmp.Or(vars["HTTP_PROXY"], vars["http_proxy"]),
		HTTPSProxy: cmp.Or(vars["HTTPS_PROXY"], vars["https_proxy"]),
		NoProxy:    cmp.Or(vars["NO_PROXY"], vars["no_proxy"]),
	}
}

// Proxy is http.ProxyFromEnvironment for a caller's variables.
func Proxy(vars environ.Vars) func(*http.Request) (*url.URL, error) {
	proxy := proxyConfig(vars).ProxyFunc()
	return func(r *http.Request) (*url.URL, error) { return proxy(r.URL) }
}

// IsDefault reports whether a caller's proxy is the process's, which a library follows by itself.
func IsDefault(vars environ.Vars) bool { return *proxyConfig(vars) == *httpproxy.FromEnvironment() }

// Client bounds the connecting. Each request's context must bound the rest.
func Client(vars environ.Vars) *http.Client {
	return &http.Client{Transport: calllog.Transport(&http.Transport{
		Proxy:               Proxy(vars),
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout,
		IdleConnTimeout:     30 * time.Second,
		ForceAttemptHTTP2:   true,
	})}
}
