package vm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

// list returns a cluster's machines, those that are Gone too. Of two with one name the better comes first.
func (p *Provider) list(ctx context.Context, ref provider.Ref) ([]Machine, error) {
	if !p.Configured() {
		return nil, p.notSetUp()
	}
	all, err := p.cloud.List(ctx, ref.Place, Label(ref)+"-")
	if err != nil {
		return nil, fmt.Errorf("listing machines: %w", err)
	}
	own := slices.DeleteFunc(all, func(m Machine) bool {
		cloudName, _, ok := ParseName(m.Name)
		return !ok || cloudName != ref.CloudName
	})
	sortMachines(own)
	if len(own) == 0 && ref.Identity != "" {
		if account, err := p.whoAmI(ctx); err != nil {
			return nil, err
		} else if account.ID != ref.Identity && !p.accountHasKey(ctx, ref) {
			return nil, provider.Errorf(provider.ThisProvider, "it was launched under other credentials (%s, now %s); switch back to those",
				ref.Identity, account.ID)
		}
	}
	p.setVacant(ref, len(own) == 0)
	p.pendingIn(ref.Place).markListed(own, p.facts().Idempotent)
	return own, nil
}

// accountHasKey reports whether the account is known to have the cluster's key.
func (p *Provider) accountHasKey(ctx context.Context, ref provider.Ref) bool {
	finder, ok := p.cloud.(KeyFinder)
	signer, err := p.signer(ctx, ref)
	if !ok || err != nil {
		return false
	}
	holds, err := finder.HasKey(ctx, keyLine(signer.PublicKey()))
	return holds && err == nil
}

func sortMachines(machines []Machine) {
	slices.SortFunc(machines, func(a, b Machine) int {
		return cmp.Or(cmp.Compare(indexOf(a), indexOf(b)), cmp.Compare(max(a.State, Failed), max(b.State, Failed)), a.Created.Compare(b.Created),
			cmp.Compare(a.ID, b.ID))
	})
}

func indexOf(m Machine) int {
	_, index, _ := ParseName(m.Name)
	return index
}

// inUse returns, of sorted machines, the one that stands at each index.
func inUse(machines []Machine) []Machine {
	alive := slices.DeleteFunc(slices.Clone(machines), func(m Machine) bool { return m.State >= Deleting })
	return slices.CompactFunc(alive, func(a, b Machine) bool { return a.Name == b.Name })
}

// Inspect implements provider.Provider.
func (p *Provider) Inspect(ctx context.Context, ref provider.Ref) (provider.Inventory, error) {
	machines, err := p.listUnlessVacant(ctx, ref)
	if err != nil {
		return provider.Inventory{}, err
	}
	current := inUse(machines)
	inventory := provider.Inventory{Nodes: p.nodes(current)}
	var latest Machine
	for _, m := range machines {
		replaced := slices.ContainsFunc(current, func(other Machine) bool { return other.Name == m.Name })
		if m.State >= Deleting && !replaced && m.Detail != "" {
			inventory.Causes = append(inventory.Causes, wire.NodeName(indexOf(m))+": "+m.Detail)
		}
		if m.Since.After(latest.Since) {
			latest = m
		}
	}
	inventory.Causes = slices.Compact(inventory.Causes)
	if !latest.Since.IsZero() && !slices.ContainsFunc(inventory.Nodes, func(n provider.Node) bool { return !n.Stopped }) {
		inventory.Ended = &wire.Ending{Time: latest.Since, Reason: latest.Detail, Stop: len(current) > 0}
	}
	return inventory, nil
}

// nodes describes each host of the machines.
func (p *Provider) nodes(machines []Machine) []provider.Node {
	var nodes []provider.Node
	for _, m := range machines {
		hosts := m.Hosts
		if len(hosts) == 0 {
			hosts = []Host{{}}
		}
		for i, host := range hosts {
			n := provider.Node{
				Index: indexOf(m)*len(hosts) + i, ID: m.ID,
				Instance: fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%s/%d", m.ID+m.Disk, i))),
				IP:       cmp.Or(host.PrivateIP, host.PublicIP), Stopped: m.State == Stopping || m.State == Stopped, Dead: m.State == Failed ||
					m.State == Dead,
				Login: provider.Login{User: cmp.Or(host.User, p.facts().User), Host: host.PublicIP, Port: cmp.Or(host.Port, 22)},
			}
			if p.settings().UseInternalIPs {
				n.Login.Host = host.PrivateIP
			}
			switch {
			case n.Stopped:
				n.Problem = "it is stopped"
			case m.State != Running:
				n.Problem = "it is " + cmp.Or(m.Detail, "not running")
			case n.Login.Host == "" && p.settings().UseInternalIPs:
				n.Problem = "it has no private address, and use_internal_ips is set"
			case n.Login.Host == "":
				n.Problem = "it has no public address"
			}
			nodes = append(nodes, n)
		}
	}
	return nodes
}
