package cluster

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/tool/rclone"
	"github.com/aloft-run/aloft/internal/wire"
)

// grantPause is between two attempts to use a right that has just been granted.
const grantPause = 5 * time.Second

// needsGrant reports whether the nodes should be given the right to a bucket, as the user's key is withheld or would expire.
// A team server grants nothing, since its own rights are not its callers'.
func (m *Manager) needsGrant(c *store.Cluster, b taskBucket) bool {
	isOwnStore := b.Cloud == c.Offer.Provider && b.Endpoint() == ""
	return isOwnStore && !m.Env.Team && !b.Given && (m.withholdsKeys(c, b.Cloud) || b.Temporary && b.Bucket.Mode != string(wire.Copy))
}

// attachByGrant gives the nodes the right to one bucket, and has them use it with no key. It reports whether they now have the bucket.
func (m *Manager) attachByGrant(
	ctx context.Context, c *store.Cluster, b taskBucket, sent wire.Bucket, attach func(wire.Bucket) error, events event.Sink,
) bool {
	p, _ := m.Provider(c.Offer.Provider) // without one, the caller's own attempt says why
	granter, grants := p.(provider.BucketGranter)
	if !grants || !m.needsGrant(c, b) {
		return false
	}
	name, _, _ := strings.Cut(b.Remote.Path, "/")
	grant := provider.BucketGrant{Name: name, URI: b.Remote.URI, Write: sent.Mode != wire.Copy && !sent.ReadOnly}
	delay, err := granter.GrantBuckets(ctx, c.Ref(), []provider.BucketGrant{grant})
	if err == nil {
		sent.Remote, sent.Granted = b.Remote.As(rclone.Ambient()), true
		err = retry.Policy{Pause: grantPause, Limit: max(delay, time.Nanosecond)}.Do(ctx, func(int) error {
			err := attach(sent)
			if wire.HasCode(err, wire.NotYetGranted) {
				events.Progressf("waiting for the nodes' new role to take effect")
				return retry.Again(err)
			}
			return err
		})
	}
	if err == nil {
		events.Notef("The nodes use %s through a role of their own, and have no key for it.", b.Remote.URI)
	} else if !errors.Is(err, provider.ErrNoGrants) && ctx.Err() == nil {
		events.Warnf("The nodes could not be given a role for %s: %v", b.Remote.URI, err)
	}
	return err == nil
}
