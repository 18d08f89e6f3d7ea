package node

import (
	"context"

	"github.com/aloft-run/aloft/internal/wire"
)

// ShipLogs tells every node where its logs go, and returns why the store did not take a first line, or "".
func (c Client) ShipLogs(ctx context.Context, settings wire.Shipping) (string, error) {
	return call(ctx, c, wire.ShipLogs, settings)
}

// FlushLogs waits a little for the store to have all that every node has logged.
func (c Client) FlushLogs(ctx context.Context) error {
	_, err := call(ctx, c, wire.FlushLogs, wire.None{})
	return err
}
