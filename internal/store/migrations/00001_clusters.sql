-- +goose Up
CREATE TABLE clusters (
    name              TEXT PRIMARY KEY,
    id                TEXT NOT NULL,
    cloud_name        TEXT NOT NULL UNIQUE,
    owner_id          TEXT NOT NULL,
    owner_name        TEXT NOT NULL,
    status            TEXT NOT NULL,
    status_reason     TEXT NOT NULL,
    ever_up           BOOLEAN NOT NULL,
    launched_at       BIGINT NOT NULL, -- times are Unix milliseconds
    status_updated_at BIGINT NOT NULL,
    last_job_id       BIGINT NOT NULL,
    setup_job_id      BIGINT NOT NULL,
    shape             TEXT NOT NULL,
    last_use          TEXT NOT NULL,
    creation_command  TEXT NOT NULL,
    creation_yaml     TEXT NOT NULL,
    config_hash       TEXT NOT NULL,
    offer             TEXT NOT NULL, -- JSON
    request           TEXT NOT NULL, -- JSON
    nodes             TEXT NOT NULL, -- JSON
    keys              TEXT NOT NULL  -- sealed JSON
);

-- Events are kept by name, and outlive the cluster.
CREATE TABLE cluster_events (
    cluster_name TEXT NOT NULL,
    cluster_id   TEXT NOT NULL,
    at_nanos     BIGINT NOT NULL,
    kind         TEXT NOT NULL,
    text         TEXT NOT NULL
);
CREATE INDEX cluster_events_by_name ON cluster_events (cluster_name, at_nanos);
CREATE INDEX cluster_events_by_time ON cluster_events (at_nanos);

CREATE TABLE leases (
    name       TEXT PRIMARY KEY,
    holder     TEXT NOT NULL,
    machine    TEXT NOT NULL,
    pid        BIGINT NOT NULL,
    purpose    TEXT NOT NULL,
    recalled   BOOLEAN NOT NULL DEFAULT FALSE, -- someone has asked the holder to stop
    expires_at BIGINT NOT NULL
);
