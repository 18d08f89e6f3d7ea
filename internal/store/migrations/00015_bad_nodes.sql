-- +goose Up
-- The machines on which a user's cluster has met a faulty GPU.
CREATE TABLE bad_nodes (
    site       TEXT NOT NULL,
    machine    TEXT NOT NULL,
    owner_id   TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    details    TEXT NOT NULL, -- JSON: the whole report
    PRIMARY KEY (site, machine, owner_id)
);
