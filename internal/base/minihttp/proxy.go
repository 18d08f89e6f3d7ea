package minihttp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/textproto"
	"net/url"
	"os"
	"slices"
	"strings"

	socks "golang.org/x/net/proxy"
)

func variable(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToLower(name))) }

// proxyFor chooses as net/http does, and returns nil for a direct connection.
func proxyFor(target *url.URL) (*url.URL, error) {
	name := strings.ToUpper(target.Scheme) + "_PROXY"
	setting := variable(name)
	if setting == "" || isExempt(strings.ToLower(target.Hostname()), portOf(target)) {
		return nil, nil
	}
	if !strings.Contains(setting, "://") {
		setting = "http://" + setting
	}
	proxy, err := url.Parse(setting)
	if err != nil || !slices.Contains([]string{"http", "https", "socks5", "socks5h"}, proxy.Scheme) {
		return nil, fmt.Errorf("%s is not an http, https or socks5 URL", name)
	}
	return proxy, nil
}

func isExempt(host, port string) bool {
	ip, _ := netip.ParseAddr(host)
	if ip = ip.Unmap(); host == "localhost" || ip.IsLoopback() {
		return true
	}
	return slices.ContainsFunc(strings.Split(strings.ToLower(variable("NO_PROXY")), ","), func(rule string) bool {
		rule = strings.TrimSpace(rule)
		if network, err := netip.ParsePrefix(rule); err == nil || rule == "*" {
			return rule == "*" || network.Contains(ip)
		}
		if name, only, err := net.SplitHostPort(rule); err == nil {
			if rule = name; only != "" && only != port {
				return false
			}
		}
		if listed, err := netip.ParseAddr(rule); err == nil || ip.IsValid() || rule == "" {
			return err == nil && listed.Unmap() == ip
		}
		// A rule that starts with a dot covers only the names below it.
		return host == rule || strings.HasSuffix(host, "."+strings.TrimPrefix(strings.TrimPrefix(rule, "*."), "."))
	})
}

// throughProxy makes conn lead to the target, or for plain HTTP to a proxy that will pass requests on.
func (c *Client) throughProxy(ctx context.Context, conn *connection, proxy, target *url.URL) (err error) {
	if strings.HasPrefix(proxy.Scheme, "socks5") {
		conn.Conn, err = dialSOCKS(ctx, proxy, target)
		return err
	}
	if conn.Conn, err = c.dial(ctx, proxy); err != nil {
		return err
	}
	if conn.Conn, err = c.secure(ctx, conn.Conn, proxy); err != nil {
		return err
	}
	if target.Scheme == "http" {
		conn.proxy = proxy
		return nil
	}
	stop := context.AfterFunc(ctx, conn.close)
	if err = openTunnel(conn.Conn, proxy, target); !stop() || err != nil {
		conn.close()
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func openTunnel(conn net.Conn, proxy, target *url.URL) error {
	header := textproto.MIMEHeader{"Host": {hostPort(target)}}
	authorise(header, "Proxy-Authorization", proxy.User)
	head, err := encodeHead("CONNECT", hostPort(target), header)
	if err == nil {
		_, err = conn.Write(head)
	}
	if err != nil {
		return err
	}
	// The buffer swallows nothing, as a TLS server waits to be spoken to.
	res, _, err := readHead(bufio.NewReader(io.LimitReader(conn, maxOverhead)))
	if err == nil && !res.OK() {
		err = errors.New(res.Status)
	}
	return err
}

func dialSOCKS(ctx context.Context, proxy, target *url.URL) (net.Conn, error) {
	var login *socks.Auth
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		login = &socks.Auth{User: proxy.User.Username(), Password: password}
	}
	dialer, err := socks.SOCKS5("tcp", hostPort(proxy), login, nil)
	if err != nil {
		return nil, err
	}
	return dialer.(socks.ContextDialer).DialContext(ctx, "tcp", hostPort(target))
}
