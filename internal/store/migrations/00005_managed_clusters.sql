-- +goose Up
ALTER TABLE clusters ADD COLUMN managed_by TEXT NOT NULL DEFAULT '';
