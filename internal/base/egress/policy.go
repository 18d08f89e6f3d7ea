// Package egress keeps the connections that a server makes for its users away from its own machine and private networks.
package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

const connectTimeout = 10 * time.Second

// Policy allows public addresses, and the others that it has been given. The zero value allows only public ones.
type Policy struct {
	// OnlyListed refuses public addresses too, but for those of the names that it has been given.
	// Such a name is then refused where it resolves to any other address that is not in one of the ranges.
	OnlyListed bool

	ranges []netip.Prefix
	names  []string
}

var hostName = regexp.MustCompile(`^([a-z0-9_-]+\.)*[a-z][a-z0-9_-]*$`)

// Allow adds an IP address, a range such as 10.0.0.0/8, or a host name, which may then resolve to any address.
func (p *Policy) Allow(entry string) error {
	if addresses, err := netip.ParsePrefix(entry); err == nil {
		p.ranges = append(p.ranges, addresses)
	} else if address, err := netip.ParseAddr(entry); err == nil {
		p.ranges = append(p.ranges, netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen()))
	} else if name := canonical(entry); hostName.MatchString(name) {
		p.names = append(p.names, name)
	} else {
		return fmt.Errorf("%.100q is not an IP address, a range such as 10.0.0.0/8, or a host name without a port", entry)
	}
	return nil
}

func canonical(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) }

// RefusedError is a connection that a Policy does not allow. It leaves out what a name resolved to, which is not the user's to know.
type RefusedError struct {
	Host string
	// Unlisted means that the policy is OnlyListed.
	Unlisted bool
}

func (e *RefusedError) Error() string {
	if e.Unlisted {
		return fmt.Sprintf("%.260s is not at an address that this server may connect to", e.Host)
	}
	return fmt.Sprintf("%.260s is not a public address, so this server does not connect to it", e.Host)
}

// isPublic reports whether an address is one on the internet.
func isPublic(address netip.Addr) bool {
	if nat64 := netip.MustParsePrefix("64:ff9b::/96"); nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	reserved := []string{
		"0.0.0.0/8", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4",
		"100.64.0.0/10",    // carrier-grade NAT, which pod networks, VPNs and Alibaba's metadata service use
		"168.63.129.16/32", // Azure's own services for a machine
		"fec0::/10",        // site-local
		// Each of these has an IPv4 address inside it.
		"::/96", "::ffff:0:0:0/96", "64:ff9b:1::/48", "2001::/32", "2002::/16",
	}
	return address.IsGlobalUnicast() && !address.IsPrivate() &&
		!slices.ContainsFunc(reserved, func(text string) bool { return netip.MustParsePrefix(text).Contains(address) })
}

// check judges one of the addresses that a host resolves to.
func (p Policy) check(host string, address netip.Addr) error {
	address = address.Unmap().WithZone("")
	contains := func(addresses netip.Prefix) bool { return addresses.Contains(address) }
	public, named := isPublic(address), slices.Contains(p.names, canonical(host))
	if public && named || !p.OnlyListed && (public || named) || slices.ContainsFunc(p.ranges, contains) {
		return nil
	}
	return &RefusedError{host, p.OnlyListed}
}

// DialContext judges the very address that it is about to connect to, so a name gains nothing by resolving differently the next time.
func (p Policy) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: connectTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		to, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return &RefusedError{host, p.OnlyListed}
		}
		return p.check(host, to.Addr())
	}}
	return dialer.DialContext(ctx, network, address)
}

// CheckHost is for a connection that is yet to be made, or that another proxy is to make.
// A name that does not resolve here could lead anywhere from there.
func (p Policy) CheckHost(ctx context.Context, host string) error {
	if slices.Contains(p.names, canonical(host)) {
		return nil
	} else if p.OnlyListed && len(p.ranges) == 0 {
		return &RefusedError{host, true}
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil || slices.ContainsFunc(addresses, func(address netip.Addr) bool { return p.check(host, address) != nil }) {
		return &RefusedError{host, p.OnlyListed}
	}
	return nil
}
