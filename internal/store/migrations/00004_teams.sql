-- +goose Up
ALTER TABLE clusters ADD COLUMN workspace TEXT NOT NULL DEFAULT 'default';
ALTER TABLE cluster_events ADD COLUMN owner_id TEXT NOT NULL DEFAULT '';

CREATE TABLE users (
    id         TEXT PRIMARY KEY,
    name       TEXT NOT NULL UNIQUE,
    role       TEXT NOT NULL,
    service    BOOLEAN NOT NULL, -- a service account, which cannot sign in but by token
    subject    TEXT NOT NULL,    -- who the identity provider says this is
    workspace  TEXT NOT NULL,    -- the preferred one
    disabled   BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX users_by_subject ON users (subject) WHERE subject <> '';

CREATE TABLE tokens (
    id         TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE,
    user_id    TEXT NOT NULL REFERENCES users (id),
    kind       TEXT NOT NULL,
    label      TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL, -- 0 for never
    used_at    BIGINT NOT NULL,
    revoked    BOOLEAN NOT NULL
);

CREATE TABLE audit (
    at_nanos   BIGINT NOT NULL,
    user_id    TEXT NOT NULL,
    user_name  TEXT NOT NULL,
    address    TEXT NOT NULL,
    action     TEXT NOT NULL,
    targets    TEXT NOT NULL,
    workspace  TEXT NOT NULL,
    request_id TEXT NOT NULL,
    outcome    TEXT NOT NULL,
    detail     TEXT NOT NULL
);
CREATE INDEX audit_by_time ON audit (at_nanos);

-- The slow operations that servers have accepted.
CREATE TABLE requests (
    id         TEXT PRIMARY KEY,
    operation  TEXT NOT NULL,
    user_id    TEXT NOT NULL,
    user_name  TEXT NOT NULL,
    targets    TEXT NOT NULL, -- JSON
    status     TEXT NOT NULL,
    server     TEXT NOT NULL,
    attempts   BIGINT NOT NULL,
    cancelled  BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL,
    ended_at   BIGINT NOT NULL, -- 0 until then
    payload    BYTEA NOT NULL   -- sealed: the request until it ends, then its outcome
);
CREATE INDEX requests_by_end ON requests (ended_at);

CREATE TABLE request_events (
    request_id TEXT NOT NULL,
    seq        BIGINT NOT NULL,
    event      TEXT NOT NULL, -- JSON
    PRIMARY KEY (request_id, seq)
);

-- A snapshot is a listing of uploaded files, whose contents lie in packs. Each upload makes one pack of what changed.
CREATE TABLE snapshots (
    id       TEXT PRIMARY KEY,
    owner_id TEXT NOT NULL,
    source   TEXT NOT NULL,
    used_at  BIGINT NOT NULL,
    listing  BYTEA NOT NULL -- sealed
);
CREATE INDEX snapshots_by_source ON snapshots (owner_id, source, used_at);

CREATE TABLE snapshot_holds (
    holder      TEXT NOT NULL,
    snapshot_id TEXT NOT NULL,
    PRIMARY KEY (holder, snapshot_id)
);

CREATE TABLE snapshot_packs (
    pack_id     TEXT NOT NULL,
    snapshot_id TEXT NOT NULL,
    PRIMARY KEY (pack_id, snapshot_id)
);

CREATE TABLE packs (
    id         TEXT PRIMARY KEY,
    owner_id   TEXT NOT NULL,
    size       BIGINT NOT NULL,
    written_at BIGINT NOT NULL
);

CREATE TABLE pack_blocks (
    pack_id TEXT NOT NULL,
    seq     BIGINT NOT NULL,
    data    BYTEA NOT NULL, -- sealed
    PRIMARY KEY (pack_id, seq)
);
