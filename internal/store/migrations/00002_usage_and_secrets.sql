-- +goose Up
-- The spans of time in which clusters were paid for. They outlive the cluster.
CREATE TABLE cluster_usage (
    cluster_id   TEXT NOT NULL,
    cluster_name TEXT NOT NULL,
    owner_id     TEXT NOT NULL,
    owner_name   TEXT NOT NULL,
    offer        TEXT NOT NULL, -- JSON
    request      TEXT NOT NULL, -- JSON
    started_at   BIGINT NOT NULL,
    ended_at     BIGINT NOT NULL -- 0 while it runs
);
CREATE INDEX cluster_usage_by_cluster ON cluster_usage (cluster_id);
CREATE UNIQUE INDEX cluster_usage_open ON cluster_usage (cluster_id) WHERE ended_at = 0;

CREATE TABLE secrets (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
