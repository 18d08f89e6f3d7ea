package sshpool

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/openssh"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
	"github.com/aloft-run/aloft/internal/wire"
)

// StartAgent implements provider.Provider.
func (p *Provider) StartAgent(ctx context.Context, ref provider.Ref, node provider.Node, boot wire.Boot) (wire.Booted, error) {
	host, target, err := p.hostOf(ctx, ref, node)
	if err != nil {
		return wire.Booted{}, err
	}
	booted, err := host.StartAgent(ctx, ref.CloudName, boot)
	if err != nil {
		return booted, fmt.Errorf("starting the agent on %s: %w", node.ID, err)
	}
	return booted, p.recordHost(ref, member{Target: target, Instance: node.Instance, Direct: host.DirectAddress(ctx, node.IP, booted.Port)})
}

// Dial implements provider.Provider.
func (p *Provider) Dial(ctx context.Context, ref provider.Ref, node provider.Node) (net.Conn, error) {
	members, err := p.placement(ref)
	if err != nil {
		return nil, err
	}
	if m, _ := members.find(node.ID); m.Direct != "" {
		if conn, err := sshnode.DialDirect(ctx, m.Direct); err == nil {
			return conn, nil
		}
	}
	host, _, err := p.hostOf(ctx, ref, node)
	if err != nil {
		return nil, err
	}
	return host.Dial(ctx, ref.CloudName), nil
}

func (p *Provider) hostOf(ctx context.Context, ref provider.Ref, node provider.Node) (*sshnode.Host, openssh.Target, error) {
	var target openssh.Target
	members, err := p.placement(ref)
	if err != nil {
		return nil, target, err
	}
	listed, err := p.hostsOf(ref)
	if m, ok := members.find(node.ID); ok {
		target = current(m.Target, listed)
	} else if i := slices.IndexFunc(listed, func(t openssh.Target) bool { return t.Address == node.ID }); i >= 0 {
		target = listed[i]
	} else {
		return nil, target, errors.Join(err, fmt.Errorf("%s is no longer in the pool; put it back in ssh_node_pools.yaml", node.ID))
	}
	host, err := sshnode.New(ctx, target, p.env, p.installer)
	if err != nil {
		return nil, target, fmt.Errorf("%s: %w", node.ID, err)
	}
	return host.Among(ref.Region, node.IP), target, nil
}
