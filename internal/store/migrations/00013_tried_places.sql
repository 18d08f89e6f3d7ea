-- +goose Up
ALTER TABLE clusters ADD COLUMN tried TEXT NOT NULL DEFAULT 'null'; -- JSON: the places that failover has left, until they are cleared
