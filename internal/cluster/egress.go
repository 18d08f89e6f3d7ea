package cluster

import (
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/tool/rclone"
)

// bucketProxy is nil but on a team's server, where a task's endpoints must not lead to what only the server can reach.
func (m *Manager) bucketProxy() rclone.Proxy {
	if !m.Env.Team {
		return nil
	}
	return func(ctx context.Context) (string, func() error, error) {
		address, stop, err := m.Config.Server.Egress.StartProxy(ctx, m.Env.Vars)
		return address, func() error {
			if refused := stop(); refused != nil {
				return fmt.Errorf("%w; an admin can allow it under %s in the server's config", refused, config.AllowedAddressesKey)
			}
			return nil
		}, err
	}
}
