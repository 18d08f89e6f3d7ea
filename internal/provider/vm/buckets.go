package vm

import (
	"context"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

// BucketGranter is a cloud that can let its machines use buckets of its own store with no key.
type BucketGranter interface {
	// GrantBuckets is provider.BucketGranter's, given the cluster's machines.
	GrantBuckets(ctx context.Context, ref provider.Ref, machines []Machine, grants []provider.BucketGrant) (time.Duration, error)
}

// GrantBuckets implements provider.BucketGranter.
func (p *Provider) GrantBuckets(ctx context.Context, ref provider.Ref, grants []provider.BucketGrant) (time.Duration, error) {
	granter, ok := p.cloud.(BucketGranter)
	if !ok {
		return 0, provider.ErrNoGrants
	}
	machines, err := p.list(ctx, ref)
	if err != nil {
		return 0, err
	}
	return granter.GrantBuckets(ctx, ref, inUse(machines), grants)
}
