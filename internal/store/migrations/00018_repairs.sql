-- +goose Up
ALTER TABLE clusters ADD COLUMN repair_began_at BIGINT NOT NULL DEFAULT 0; -- 0 once all that it asked for is on record
