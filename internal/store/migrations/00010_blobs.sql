-- +goose Up
-- A row of packs is a blob. Its bytes are now in chunks, so packs.size counts only what is still in pack_blocks.
-- Servers move the bytes of the first format in the background.
ALTER TABLE packs ADD COLUMN batch TEXT NOT NULL DEFAULT ''; -- names the upload that is still writing the blob
CREATE INDEX packs_by_batch ON packs (batch, written_at);
CREATE INDEX packs_by_owner ON packs (owner_id);

-- The manifests of blobs. A row is written before its chunk, and protects the chunk from removal.
CREATE TABLE pack_chunks (
    pack_id  TEXT NOT NULL,
    start_at BIGINT NOT NULL,
    size     BIGINT NOT NULL,
    chunk_id TEXT NOT NULL,
    PRIMARY KEY (pack_id, start_at)
);
CREATE INDEX pack_chunks_by_chunk ON pack_chunks (chunk_id);

-- Only PostgreSQL uses this table. With SQLite, each chunk is a file.
CREATE TABLE chunks (
    id   TEXT PRIMARY KEY,
    data BYTEA NOT NULL -- sealed
);

-- Where one of these columns names a blob, the blob holds the bytes and the row's own column is empty.
ALTER TABLE snapshots ADD COLUMN listing_pack_id TEXT NOT NULL DEFAULT '';
ALTER TABLE managed_job_logs ADD COLUMN pack_id TEXT NOT NULL DEFAULT '';
CREATE INDEX managed_job_logs_by_pack ON managed_job_logs (pack_id) WHERE pack_id <> '';
CREATE INDEX snapshot_packs_by_snapshot ON snapshot_packs (snapshot_id);
