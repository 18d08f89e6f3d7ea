package cluster

import (
	"cmp"
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/bucket"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/tool/rclone"
	"github.com/aloft-run/aloft/internal/wire"
)

// attachBuckets sends the nodes each bucket, with its own key and no other.
func (m *Manager) attachBuckets(ctx context.Context, c *store.Cluster, buckets []taskBucket, events event.Sink) error {
	for _, b := range buckets {
		if m.Config.SequentialUpload {
			b.Bucket.Cache.Transfers = cmp.Or(b.Bucket.Cache.Transfers, 1)
		}
		sent := wire.Bucket{
			Remote: b.Remote, Destination: b.Destination, Mode: wire.BucketMode(b.Bucket.Mode), ReadOnly: b.Bucket.ReadOnly,
			Tuning: bucket.Tuning(b.Bucket.Cache),
		}
		step := fmt.Sprintf("Mounting %s at %s", b.Remote.URI, b.Destination)
		if sent.Mode == wire.Copy {
			step = fmt.Sprintf("Copying %s to %s", b.Remote.URI, b.Destination)
		}
		attach := func(sent wire.Bucket) error {
			return m.onHead(ctx, c, func(head node.Client) error { return head.AttachBucket(ctx, sent, events) })
		}
		err := events.Step(step, func() error {
			switch {
			case b.Repository != nil:
				if !b.Given && m.withholdsKeys(c, b.Cloud) {
					sent.Remote = b.Remote.As(nil)
				}
			case m.attachByGrant(ctx, c, b, sent, attach, events):
				return nil
			case !b.Given && m.withholdsKeys(c, b.Cloud) || !b.HasKey() && m.nodesMayHaveIdentity():
				sent.Remote = b.Remote.As(rclone.Ambient())
			case b.Temporary && sent.Mode != wire.Copy:
				events.Warnf("The key for %s is temporary, and the mount will fail when it expires. Launching again renews it; "+
					"remote_identity avoids it.", b.Remote.URI)
			}
			return attach(sent)
		})
		if err != nil {
			return fmt.Errorf("file_mounts: %s: %w", b.Destination, err)
		}
	}
	return nil
}
