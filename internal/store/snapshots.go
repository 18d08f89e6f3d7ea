package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"slices"
	"time"
)

// Snapshot is a listing of uploaded files, whose contents are in blobs.
type Snapshot struct {
	// Source is what the owner calls the tree. The next upload of a source builds on the source's latest snapshot.
	Source  string
	Listing []byte
	// Blobs are the IDs of the blobs that the listing points into, from this batch or from an earlier snapshot.
	Blobs []string
}

// AddSnapshot records a snapshot for the batch's owner once all of its chunks are saved, and returns its ID.
func (b *Batch) AddSnapshot(ctx context.Context, snapshot Snapshot) (string, error) {
	listingID, err := b.addBlob(ctx, snapshot.Listing)
	if err != nil {
		return "", err
	}
	id := rand.Text()
	return id, b.store.transact(ctx, "saving the upload", func(tx *sql.Tx) error {
		// The order keeps two uploads from each waiting for a row that the other has locked.
		for _, blobID := range append(slices.Sorted(slices.Values(snapshot.Blobs)), listingID) {
			if err := addSnapshotBlob(ctx, tx, id, blobID); err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO snapshots (id, owner_id, source, used_at, listing, listing_pack_id)
			VALUES ($1, $2, $3, $4, '', $5)`, id, b.ownerID, snapshot.Source, time.Now().UnixMilli(), listingID)
		return err
	})
}

func addSnapshotBlob(ctx context.Context, tx *sql.Tx, snapshotID, blobID string) error {
	if err := keepBlob(ctx, tx, blobID); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO snapshot_packs (pack_id, snapshot_id) VALUES ($1, $2)`, blobID, snapshotID)
	return err
}

// UploadedBytes is how much space an owner's uploads take. A chunk counts once, however many uploads have it.
func (s *Store) UploadedBytes(ctx context.Context, ownerID string) (int64, error) {
	return one(ctx, s, "measuring uploads", column[int64], `SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM (
		SELECT id, size FROM packs WHERE owner_id = $1
		UNION SELECT chunk_id, pack_chunks.size FROM pack_chunks JOIN packs ON packs.id = pack_id WHERE owner_id = $1) AS stored`, ownerID)
}

// UseSnapshot returns the listing of an owner's snapshot, or ErrNotFound, and postpones the snapshot's pruning.
func (s *Store) UseSnapshot(ctx context.Context, ownerID, id string) ([]byte, error) {
	_, err := s.exec(ctx, "reading an upload", `UPDATE snapshots SET used_at = $3 WHERE id = $1 AND owner_id = $2`,
		id, ownerID, time.Now().UnixMilli())
	if err != nil {
		return nil, err
	}
	return s.listing(ctx, ownerID, id)
}

func (s *Store) listing(ctx context.Context, ownerID, id string) ([]byte, error) {
	var blobID string
	sealed, err := one(ctx, s, "reading an upload", func(rows *sql.Rows) (sealed []byte, err error) {
		err = rows.Scan(&sealed, &blobID)
		return sealed, err
	}, `SELECT listing, listing_pack_id FROM snapshots WHERE id = $1 AND owner_id = $2`, id, ownerID)
	if err != nil {
		return nil, err
	} else if blobID == "" {
		return s.Unseal("snapshot/"+id, sealed)
	}
	return s.readBlob(ctx, blobID)
}

// LatestSnapshot returns the ID of an owner's last snapshot of a source, or ErrNotFound.
// It passes over a snapshot that has lost a chunk's file, so that the next upload sends everything and restores the file.
func (s *Store) LatestSnapshot(ctx context.Context, ownerID, source string) (string, error) {
	const doing = "looking for an earlier upload"
	id, err := one(ctx, s, doing, column[string],
		`SELECT id FROM snapshots WHERE owner_id = $1 AND source = $2 ORDER BY used_at DESC LIMIT 1`, ownerID, source)
	files, inFiles := s.chunks.(chunkFiles)
	if err != nil || !inFiles {
		return id, err
	}
	chunks, err := collect(ctx, s, doing, column[string],
		`SELECT chunk_id FROM snapshot_packs JOIN pack_chunks USING (pack_id) WHERE snapshot_id = $1`, id)
	if slices.ContainsFunc(chunks, func(chunk string) bool { return !files.folder.Has(chunk) }) {
		return "", ErrNotFound
	}
	return id, err
}

// HoldSnapshot keeps an owner's snapshot until its holder releases it. It returns ErrNotFound if there is no such snapshot.
func (s *Store) HoldSnapshot(ctx context.Context, holder, ownerID, id string) error {
	return s.execOr(ctx, ErrNotFound, "keeping an upload", `INSERT INTO snapshot_holds (holder, snapshot_id)
		SELECT $1, id FROM snapshots WHERE id = $2 AND owner_id = $3
		ON CONFLICT (holder, snapshot_id) DO UPDATE SET holder = $1`, holder, id, ownerID)
}

// ReleaseSnapshots ends all of a holder's holds.
func (s *Store) ReleaseSnapshots(ctx context.Context, holder string) error {
	_, err := s.exec(ctx, "releasing uploads", `DELETE FROM snapshot_holds WHERE holder = $1`, holder)
	return err
}

const (
	// staleAfter is how long an upload lasts past its last use, or an unfinished upload past its last write.
	staleAfter = time.Hour
	// abandonedAfter is how long the latest snapshot of a source lasts, since the next upload builds on it.
	abandonedAfter = 7 * 24 * time.Hour
)

// expiredSnapshots picks the snapshots that nobody holds and that have lasted their time.
func expiredSnapshots(verb string, now time.Time) boundStatement {
	return statement(verb+` FROM snapshots WHERE id NOT IN (SELECT snapshot_id FROM snapshot_holds) AND used_at < $1
		AND (used_at < $2 OR EXISTS (SELECT 1 FROM snapshots later
			WHERE later.owner_id = snapshots.owner_id AND later.source = snapshots.source AND later.used_at > snapshots.used_at))`,
		now.Add(-staleAfter).UnixMilli(), now.Add(-abandonedAfter).UnixMilli())
}

func (s *Store) pruneSnapshots(ctx context.Context, now time.Time) error {
	return s.execAll(ctx, "pruning uploads", expiredSnapshots("DELETE", now),
		statement(`DELETE FROM snapshot_packs WHERE NOT EXISTS (SELECT 1 FROM snapshots WHERE id = snapshot_id)`))
}
