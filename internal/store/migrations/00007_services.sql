-- +goose Up
-- Services, and pools of workers.
CREATE TABLE services (
    name       TEXT PRIMARY KEY,
    pool       BOOLEAN NOT NULL,
    keeper     TEXT NOT NULL, -- the user whose own server keeps it, or '' for a team's
    owner_id   TEXT NOT NULL,
    owner_name TEXT NOT NULL,
    workspace  TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    closing    BOOLEAN NOT NULL,
    purge      BOOLEAN NOT NULL,
    port       BIGINT NOT NULL,
    progress   TEXT NOT NULL -- JSON, which only the controller writes
);

CREATE TABLE service_versions (
    service    TEXT NOT NULL,
    version    BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    spec       BYTEA NOT NULL, -- sealed
    ever_ready BOOLEAN NOT NULL,
    failure    TEXT NOT NULL,
    PRIMARY KEY (service, version)
);

CREATE TABLE replicas (
    service   TEXT NOT NULL,
    id        BIGINT NOT NULL,
    cluster   TEXT NOT NULL,
    status    TEXT NOT NULL,
    dismissed BOOLEAN NOT NULL, -- someone has asked for its removal
    details   TEXT NOT NULL,    -- JSON
    last_log  BYTEA NOT NULL,   -- sealed
    PRIMARY KEY (service, id)
);

CREATE TABLE service_lines (
    service  TEXT NOT NULL,
    source   TEXT NOT NULL,
    at_nanos BIGINT NOT NULL,
    text     TEXT NOT NULL
);
CREATE INDEX service_lines_by_time ON service_lines (service, source, at_nanos);

CREATE TABLE service_traffic (
    service  TEXT NOT NULL,
    ended_at BIGINT NOT NULL,
    ready    BIGINT NOT NULL,
    traffic  TEXT NOT NULL, -- JSON
    PRIMARY KEY (service, ended_at)
);
