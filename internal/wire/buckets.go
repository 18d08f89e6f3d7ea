package wire

import "github.com/aloft-run/aloft/internal/tool/rclone"

// AttachBucket copies or mounts a bucket on a node, and the head does so on its workers too.
// It is safe to repeat. Its stream is the node's events, as JSON.
const AttachBucket Method[Bucket, None] = "buckets.attach"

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
	// Tuning is flags for rclone mount.
	Tuning []string `json:"tuning,omitempty"`
}
