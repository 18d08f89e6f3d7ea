package vm

import (
	"context"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/provider"
)

// Market is a cloud whose machines and prices change faster than any list, so a plan asks the cloud itself.
type Market interface {
	// Match finds the machines for a request, cheapest first.
	Match(ctx context.Context, req provider.Request) (catalog.Matches, error)
}

// Discard deletes a machine that a Create has made and will not keep. No list may show it yet, so the clean-up could miss it.
// If that fails the whole launch must end, as the machine still has its name.
func Discard(ctx context.Context, cloud Cloud, ref provider.Ref, m Machine) error {
	if err := Retry(ctx, refusedFor, func(error) bool { return true }, func() error { return cloud.Delete(ctx, ref, m) }); err != nil {
		return provider.Errorf(provider.TheRequest, "deleting %s, which is not what was asked for: %w", m.Name, err)
	}
	return nil
}

// ScopeFinder is a cloud whose calls are addressed to a project that depends on the region.
type ScopeFinder interface {
	// ScopeIn returns the project, which is then recorded with the cluster.
	ScopeIn(ctx context.Context, region string) (string, error)
}
