package vm

import (
	"context"
	"net/netip"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// provideNftables installs the program with which the agent sets up a machine's firewall.
const provideNftables = `PATH=$PATH:/usr/sbin:/sbin
command -v nft >/dev/null || { $apt update && $apt install -y nftables; } >&2`

// firewallOf lets in a cluster's ports and its own machines. It is nil on a cloud whose own firewall does that.
func (p *Provider) firewallOf(ports []task.PortRange, machines []Machine) *wire.Firewall {
	if !p.facts().HostFirewall {
		return nil
	}
	var firewall wire.Firewall
	for _, open := range ports {
		firewall.Ports = append(firewall.Ports, [2]int{open.First, open.Last})
	}
	for _, m := range machines {
		for _, host := range m.Hosts {
			for _, ip := range []string{host.PrivateIP, host.PublicIP} {
				if peer, err := netip.ParseAddr(ip); err == nil {
					firewall.Peers = append(firewall.Peers, peer)
				}
			}
		}
	}
	return &firewall
}

// AllowPeers implements provider.PeerFirewall.
func (p *Provider) AllowPeers(ctx context.Context, ref provider.Ref, nodes []provider.Node, peers []netip.Addr) error {
	if !p.facts().HostFirewall {
		return nil
	}
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(maxParallel)
	for _, n := range nodes {
		calls.Go(func() error {
			return p.host(ref, n).AllowPeers(ctx, wire.AllowPeersRequest{Name: ref.CloudName, Peers: peers})
		})
	}
	return calls.Wait()
}
