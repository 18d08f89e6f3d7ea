-- +goose Up
-- The order of the waiting jobs, as their controller last saw it.
CREATE TABLE job_lines (
    realm TEXT PRIMARY KEY, -- as in managed_jobs
    line  TEXT NOT NULL     -- JSON
);

-- The offers that a cloud has lately had no machines for.
CREATE TABLE sold_out (
    offer    TEXT PRIMARY KEY,
    nodes    BIGINT NOT NULL, -- how many were asked for
    found_at BIGINT NOT NULL
);

-- It is empty for the clusters that were gone before this was recorded.
ALTER TABLE cluster_usage ADD COLUMN workspace TEXT NOT NULL DEFAULT '';
UPDATE cluster_usage SET workspace = COALESCE((SELECT workspace FROM clusters WHERE id = cluster_id), '');
CREATE INDEX cluster_usage_by_end ON cluster_usage (ended_at);
