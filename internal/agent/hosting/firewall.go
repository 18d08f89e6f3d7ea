package hosting

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

// rulesetText replaces aloft's own nftables table in one step, and leaves the host's other rules alone.
// Its chain runs before address translation, so it also covers the ports that a task's own containers publish.
// The interfaces that it trusts lead to containers, to tunnels and to InfiniBand. The UDP ports are those of DHCP.
const rulesetText = `table inet aloft
delete table inet aloft
table inet aloft {
chain inbound {
type filter hook prerouting priority -150; policy drop;
ct state established,related accept
meta l4proto { 1, 58 } accept
udp dport { 68, 546 } accept
%s}
}
`

// ruleset writes a firewall for nft. It is empty for nil.
func ruleset(firewall *wire.Firewall) string {
	if firewall == nil {
		return ""
	}
	var rules strings.Builder
	for _, name := range []string{"lo", "docker*", "br-*", "cni*", "tailscale*", "wg*", "ib*"} {
		fmt.Fprintf(&rules, "iifname %q accept\n", name)
	}
	fmt.Fprintf(&rules, "tcp dport %d accept\n", sshPort())
	for _, ports := range firewall.Ports {
		fmt.Fprintf(&rules, "tcp dport >= %d tcp dport <= %d accept\n", ports[0], ports[1])
	}
	for _, peer := range firewall.Peers {
		rules.WriteString(acceptRule(peer))
	}
	return fmt.Sprintf(rulesetText, &rules)
}

func acceptRule(peer netip.Addr) string {
	family := "ip6"
	if peer.Is4() {
		family = "ip"
	}
	return fmt.Sprintf("%s saddr %s accept\n", family, peer.WithZone(""))
}

// Admit answers wire.AdmitOnHost.
func (r Root) Admit(ctx context.Context, req wire.AllowPeersRequest) (wire.None, error) {
	n, err := r.node(req.Name)
	if err != nil {
		return wire.None{}, err
	}
	return wire.None{}, n.locked(ctx, func(s *state) error {
		s.GroupPeers = req.Peers
		return applyFirewall(ctx, *s)
	})
}

// sshPort is where sshd was reached, which behind address translation is not the port that the client dialled.
func sshPort() int {
	if fields := strings.Fields(os.Getenv("SSH_CONNECTION")); len(fields) == 4 {
		if port, err := strconv.Atoi(fields[3]); err == nil {
			return port
		}
	}
	return 22
}

// applyFirewall loads a node's ruleset, if it has one. The kernel forgets it at a reboot, so this precedes every start of the node.
func applyFirewall(ctx context.Context, s state) error {
	const timeout = time.Minute
	if s.Ruleset == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, peer := range s.GroupPeers {
		s.Ruleset += "add rule inet aloft inbound " + acceptRule(peer)
	}
	if err := asRoot(ctx, strings.NewReader(s.Ruleset), "sh", "-c", "PATH=$PATH:/usr/sbin:/sbin exec nft -f -"); err != nil {
		return fmt.Errorf("setting up the machine's firewall, which needs sudo and a kernel with nftables: %w", err)
	}
	return nil
}
