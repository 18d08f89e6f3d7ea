-- +goose Up
-- What each cluster's nodes last said that they were doing. The GPU times outlive the cluster, as its costs do.
CREATE TABLE cluster_readings (
    cluster_id       TEXT PRIMARY KEY,
    activity         TEXT NOT NULL, -- JSON; empty once the cluster is gone
    nodes            TEXT NOT NULL, -- JSON; likewise
    gpu_times        TEXT NOT NULL, -- JSON: by the instance of each node that the cluster has had
    gpu_seconds      DOUBLE PRECISION NOT NULL,
    idle_gpu_seconds DOUBLE PRECISION NOT NULL
);
