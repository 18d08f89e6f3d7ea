package store

import (
	"context"
	"database/sql"
	"time"
)

// BucketStatus is the state of a bucket.
type BucketStatus string

// The states of a bucket.
const (
	// BucketInit means that it may or may not have been made, and is empty if it was.
	BucketInit         BucketStatus = "INIT"
	BucketReady        BucketStatus = "READY"
	BucketUploadFailed BucketStatus = "UPLOAD_FAILED"
	// BucketDeleting means that it was found to be aloft's, and may have lost its mark since.
	BucketDeleting BucketStatus = "DELETING"
)

// Bucket is the record of a bucket that aloft made. It is written before the bucket is.
type Bucket struct {
	URI, Name, Store string
	// Endpoint is "" for the vendor's usual one.
	Endpoint string
	// Mark is also kept in the bucket, which tells it from a later one of the same name.
	Mark       string
	Status     BucketStatus
	Persistent bool

	OwnerID, OwnerName string
	LastUse            string
	Updated            time.Time
}

const bucketColumns = `uri, name, store, endpoint, mark, status, persistent, owner_id, owner_name, last_use, updated_at`

// SaveBucket writes or replaces a record. The caller holds the bucket's lease.
func (s *Store) SaveBucket(ctx context.Context, b Bucket) error {
	_, err := s.exec(ctx, "recording the bucket",
		`INSERT INTO buckets (`+bucketColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
		ON CONFLICT (uri) DO UPDATE SET endpoint = $4, mark = $5, status = $6, persistent = $7, owner_id = $8, owner_name = $9, last_use = $10,
		updated_at = $11`,
		b.URI, b.Name, b.Store, b.Endpoint, b.Mark, string(b.Status), b.Persistent, b.OwnerID, b.OwnerName,
		s.sealForDisplay(b.URI, b.LastUse), time.Now().UnixMilli())
	return err
}

// RemoveBucket deletes a record.
func (s *Store) RemoveBucket(ctx context.Context, uri string) error {
	_, err := s.exec(ctx, "removing the bucket's record", `DELETE FROM buckets WHERE uri = $1`, uri)
	return err
}

// Bucket returns one record, or ErrNotFound.
func (s *Store) Bucket(ctx context.Context, uri string) (Bucket, error) {
	return first(collect(ctx, s, "reading the bucket's record", s.scanBucket, `SELECT `+bucketColumns+` FROM buckets WHERE uri = $1`, uri))
}

// Buckets returns every record, by name.
func (s *Store) Buckets(ctx context.Context) ([]Bucket, error) {
	return collect(ctx, s, "listing buckets", s.scanBucket, `SELECT `+bucketColumns+` FROM buckets ORDER BY name, uri`)
}

func (s *Store) scanBucket(rows *sql.Rows) (b Bucket, err error) {
	var updated int64
	err = rows.Scan(&b.URI, &b.Name, &b.Store, &b.Endpoint, &b.Mark, &b.Status, &b.Persistent, &b.OwnerID, &b.OwnerName, &b.LastUse, &updated)
	b.Updated, b.LastUse = time.UnixMilli(updated), s.unsealForDisplay(b.URI, b.LastUse)
	return b, err
}
