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

// Client bounds the connecting. Each request's context must bound the rest.
func Client(vars environ.Vars) *http.Client {
	proxy := (&httpproxy.Config{
		HTTPProxy:  cmp.Or(vars["HTTP_PROXY"], vars["http_proxy"]),
		HTTPSProxy: cmp.Or(vars["HTTPS_PROXY"], vars["https_proxy"]),
		NoProxy:    cmp.Or(vars["NO_PROXY"], vars["no_proxy"]),
	}).ProxyFunc()
	return &http.Client{Transport: calllog.Transport(&http.Transport{
		Proxy:               func(r *http.Request) (*url.URL, error) { return proxy(r.URL) },
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout,
		IdleConnTimeout:     30 * time.Second,
		ForceAttemptHTTP2:   true,
	})}
}
