package cluster

import (
	"context"

	"github.com/aloft-run/aloft/internal/wire"
)

// IsDirectlyReachable reports whether the address that the head has on its own network leads to it from here.
// Only its agent's key can tell: from elsewhere, a private address may be any other machine's.
func (m *Manager) IsDirectlyReachable(ctx context.Context, name string) bool {
	c, err := m.Get(ctx, name)
	if err != nil {
		return false
	}
	keys, keysErr := m.Store.Keys(ctx, c)
	health, err := m.health(ctx, c)
	if err != nil || keysErr != nil || len(health.ClusterConfig.Nodes) == 0 || len(c.Nodes) == 0 {
		return false
	}
	// The address is the provider's word, and not the node's, which its user could have changed.
	head := wire.Member{IP: c.Nodes[0].IP, Port: health.ClusterConfig.Nodes[0].Port}
	transport, err := m.Env.DialContext(ctx, "tcp", head.Address())
	if err != nil {
		return false
	}
	conn, err := wire.Connect(ctx, transport, keys.Client, keys.Nodes.Host.Public())
	if err == nil {
		conn.Drop()
	}
	return err == nil
}
