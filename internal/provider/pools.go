package provider

import (
	"context"

	"github.com/aloft-run/aloft/internal/base/event"
)

// PoolManager is a provider whose machines are the user's own, listed in named
// pools. An empty pool stands for all of them.
type PoolManager interface {
	// SetUpPools installs aloft on each host and says what it has. The pools of
	// file, if there is one, are added to the user's own first.
	SetUpPools(ctx context.Context, pool string, file *PoolFile, events event.Sink) error
	// TakeDownPools removes aloft from each host. It refuses one that has nodes.
	TakeDownPools(ctx context.Context, pool string, events event.Sink) error
}

// PoolFile is a file in the form of ssh_node_pools.yaml.
type PoolFile struct {
	// Path is absolute.
	Path string `json:"path"`
	Text []byte `json:"text"`
}
