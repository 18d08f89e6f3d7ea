-- +goose Up
-- The keys of each server, by names that say nothing about them.
CREATE TABLE server_keys (
    lease   TEXT PRIMARY KEY,
    offered TEXT NOT NULL, -- the newest key that it can use
    sealing TEXT NOT NULL
);
-- The keys that an unfinished rotation still needs.
CREATE TABLE retiring_keys (name TEXT PRIMARY KEY);
