-- +goose Up
-- What the launches of a user's jobs with deadlines have shown of each zone.
CREATE TABLE sightings (
    owner_id   TEXT NOT NULL,
    offer      TEXT NOT NULL,
    outcome    TEXT NOT NULL,
    slot       BIGINT NOT NULL, -- many jobs that see the same within a few minutes make one row
    seen_at    BIGINT NOT NULL,
    startup_ms BIGINT NOT NULL,
    PRIMARY KEY (owner_id, offer, outcome, slot)
);
CREATE INDEX sightings_by_time ON sightings (owner_id, seen_at);
