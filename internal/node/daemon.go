package node

import (
	"context"

	"github.com/aloft-run/aloft/internal/wire"
)

// FindDaemon describes the program that the agent keeps running, or the folder in which one would run.
func (c Client) FindDaemon(ctx context.Context) (wire.DaemonStatus, error) {
	return call(ctx, c, wire.FindDaemon, wire.None{})
}

// RunDaemon installs a program that the agent keeps running, and starts it if it is stopped.
func (c Client) RunDaemon(ctx context.Context, daemon wire.Daemon) error {
	_, err := call(ctx, c, wire.RunDaemon, daemon)
	return err
}
