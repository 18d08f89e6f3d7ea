package provider

import (
	"context"
	"errors"
	"time"
)

// BucketGranter is a provider that can let a cluster's nodes use buckets of its own store under their own identity.
type BucketGranter interface {
	// GrantBuckets adds to what the nodes may do, and returns how long that may take to have effect. It is idempotent.
	GrantBuckets(ctx context.Context, ref Ref, grants []BucketGrant) (time.Duration, error)
}

// BucketGrant is the right to read a bucket, and perhaps to write to it.
type BucketGrant struct {
	// Name is the bucket's alone. URI may name a path in it.
	Name, URI string
	Write     bool
}

// ErrNoGrants means that the nodes have no identity of aloft's making. The rights of any other are the user's to set.
var ErrNoGrants = errors.New("aloft does not manage the nodes' identity")
