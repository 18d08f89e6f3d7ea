package node

import (
	"context"

	"github.com/aloft-run/aloft/internal/wire"
)

// Residence describes the program that the node keeps running, or the place for one.
func (c Client) Residence(ctx context.Context) (wire.Residence, error) {
	return call(ctx, c, wire.FindResident, wire.None{})
}

// Reside has the node keep a program running.
func (c Client) Reside(ctx context.Context, resident wire.Resident) error {
	_, err := call(ctx, c, wire.Reside, resident)
	return err
}
