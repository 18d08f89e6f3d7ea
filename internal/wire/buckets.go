package wire

import "github.com/aloft-run/aloft/internal/tool/rclone"

// AttachBucket copies or mounts a bucket on a node, and the head does so on its workers too.
// It is safe to repeat. Its stream is the node's events, as JSON.
const AttachBucket Method[Bucket, None] = "buckets.attach"

// FlushMounts returns once the buckets have all that was written through the MOUNT_CACHED mounts of a node, and of the
// head's workers. It fails with Unsent if uploads make no progress. Its stream is the node's events, as JSON.
const FlushMounts Method[None, None] = "buckets.flush"

// Unsent is the code of an error about files that have not reached their bucket.
const Unsent Code = "unsent"

// NotYetGranted is the code of an error about a Granted bucket that the node cannot read.
const NotYetGranted Code = "not_yet_granted"

// BucketMode is how a node gets a bucket.
type BucketMode string

// The modes.
const (
	Copy        BucketMode = "COPY"
	Mount       BucketMode = "MOUNT"
	MountCached BucketMode = "MOUNT_CACHED"
)

// Bucket is a bucket at a path on a node.
type Bucket struct {
	Remote rclone.Remote `json:"remote"`
	// Destination is written as a PushRequest's is.
	Destination string     `json:"destination"`
	Mode        BucketMode `json:"mode"`
	ReadOnly    bool       `json:"read_only,omitempty"`
	// Granted means that the node's own identity has just been given the right to it, which may not have taken effect.
	Granted bool `json:"granted,omitempty"`
	// Tuning is flags for rclone mount.
	Tuning []string `json:"tuning,omitempty"`
}
