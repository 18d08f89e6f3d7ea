-- +goose Up
CREATE TABLE volumes (
    name        TEXT PRIMARY KEY,
    owner_id    TEXT NOT NULL,
    owner_name  TEXT NOT NULL,
    created_at  BIGINT NOT NULL,
    last_use_at BIGINT NOT NULL, -- 0 if never
    volume      TEXT NOT NULL    -- JSON
);

-- Only the buckets that aloft made.
CREATE TABLE buckets (
    uri        TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    store      TEXT NOT NULL,
    endpoint   TEXT NOT NULL,
    mark       TEXT NOT NULL,
    status     TEXT NOT NULL,
    persistent BOOLEAN NOT NULL,
    owner_id   TEXT NOT NULL,
    owner_name TEXT NOT NULL,
    last_use   TEXT NOT NULL,
    updated_at BIGINT NOT NULL
);
